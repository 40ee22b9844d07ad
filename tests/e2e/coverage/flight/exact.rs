//! With a stack and a line table, each line has the count that it ran with.

use std::fs;

use profdrain_tests::*;

use super::{assert_exact, build, described, lcov, lines_of, marked};
use crate::formats::patient_run;

#[test]
fn nothing_that_follows_the_end_of_a_process_is_covered() {
    let program = build(Compiler::Clang22, "ends.c")
        .flags(["-g"])
        .executable();
    for user in each_user() {
        for how in ["fault", "abort", "kill", "exit", "_exit", "exec", "handler"] {
            let scratch = Scratch::for_user(user);
            let run = scratch.profdrain_run([&program]).arg(how).finish();
            assert!(!run.status.success(), "{run}");
            assert_exact(&scratch, "ends.c", 1, &format!("{how} as {user:?}"));
            let counts = lines_of(&lcov(&scratch), "host", "ends.c");
            for line in marked("ends.c", "// handler runs").keys() {
                assert_eq!(counts[line], u64::from(how == "handler"));
            }
        }
    }
}

#[test]
fn a_static_executable_with_line_tables_alone_needs_no_binary_for_the_report() {
    let program = build(Compiler::Clang22, "ends.c").flags(["-static", "-gline-tables-only"]);
    let scratch = Scratch::new();
    let program = scratch.copy(program.executable(), "ends");
    scratch.profdrain_run([&program]).arg("abort").finish();
    fs::remove_file(program).unwrap();
    assert_exact(&scratch, "ends.c", 1, "static");
}

#[test]
fn unwind_tables_need_no_index() {
    let program = build(Compiler::Clang22, "ends.c").flags(["-g", "-Wl,--no-eh-frame-hdr"]);
    let scratch = Scratch::new();
    (scratch.profdrain_run([program.executable()]).arg("abort")).finish();
    assert_exact(&scratch, "ends.c", 1, "no index");
}

#[test]
fn probes_alone_see_the_stack_at_an_exit_or_an_exec() {
    require!(Need::CheapProbes);
    let program = build(Compiler::Clang22, "ends.c")
        .flags(["-g"])
        .executable();
    for how in ["exit", "exec"] {
        let scratch = Scratch::new();
        let mut run = scratch.profdrain_run_with(&["--no-trace"], [&program]);
        run.arg(how).finish();
        assert_exact(&scratch, "ends.c", 1, how);
    }
}

#[test]
fn children_take_nothing_from_the_lines_of_their_parent() {
    for (compiler, user) in Compiler::CLANGS
        .into_iter()
        .zip(each_user().into_iter().cycle())
    {
        let program = build(compiler, "children.c").flags(["-g"]).executable();
        let scratch = Scratch::for_user(user);
        scratch.profdrain_run([program]).succeed();
        assert_exact(&scratch, "children.c", 1, &format!("{compiler:?}"));
    }
}

#[test]
fn threads_that_outlast_main_or_are_killed_have_not_run_on() {
    let build = build(Compiler::Clang22, "threads.c");
    let program = build
        .flags(["-g", "-pthread", "-D_GNU_SOURCE"])
        .executable();
    for user in each_user() {
        for (words, status) in [(&[][..], 0), (&["kill"], 137)] {
            let scratch = Scratch::for_user(user);
            let run = scratch.profdrain_run([&program]).args(words).finish();
            assert_eq!(run.status.success(), status == 0, "{run}");
            assert_exact(&scratch, "threads.c", 1, &format!("{words:?} as {user:?}"));
        }
    }
}

#[test]
fn threads_that_the_tracer_has_let_go_have_true_lines_too() {
    require!(Need::CheapProbes);
    let cases = [
        ("threads.c", &[][..]),
        ("threads.c", &["kill"]),
        ("crash_in_thread.c", &[]),
    ];
    for (source, words) in cases {
        let build = build(Compiler::Clang22, source).source("life/untrace.c");
        let program = build
            .flags(["-g", "-pthread", "-D_GNU_SOURCE"])
            .executable();
        let scratch = Scratch::new();
        scratch.profdrain_run([program]).args(words).finish();
        assert_exact(&scratch, source, 1, &format!("{source} {words:?}"));
    }
}

#[test]
fn templates_lambdas_macros_and_long_calls_are_corrected() {
    for compiler in [Compiler::Clang18, Compiler::Clang22] {
        let program = build(compiler, "shapes.cpp").flags(["-g"]).executable();
        let scratch = Scratch::new();
        scratch.profdrain_run([program]).finish().assert_code(3);
        assert_exact(&scratch, "shapes.cpp", 1, &format!("{compiler:?}"));
    }
}

#[test]
fn a_run_that_returns_from_main_has_nothing_in_flight() {
    for user in each_user() {
        let program = Build::new(Compiler::Clang22, "harness/thirds.c").coverage();
        let scratch = Scratch::for_user(user);
        scratch.profdrain_run([program.executable()]).succeed();
        assert!(profile_entry(scratch.out(), "host.")["flight"].is_null());
        assert_eq!(described(&scratch, "thirds.c")["has_bounds"], false);
    }
}

#[test]
fn a_build_for_pgo_gets_no_frames() {
    let program = Build::new(Compiler::Clang22, "flight/ends.c").pgo();
    let scratch = Scratch::new();
    let mut run = scratch.profdrain_run([program.flags(["-g"]).executable()]);
    run.arg("abort").finish();
    assert!(profile_entry(scratch.out(), "host.")["flight"].is_null());
}

#[test]
fn a_later_agent_knows_the_calls_that_a_child_was_born_in() {
    let program = build(Compiler::Clang22, "patient_child.c").flags(["-g"]);
    let scratch = Scratch::new();
    let mut parent = scratch.command(program.executable()).start();
    parent.wait_for_stdout("up");
    let first = scratch.attach(&[], parent.pid());
    parent.write_line("a");
    parent.wait_for_stdout("up");
    first.signal(Signal::SIGINT);
    first.wait().assert_code(0);
    let later = scratch.attach(&[], parent.pid());
    parent.write_line("b");
    parent.wait().assert_code(0);
    later.wait().assert_code(0);
    assert_exact(&scratch, "patient_child.c", 1, "resumed");
}

#[test]
fn corrections_survive_the_sums_of_a_daemon() {
    require!(Need::HoldAtStart);
    let [ends, children] = ["ends.c", "children.c"]
        .map(|source| build(Compiler::Clang22, source).flags(["-g"]).executable());
    let machine = Machine::new();
    let daemon = machine.daemon(&["--size-limit", "40kB"]);
    let script = r#"for run in $(seq 15); do "$0" abort; "$0" exit; "$1"; done"#;
    let mut runs = machine.command(["sh", "-c", script]);
    runs.args([ends, children]).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    for sum in ["host.ends.sum", "host.children.sum"] {
        assert!(profile_entry(machine.scratch.out(), sum)["runs"].as_u64() > Some(5));
    }
    assert_exact(&machine.scratch, "ends.c", 30, "summed");
    assert_exact(&machine.scratch, "children.c", 15, "summed");
}

#[test]
fn no_memory_above_a_stack_is_touched() {
    let program = build(Compiler::Clang22, "neighbour.c").flags(["-g", "-pthread"]);
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let run = patient_run(&scratch, [program.executable()]).succeed();
        assert_eq!(run.stdout, "0 touched\n");
        assert_eq!(described(&scratch, "neighbour.c")["has_bounds"], false);
    }
}
