//! Programs and libraries that move their segments to anonymous huge pages as they start.

use std::ffi::OsString;
use std::path::PathBuf;

use profdrain_tests::*;

use super::with_each_user;

/// Text, data, both, and everything. The letters are those of `huge_pages.c`.
const MOVES: [&str; 4] = ["t", "d", "td", "rtd"];
/// With the second, the ELF header is part of the text.
const LAYOUTS: [&str; 2] = ["-Wl,-z,separate-code", "-Wl,-z,noseparate-code"];

fn moving(build: Build, layout: &str) -> Build {
    build.source("life/huge_pages.c").flags([layout])
}

fn programs() -> [PathBuf; 3] {
    let build = |layout| moving(steps_build(Compiler::Clang22).coverage(), layout);
    let fixed = build(LAYOUTS[1]).flags(["-fno-pie", "-no-pie"]).stripped();
    [build(LAYOUTS[0]), build(LAYOUTS[1]), fixed].map(|it| it.executable())
}

fn plugin(layout: &str) -> PathBuf {
    moving(plugin_build(Compiler::Clang22), layout).shared_library()
}

fn with_move(kinds: &str, words: Vec<OsString>) -> Vec<OsString> {
    [vec!["env".into(), format!("MOVE={kinds}").into()], words].concat()
}

#[track_caller]
fn assert_snapshot(words: &[OsString], function: &str, expected: u64) {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut target = scratch.command_line(words).start();
        target.wait_for_stdout("up");
        scratch.snapshot("out", target.pid()).succeed();
        let calls = calls_by_file(scratch.out(), function);
        assert_eq!(calls, [expected], "{words:?}");
    }
}

#[test]
fn a_run_counts_a_program_that_has_moved() {
    for program in programs() {
        for kinds in MOVES {
            let script = "work 1 fork work 20 end join work 300 raise 9";
            let words = with_move(kinds, steps_of(&program, script));
            with_each_user(None, &words, |scratch| {
                assert_eq!(calls_by_file(scratch.out(), "work"), [20, 301], "{words:?}");
            });
        }
    }
}

#[test]
fn a_snapshot_counts_a_program_that_has_moved() {
    for program in programs() {
        for kinds in MOVES {
            let words = with_move(kinds, steps_of(&program, "work 7 say up read"));
            assert_snapshot(&words, "work", 7);
        }
    }
}

#[test]
fn a_run_counts_a_library_that_has_moved() {
    for plugin in LAYOUTS.map(plugin) {
        for kinds in MOVES {
            let script = format!(
                "open {0} call 1 close open {0} call 20 fork call 300 end join",
                plugin.display()
            );
            let words = with_move(kinds, steps(&script));
            with_each_user(None, &words, |scratch| {
                let calls = calls_by_file(scratch.out(), "plugin_work");
                assert_eq!(calls, [21, 300], "{words:?}");
            });
        }
    }
}

#[test]
fn a_snapshot_counts_a_library_that_has_moved() {
    for plugin in LAYOUTS.map(plugin) {
        for kinds in MOVES {
            let script = format!("open {} call 7 say up read", plugin.display());
            assert_snapshot(&with_move(kinds, steps(&script)), "plugin_work", 7);
        }
    }
}

/// A static program's sites are in the very code that it copies.
fn static_programs() -> [PathBuf; 2] {
    let build = steps_build(Compiler::Clang22).coverage();
    let build = moving(build, LAYOUTS[1]).flags(["-static", "-DNO_PLUGINS"]);
    [build.executable(), build.stripped().executable()]
}

#[test]
fn a_static_program_that_has_moved_is_unharmed_and_counted() {
    for program in static_programs() {
        for kinds in MOVES {
            let words = steps_of(&program, "work 1 write fork work 20 end join work 300");
            for user in each_user() {
                let scratch = Scratch::for_user(user);
                (scratch.profdrain_run(with_move(kinds, words.clone()))).succeed();
                assert_eq!(calls_by_file(scratch.out(), "work"), [20, 301], "{kinds}");
            }
            let words = with_move(kinds, steps_of(&program, "work 7 say up read"));
            assert_snapshot(&words, "work", 7);
        }
    }
}

#[test]
fn probes_that_stand_in_for_patches_stay_out_of_code_that_is_copied() {
    let sandbox = Build::new(Compiler::Clang22, "safety/forbid.c").executable();
    let as_child = ["sh", "-c", r#""$@"; exit $?"#, "sh"].map(OsString::from);
    for program in static_programs() {
        let words = steps_of(&program, "work 1 bad-exec work 20");
        for user in each_user() {
            // A young process gets patches, until it has a seccomp filter.
            let scratch = Scratch::for_user(user);
            let sandboxed = [&as_child[..], &[sandbox.clone().into()], &words].concat();
            scratch.profdrain_run(sandboxed).env("MOVE", "t").succeed();
            assert_eq!(calls(scratch.out(), "work"), 21);
        }
    }
}

/// Such a program's probes would be set before its exec.
#[test]
fn a_static_program_that_moves_is_unharmed_without_the_tracer() {
    require!(Need::Ebpf);
    let plain = steps_build(Compiler::Clang22).flags(["-static", "-DNO_PLUGINS", "-DNO_RUNTIME"]);
    let plain = moving(plain, LAYOUTS[1]).executable();
    for program in static_programs().into_iter().chain([plain]) {
        let scratch = Scratch::new();
        let mut run = scratch.profdrain_run_with(&["--no-trace"], steps_of(program, "work 1"));
        let run = run.env("MOVE", "t").succeed();
        run.assert_stderr_has("it may move its code");
    }
}

#[test]
fn patches_move_with_the_code() {
    for program in static_programs() {
        let scratch = Scratch::new();
        let words = with_move("t", steps_of(program, "work 1 write work 20 exec work 300"));
        let mut run = scratch.profdrain_run_with(&["--mode", "patches"], words);
        run.env("LLVM_PROFILE_FILE", "pool-%m.profraw").succeed();
        assert_eq!(calls(scratch.out(), "work"), 321);
    }
}

#[test]
fn a_merge_in_code_that_has_moved_is_kept_out_or_refused() {
    let build = Build::new(Compiler::Clang22, "life/own_merge.c").coverage();
    let words = with_move("t", steps_of(moving(build, LAYOUTS[0]).executable(), ""));
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch.command_line(&words).succeed();
        let run = scratch.profdrain_run(&words).succeed();
        let has_probes = user == User::Current && Need::CheapProbes.is_met();
        let expected: &[u64] = if has_probes { &[] } else { &[10] };
        assert_eq!(calls_by_file(scratch.out(), "work"), expected, "{run}");
        assert_eq!(run.stderr.contains("--mode patches"), has_probes, "{run}");
    }
}

#[test]
fn a_reset_is_seen_in_code_that_has_moved() {
    let words = steps_of(&programs()[0], "work 5 fork reset work 8 end join");
    with_each_user(None, &with_move("t", words), |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "work"), [5, 8]);
    });
}
