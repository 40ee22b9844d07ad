//! Merge pools (`%m`) and continuous mode (`%c`), where live counters hold other runs' counts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use profdrain_tests::*;

use super::with_each_user;

/// A shell that runs the script `times` times, four at once.
fn repeatedly(program: &Path, script: &str, times: u32) -> Vec<OsString> {
    let line = format!(
        "for lane in 1 2 3 4; do for run in $(seq {}); do \"$0\" {script}; done & done; wait",
        times / 4
    );
    vec!["sh".into(), "-c".into(), line.into(), program.into()]
}

fn continuous() -> PathBuf {
    let flags = [
        "-mllvm",
        "-runtime-counter-relocation",
        "-fprofile-update=atomic",
    ];
    steps_build(Compiler::Clang22)
        .coverage()
        .flags(flags)
        .executable()
}

fn pooled_work(scratch: &Scratch) -> u64 {
    counters(&profiles(scratch.path(), "pool"))["work"][0]
}

#[test]
fn a_hundred_runs_that_share_a_pool_are_each_counted_once() {
    with_each_user(
        Some("pool-%2m.profraw"),
        &repeatedly(&steps_program(), "work 3 atexit 4", 100),
        |scratch| {
            assert_eq!(pooled_work(scratch), 700);
            assert_eq!(profiles(scratch.out(), "host").len(), 100);
            assert_eq!(calls(scratch.out(), "work"), 700);
        },
    );
}

#[test]
fn a_pool_is_kept_out_for_every_compiler_and_kind_of_link() {
    let mut builds = Compiler::CLANGS
        .map(|compiler| steps_build(compiler).pgo().stripped())
        .to_vec();
    let linked_statically = steps_build(Compiler::Clang22)
        .pgo()
        .flags(["-static", "-DNO_PLUGINS"]);
    builds.extend([linked_statically.clone(), linked_statically.stripped()]);
    for build in builds {
        with_each_user(
            Some("pool-%m.profraw"),
            &repeatedly(&build.executable(), "work 3", 4),
            |scratch| {
                assert_eq!(calls_by_file(scratch.out(), "work"), [3; 4]);
            },
        );
    }
}

#[test]
fn merges_by_a_write_a_child_and_a_closed_plugin_are_kept_out() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1 write work 20 write fork work 300 end join open {0} call 5 close open {0} call 6 close",
        plugin.display()
    );
    with_each_user(Some("pool-%m.profraw"), &steps(&script), |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "work"), [21, 300]);
        assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [11]);
    });
}

#[test]
fn the_tracer_alone_writes_no_file_that_a_pool_may_have_got_into() {
    let scratch = Scratch::new();
    let run = |script| {
        let mut run = scratch.profdrain_run_with(&["--mode", "tracer"], steps(script));
        run.env("LLVM_PROFILE_FILE", "pool-%m.profraw").finish()
    };
    run("work 1")
        .assert_code(0)
        .assert_stderr_has("gets no profile");
    run("work 20 raise 9").assert_code(137);
    assert_eq!(calls_by_file(scratch.out(), "work"), [20]);
}

#[test]
fn continuous_counters_that_a_family_shares_are_written_once() {
    let words = steps_of(
        continuous(),
        "work 1 fork work 20 end join fork setsid work 300 raise 9 end",
    );
    with_each_user(Some("pool-%c%p.profraw"), &words, |scratch| {
        assert_eq!(pooled_work(scratch), 321);
        assert_eq!(calls_by_file(scratch.out(), "work"), [321]);
    });
}

#[test]
fn a_continuous_pool_gives_only_the_runs_that_were_followed() {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let pattern = ("LLVM_PROFILE_FILE", "pool-%c%m.profraw");
        scratch
            .command_line(steps_of(continuous(), "work 1000"))
            .envs([pattern])
            .succeed();
        scratch
            .profdrain_run(repeatedly(&continuous(), "work 3", 8))
            .envs([pattern])
            .succeed();
        assert_eq!(pooled_work(&scratch), 1024);
        assert_eq!(calls_by_file(scratch.out(), "work"), [24]);
    }
}

