//! Execs and forks that go round the C library or the tracer.

use std::path::PathBuf;

use profdrain_tests::*;

fn raw_exec() -> Build {
    let build = Build::new(Compiler::Clang22, "life/raw_exec.c");
    build.coverage().link("-lpthread")
}

fn unseen_child() -> PathBuf {
    (Build::new(Compiler::Clang22, "life/unseen_child.c").coverage()).executable()
}

/// The program works three times before its exec, and the next one once.
fn exec_in(scratch: &Scratch, program: &Build, way: &str) -> Finished {
    let words = [program.executable(), way.into(), unseen_child()];
    scratch.profdrain_run_with(&["--strict"], words).finish()
}

#[test]
fn an_exec_that_ends_other_threads_is_caught_however_it_is_called() {
    for way in ["first-thread", "second-thread"] {
        for scratch in each_user().into_iter().map(Scratch::for_user) {
            exec_in(&scratch, &raw_exec(), way).assert_code(0);
            assert_eq!(calls_by_file(scratch.out(), "work"), [1, 3], "{way}");
        }
    }
}

#[test]
fn an_exec_whose_number_is_in_the_code_is_caught_in_a_single_thread() {
    let builds = [
        raw_exec().flags(["-O0"]),
        raw_exec().flags(["-O2", "-fno-plt"]).stripped(),
        raw_exec().flags(["-O2", "-static"]),
    ];
    for (index, build) in builds.iter().enumerate() {
        for way in ["syscall", "execveat", "wrapper", "instruction", "assembly"] {
            for scratch in each_user().into_iter().map(Scratch::for_user) {
                exec_in(&scratch, build, way).assert_code(0);
                assert_eq!(
                    calls_by_file(scratch.out(), "work"),
                    [1, 3],
                    "{way} in build {index}"
                );
            }
        }
    }
}

#[test]
fn what_runs_between_the_number_and_the_exec_is_counted() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        exec_in(&scratch, &raw_exec(), "wrapper").assert_code(0);
        assert_eq!(calls(scratch.out(), "raw_exec.c:own_syscall"), 1);
    }
}

#[test]
fn code_that_was_copied_over_itself_can_make_its_exec() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        exec_in(&scratch, &raw_exec(), "moved").assert_code(0);
        assert_eq!(calls_by_file(scratch.out(), "work"), [1, 3]);
    }
}

const GONE: &str = "it was gone (exec) before it could be read";

#[test]
fn probes_leave_a_raw_exec_alone_and_name_the_loss() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let words = [raw_exec().executable(), "moved".into(), unseen_child()];
    let mut run = scratch.profdrain_run_with(&["--mode", "probes"], words);
    run.succeed().assert_stderr_has(GONE);
}

#[test]
fn an_exec_that_nothing_announces_is_named_as_a_loss() {
    for way in ["unseen", "unseen-after-failure"] {
        for scratch in each_user().into_iter().map(Scratch::for_user) {
            let run = exec_in(&scratch, &raw_exec(), way);
            run.assert_code(125).assert_stderr_has(GONE);
        }
    }
}

const MISSED: &str = "a child that was not followed";

#[test]
fn a_child_that_is_cloned_untraced_is_named_as_missed() {
    for user in each_user() {
        for end in ["waited", "left"] {
            let scratch = Scratch::for_user(user);
            let words = [unseen_child(), "untraced".into(), end.into()];
            let run = scratch.profdrain_run_with(&["--strict"], words).finish();
            run.assert_code(125).assert_stderr_has(MISSED);
            assert_eq!(calls_by_file(scratch.out(), "work"), [1]);
        }
        let scratch = Scratch::for_user(user);
        let words = [unseen_child(), "plain".into(), "waited".into()];
        scratch.profdrain_run_with(&["--strict"], words).succeed();
        assert_eq!(calls_by_file(scratch.out(), "work"), [1, 2]);
    }
}

#[test]
fn without_the_tracer_a_child_is_named_as_missed() {
    require!(Need::Probes);
    for arguments in [&["plain", "waited"][..], &["plain", "left"], &[]] {
        let scratch = Scratch::new();
        let mut command = scratch.profdrain_run_with(&["--no-trace"], [unseen_child()]);
        let run = command.args(arguments).succeed();
        assert_eq!(run.stderr.contains(MISSED), !arguments.is_empty(), "{run}");
        assert_eq!(calls_by_file(scratch.out(), "work"), [1]);
    }
}
