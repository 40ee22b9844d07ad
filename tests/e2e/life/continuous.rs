//! Continuous mode (`%c`) in which some counts do not go to the runtime's first file.

use std::ffi::OsString;
use std::path::PathBuf;

use profdrain_tests::*;

use super::with_each_user;

const RELOCATED: [&str; 2] = ["-mllvm", "-runtime-counter-relocation"];

/// `steps.c` is built without relocation, and another unit with it.
fn mixed(compiler: Compiler) -> Build {
    let unit = plugin_build(compiler).flags(RELOCATED).flags(["-c"]);
    let unit = unit.named("unit.o").executable();
    steps_build(compiler).coverage().link(unit)
}

#[track_caller]
fn assert_refused(pattern: &str, words: &[OsString], cause: &str) {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut run = scratch.profdrain_run_with(&["--wait"], words);
        let run = run.env("LLVM_PROFILE_FILE", pattern).succeed();
        run.assert_stderr_has(cause);
        assert_eq!(profiles(scratch.out(), ""), [] as [PathBuf; 0]);
    }
}

#[test]
fn units_with_and_without_relocation_are_refused() {
    for compiler in Compiler::CLANGS {
        let words = steps_of(mixed(compiler).stripped().executable(), "work 3");
        for pattern in ["%c%p.profraw", "%c%m.profraw"] {
            assert_refused(pattern, &words, "-runtime-counter-relocation");
        }
    }
}

#[test]
fn a_snapshot_refuses_them_too() {
    let scratch = Scratch::new();
    let program = mixed(Compiler::Clang22).executable();
    let mut target = scratch.command_line(steps_of(program, "work 3 say up read"));
    let mut target = target.env("LLVM_PROFILE_FILE", "%c%p.profraw").start();
    target.wait_for_stdout("up");
    let snapshot = scratch.snapshot("out", target.pid()).finish();
    (snapshot.assert_code(1)).assert_stderr_has("-runtime-counter-relocation");
    assert_eq!(profiles(scratch.out(), ""), [] as [PathBuf; 0]);
}

#[test]
fn they_are_counted_without_continuous_mode() {
    let words = steps_of(mixed(Compiler::Clang22).executable(), "work 3");
    with_each_user(None, &words, |it| assert_eq!(calls(it.out(), "work"), 3));
}

fn family() -> PathBuf {
    let unit = plugin_build(Compiler::Clang22).flags(["-c"]);
    let build = Build::new(Compiler::Clang22, "life/straying_child.c").coverage();
    (build
        .flags(RELOCATED)
        .link(unit.named("unit.o").executable()))
    .executable()
}

#[test]
fn what_one_of_a_family_counts_elsewhere_refuses_the_shared_profile() {
    for order in ["child-first", "parent-first"] {
        let words = steps_of(family(), order);
        assert_refused("%c%p.profraw", &words, "-runtime-counter-relocation");
    }
}

/// Those counts stay behind in the section, and are in the file as well.
#[test]
fn what_runs_before_the_runtime_starts_is_no_cause_to_refuse() {
    with_each_user(Some("%c%p.profraw"), &steps_of(family(), ""), |scratch| {
        assert_eq!(calls(scratch.out(), "early"), 1);
    });
}

#[test]
fn counters_that_move_on_to_a_second_file_are_refused() {
    let build = Build::new(Compiler::Clang22, "life/own_merge.c").coverage();
    let words = steps_of(build.flags(RELOCATED).executable(), "");
    assert_refused("%c%p.profraw", &words, "a second file");
}

#[test]
fn a_child_that_moves_on_to_a_second_file_leaves_its_parent_the_first() {
    let build = Build::new(Compiler::Clang22, "life/straying_child.c").coverage();
    let build = build.source("life/plugin.c").flags(RELOCATED);
    let program = build.flags(["-DSECOND_FILE"]).executable();
    for order in ["child-first", "parent-first"] {
        for user in each_user() {
            let scratch = Scratch::for_user(user);
            let mut run = scratch.profdrain_run_with(&["--wait"], steps_of(&program, order));
            let run = run.env("LLVM_PROFILE_FILE", "%c%p.profraw").succeed();
            run.assert_stderr_has("a second file");
            assert_eq!(calls_by_file(scratch.out(), "main"), [1], "{order}");
            assert_eq!(calls(scratch.out(), "plugin_work"), 0, "{order}");
        }
    }
}
