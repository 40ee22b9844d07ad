//! A process whose threads stop often keeps the tracer on its first thread alone, and loses nothing.

use std::ffi::OsString;
use std::fs;

use nix::sys::signal::kill;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use profdrain_tests::*;

/// Far more than it takes, for a run in which the tracer is to stay.
const MANY_SIGNALS: &str = "5000";

fn build() -> Build {
    let build = Build::new(Compiler::Clang22, "life/second_thread.c").source("life/untrace.c");
    build.coverage().flags(["-pthread", "-w"]).link("-ldl")
}

fn words(way: &str, argument: impl Into<OsString>) -> Vec<OsString> {
    vec![build().executable().into(), way.into(), argument.into()]
}

/// It works once.
fn next_program() -> OsString {
    let build = Build::new(Compiler::Clang22, "life/unseen_child.c");
    build.coverage().executable().into()
}

/// As `run`'s own command, which has probes, and as a child of that, which starts with patches.
fn with_both_starts(words: &[OsString], check: impl Fn(&Scratch, Finished)) {
    for launcher in [&[][..], &["sh", "-c", r#""$@"; exit $?"#, "sh"]] {
        let scratch = Scratch::new();
        let words = (launcher.iter().map(OsString::from)).chain(words.iter().cloned());
        let run = scratch.profdrain_run_with(&["--strict"], words).finish();
        assert!(run.stdout.starts_with("untraced\n"), "{run}");
        check(&scratch, run);
    }
}

#[track_caller]
fn assert_work(way: &str, status: i32, expected: &[u64]) {
    with_both_starts(&words(way, next_program()), |scratch, run| {
        assert!(!run.stderr.contains("warning"), "{way}: {run}");
        run.assert_code(status);
        assert_eq!(calls_by_file(scratch.out(), "work"), expected, "{way}");
    });
}

#[test]
fn children_of_an_untraced_thread_are_followed_from_birth() {
    require!(Need::CheapProbes);
    for way in ["fork", "clone"] {
        assert_work(way, 0, &[2, 3]);
    }
    assert_work("forks", 0, &[2, 2, 2, 2, 2, 3]);
    for way in ["vfork", "spawn", "system", "popen"] {
        assert_work(way, 0, &[1, 3]);
    }
}

#[test]
fn an_exec_in_an_untraced_thread_is_followed() {
    require!(Need::CheapProbes);
    assert_work("exec", 0, &[1, 3]);
}

#[test]
fn an_end_in_an_untraced_thread_is_read_once_every_thread_has_stopped_counting() {
    require!(Need::CheapProbes);
    for (way, status) in [
        ("exit", 0),
        ("_exit", 0),
        ("fail", 7),
        ("crash", 139),
        ("kill", 137),
    ] {
        with_both_starts(&words(way, "spinning"), |scratch, run| {
            run.assert_code(status);
            let spins = fs::read(scratch.join("spins")).unwrap();
            let least = 3 + u64::from_le_bytes(spins.try_into().unwrap());
            // The end may come between a call and its note in the file.
            let calls = calls(scratch.out(), "work");
            assert!(
                (least..=least + 1).contains(&calls),
                "{way}: {calls} for {least}"
            );
        });
    }
}

#[test]
fn a_first_thread_that_ends_early_hands_over_to_the_others() {
    require!(Need::CheapProbes);
    assert_work("outlast", 137, &[4]);
}

#[test]
fn no_thread_of_a_stopped_command_goes_on_before_the_agent_does() {
    require!(Need::CheapProbes);
    let scratch = Scratch::new();
    let mut run = (scratch.profdrain_run_with(&["--strict"], words("stop", ""))).start();
    run.wait_for_stdout("untraced");
    let agent = Pid::from_raw(run.pid());
    waitid(Id::Pid(agent), WaitPidFlag::WSTOPPED).unwrap();
    let command = manifest(scratch.out())["process"]["pid"].as_i64().unwrap();
    kill(Pid::from_raw(command as i32), Signal::SIGCONT).unwrap();
    run.wait().assert_code(0);
    assert_eq!(calls_by_file(scratch.out(), "work"), [2, 3]);
}

#[test]
fn a_signal_that_the_process_ignores_has_every_thread_traced_for_good() {
    require!(Need::CheapProbes);
    with_both_starts(&words("ignore", ""), |_, run| {
        assert_eq!(run.assert_code(0).stdout, "untraced\ntraced\n");
    });
}

#[test]
fn a_new_library_is_counted_and_may_fork_by_itself() {
    require!(Need::CheapProbes);
    for flag in ["-UFORKS", "-DFORKS"] {
        let plugin = Build::new(Compiler::Clang22, "life/forking_plugin.c").coverage();
        let words = words("library", plugin.flags([flag]).shared_library());
        with_both_starts(&words, |scratch, run| {
            assert_eq!(run.assert_code(0).stdout, "untraced\ntraced\n");
            assert_eq!(calls(scratch.out(), "plugin_work"), 4, "{flag}");
        });
    }
}

#[test]
fn every_thread_stays_traced_where_probes_would_not_do() {
    let forking = build().source("life/forking_plugin.c").flags(["-DFORKS"]);
    let cases = [
        (forking, &[][..]),
        (build().flags(["-static"]), &[]),
        (build(), &["--mode", "patches"]),
    ];
    for (build, options) in cases {
        let scratch = Scratch::new();
        let mut run = scratch.profdrain_run_with(options, [build.executable(), "fork".into()]);
        assert_eq!(
            run.env("SIGNALS", MANY_SIGNALS).succeed().stdout,
            "traced\n"
        );
        assert_eq!(calls_by_file(scratch.out(), "work"), [2, 3]);
    }
}

#[test]
fn a_fork_or_an_exec_past_the_c_library_is_named_as_a_loss() {
    require!(Need::CheapProbes);
    for way in ["unseen-fork", "unseen-exec"] {
        with_both_starts(&words(way, next_program()), |scratch, run| {
            run.assert_code(125).assert_stderr_has("past the C library");
            assert_eq!(calls_by_file(scratch.out(), "work"), [3], "{way}");
        });
    }
}

/// It gives up its probes for patches, and then needs them back.
#[test]
fn a_parent_that_has_forked_often_can_have_untraced_threads() {
    require!(Need::CheapProbes);
    let scratch = Scratch::new();
    let mut run = scratch.profdrain_run_with(&["-v", "--strict"], words("fork", next_program()));
    let run = run.env("FORKS", "9").succeed();
    assert!(run.stdout.starts_with("untraced\n"), "{run}");
    assert!(run.stderr.contains("forks often"), "{run}");
    let expected = [&[0; 9][..], &[2, 3]].concat();
    assert_eq!(calls_by_file(scratch.out(), "work"), expected);
}