#[test]
fn a_continuous_pool_that_was_opened_unseen_is_refused() {
    let scratch = Scratch::new();
    let mut target = scratch.command_line(steps_of(continuous(), "work 1 say up read"));
    let mut target = target.env("LLVM_PROFILE_FILE", "pool-%c%m.profraw").start();
    target.wait_for_stdout("up");
    scratch
        .snapshot("out", target.pid())
        .finish()
        .assert_code(1)
        .assert_stderr_has("other runs have counted in");
    assert_eq!(profiles(scratch.out(), ""), [] as [PathBuf; 0]);
}

#[test]
fn a_program_built_for_continuous_mode_need_not_use_it() {
    with_each_user(
        None,
        &steps_of(continuous(), "work 1 fork work 20 end join"),
        |scratch| {
            assert_eq!(calls_by_file(scratch.out(), "work"), [1, 20]);
        },
    );
}

#[test]
fn a_kill_in_the_runtimes_own_write_leaves_a_whole_file() {
    let scratch = Scratch::new();
    // The limit is the target's alone, and SIGXFSZ ends it in the middle of its file.
    let words = ["sh", "-c", r#"ulimit -c 0; ulimit -f 1; exec "$0" work 7"#];
    scratch
        .profdrain_run(words)
        .arg(steps_program())
        .finish()
        .assert_code(128 + Signal::SIGXFSZ as i32);
    let size = |folder| profiles(folder, "")[0].metadata().unwrap().len();
    assert!((1..size(scratch.out())).contains(&size(scratch.runtime_out())));
    assert_eq!(calls(scratch.out(), "work"), 7);
}

#[test]
fn a_reset_after_a_merge_clears_the_pools_counts_too() {
    let script = "work 3 write reset work 4 write reset work 5 write reset work 6";
    with_each_user(Some("pool-%m.profraw"), &steps(script), |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "work"), [6]);
    });
}

#[test]
fn a_continuous_file_that_a_second_run_takes_over_is_not_counted_twice() {
    let scratch = Scratch::new();
    let pattern = ("LLVM_PROFILE_FILE", "one-%c.profraw");
    let mut first = scratch
        .command_line(steps_of(continuous(), "work 10 say up read"))
        .envs([pattern])
        .start();
    first.wait_for_stdout("up");
    let agent = scratch.attach(&[], first.pid());
    scratch
        .profdrain_run(steps_of(continuous(), "work 100"))
        .envs([pattern])
        .succeed();
    first.finish();
    agent
        .wait()
        .assert_code(1)
        .assert_stderr_has("another run has taken over");
    assert_eq!(calls_by_file(scratch.out(), "work"), [10, 100]);
}

#[test]
fn two_agents_do_not_both_count_one_continuous_pool() {
    let scratch = Scratch::new();
    let run = |script| {
        let mut run = scratch.profdrain_run(steps_of(continuous(), script));
        run.env("LLVM_PROFILE_FILE", "pool-%c%m.profraw").start()
    };
    let mut first = run("work 10 say up read");
    first.wait_for_stdout("up");
    run("work 100")
        .finish()
        .assert_stderr_has("other runs have counted in");
    first.finish();
    assert_eq!(calls_by_file(scratch.out(), "work"), [110]);
}

/// Three runs, one after another, that each call `work` 10 times and add to one file.
#[track_caller]
fn assert_own_merges_are_kept_out(words: Vec<OsString>) {
    let thrice = ["sh", "-c", r#""$@" && "$@" && "$@""#, "sh"].map(OsString::from);
    let words = [thrice.into(), words].concat();
    with_each_user(None, &words, |scratch| {
        assert_eq!(counters(&profiles(scratch.path(), "own"))["work"], [30]);
        let ours = profiles(scratch.out(), "host.own_merge");
        let ours = [ours, profiles(scratch.out(), "host.libown_merge")].concat();
        assert_eq!(counters(&ours)["work"], [30], "{words:?}");
    });
}

fn own_merge(compiler: Compiler, way: &str) -> Build {
    let build = Build::new(compiler, "life/own_merge.c").coverage();
    build.flags([format!("-D{way}")])
}

#[test]
fn a_file_object_that_is_merged_is_kept_out() {
    for compiler in Compiler::CLANGS {
        let build = own_merge(compiler, "FILE_OBJECT");
        for build in [build.clone(), build.stripped()] {
            assert_own_merges_are_kept_out(vec![build.executable().into()]);
        }
    }
}

#[test]
fn every_way_to_ask_for_a_merge_is_kept_out() {
    let build = |way| own_merge(Compiler::Clang22, way);
    for build in [
        build("DESCRIPTOR"),
        build("BUFFER"),
        build("POINTER"),
        build("POINTER").flags(["-fuse-ld=lld"]),
        build("POINTER").flags(["-fno-pie", "-no-pie"]),
        build("LOCAL_POINTER"),
        build("LOCAL_POINTER").flags(["-O2", "-fno-pie", "-no-pie"]),
        build("FILE_OBJECT").flags(["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]),
        build("FILE_OBJECT").flags(["-static"]),
        build("FILE_OBJECT").flags(["-O2", "-Wl,--gc-sections"]),
    ] {
        for build in [build.clone(), build.stripped()] {
            assert_own_merges_are_kept_out(vec![build.executable().into()]);
        }
    }
}

#[test]
fn a_plugins_own_merge_is_kept_out() {
    let build = own_merge(Compiler::Clang22, "FILE_OBJECT");
    for build in [build.clone(), build.stripped()] {
        let script = format!("open {} call 1 close", build.shared_library().display());
        assert_own_merges_are_kept_out(steps(&script));
    }
}

#[test]
fn the_tracer_alone_refuses_a_program_that_asks_for_a_merge() {
    let scratch = Scratch::new();
    let program = own_merge(Compiler::Clang22, "FILE_OBJECT").executable();
    let mut run = scratch.profdrain_run_with(&["--mode", "tracer"], [program]);
    run.succeed().assert_stderr_has("gets no profile");
    assert_eq!(profiles(scratch.out(), ""), [] as [PathBuf; 0]);
}

/// Its merge is not at its exit, so a kill does not rule that out.
#[test]
fn the_tracer_alone_refuses_a_killed_program_that_has_merged() {
    let plugin = own_merge(Compiler::Clang22, "BUFFER").shared_library();
    let script = format!("open {} call 1", plugin.display());
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch.command_line(steps(&script)).succeed();
        let words = steps(&format!("{script} raise 9"));
        let run = (scratch.profdrain_run_with(&["--mode", "tracer"], words)).finish();
        let plugins = profiles(scratch.out(), "host.libown_merge");
        assert_eq!(plugins, [] as [PathBuf; 0]);
        run.assert_code(137).assert_stderr_has("gets no profile");
    }
}

/// Without `--gc-sections` every program has the runtime's functions, whether it calls them or not.
#[test]
fn a_program_that_asks_for_no_merge_is_not_taken_for_one() {
    for compiler in Compiler::CLANGS {
        let build = steps_build(compiler).coverage();
        for build in [build.clone(), build.stripped()] {
            let scratch = Scratch::new();
            let words = steps_of(build.executable(), "work 3");
            (scratch.profdrain_run_with(&["--mode", "tracer"], words)).succeed();
            assert_eq!(calls(scratch.out(), "work"), 3);
        }
    }
}

#[test]
fn stray_bytes_are_not_taken_for_a_call_of_the_merge_function() {
    let build = steps_build(Compiler::Clang22).coverage();
    let build = build.source("life/stray_bytes.c");
    // With this layout the constants are in the segment of the code.
    let build = build.flags(["-fno-pie", "-no-pie", "-Wl,-z,noseparate-code"]);
    for build in [build.clone(), build.stripped()] {
        for user in each_user() {
            let scratch = Scratch::for_user(user);
            let words = steps_of(build.executable(), "work 3");
            (scratch.profdrain_run_with(&["--mode", "tracer"], words)).succeed();
            assert_eq!(calls_by_file(scratch.out(), "work"), [3]);
        }
    }
}

/// rustc calls through the GOT, where clang's calls become direct.
#[test]
fn a_merge_that_rust_asks_for_is_kept_out() {
    let build = Build::new(Compiler::Rustc, "life/own_merge.rs").coverage();
    for build in [build.clone(), build.stripped()] {
        assert_own_merges_are_kept_out(vec![build.executable().into()]);
    }
}
