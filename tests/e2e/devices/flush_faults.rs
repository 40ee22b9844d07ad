//! Flushes that cannot be had, or that are cut off.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Need, Process, Signal, Start, each_user, require, rocm};

use super::flush::{
    NOT_FLUSHED, PATIENCE, assert_finishes, attach, counted, exact, snapshot, spinning,
};
use super::*;

// Operations of DBG_TRAP.
const DISABLE: &str = "1";
const SEND_RUNTIME_EVENT: &str = "2";
const SUSPEND_QUEUES: &str = "6";

/// A target whose memory has the counts of two launches.
fn flushed_once(scratch: &Scratch, script: &str) -> Process {
    let target = spinning(scratch, script);
    snapshot(scratch, &["--gpu-flush"], &target);
    target
}

fn flush(mut agent: Command, target: &Process) -> Command {
    agent.args(["snapshot", "--gpu-flush", "-o", "out"]);
    agent.arg(target.pid().to_string());
    agent
}

fn soft_agent(scratch: &Scratch, options: &[&str]) -> Command {
    scratch.command_line(scratch.on_soft_gpu(options, scratch.profdrain_path()))
}

#[track_caller]
fn assert_plain_reading(scratch: &Scratch, agent: Command, target: &Process, why: &str) {
    let finished = flush(agent, target).succeed();
    finished
        .assert_stderr_has(NOT_FLUSHED)
        .assert_stderr_has(why);
    assert_eq!(counted(scratch.out()), (exact(2).0, true));
}

/// A snapshot that has stopped after this request to the driver.
fn stopped_after(scratch: &Scratch, operation: &str, target: &Process) -> Process {
    let agent = flush(soft_agent(scratch, &["--stop-after", operation]), target).start();
    await_stop(&agent);
    agent
}

fn await_stop(agent: &Process) {
    let stopped = waitid(Id::Pid(Pid::from_raw(agent.pid())), WaitPidFlag::WSTOPPED);
    assert!(
        matches!(stopped, Ok(WaitStatus::Stopped(..))),
        "{stopped:?}"
    );
}

#[test]
fn without_the_drivers_help_the_reading_is_plain_and_says_why() {
    let scratch = Scratch::new();
    let target = flushed_once(&scratch, "wait");
    let old = soft_agent(&scratch, &["--no-debugger"]);
    assert_plain_reading(&scratch, old, &target, "interface is version 1.11");
    if !Path::new("/dev/kfd").exists() {
        assert_plain_reading(
            &scratch,
            scratch.profdrain(),
            &target,
            "cannot open /dev/kfd",
        );
    }
    assert_finishes(target, 2);
}

#[test]
fn a_driver_that_hangs_before_the_queues_are_suspended_leaves_a_plain_reading() {
    let scratch = Scratch::new();
    let target = flushed_once(&scratch, "wait again");
    let agent = soft_agent(&scratch, &["--hang-at", SUSPEND_QUEUES]);
    assert_plain_reading(&scratch, agent, &target, "it took too long");
    assert_finishes(target, 3);
}

#[test]
fn a_driver_that_hangs_at_the_end_of_a_session_does_not_cost_a_killed_program_its_counts() {
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait");
    let mut agent = soft_agent(&scratch, &["--hang-at", DISABLE]);
    agent.args(["attach", "-o", "out", "--hold-timeout", "10s"]);
    let mut agent = agent.arg(target.pid().to_string()).start();
    agent.wait_for_stderr("profdrain: ready");
    target.signal(Signal::SIGKILL);
    target.wait();
    agent.wait().assert_code(0);
    assert_eq!(counted(scratch.out()), exact(2));
}

#[test]
fn a_runtime_that_has_not_announced_itself_is_read_plainly() {
    let scratch = Scratch::new();
    let program = driver(Clang22).coverage().executable();
    let mut command = scratch.command_line(scratch.on_soft_gpu(&["--no-debugger"], program));
    let mut target = command.args(["launch", "wait"]).start();
    target.wait_for_stdout("waiting");
    let finished = flush(soft_agent(&scratch, &[]), &target).succeed();
    finished.assert_stderr_has("has no support for debuggers");
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    target.finish().assert_code(0);
}

#[test]
fn a_process_that_another_debugger_has_is_left_to_it() {
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait");
    let other = stopped_after(&scratch, SUSPEND_QUEUES, &target);
    let why = "traces it, and the driver obeys only the tracer";
    assert_plain_reading(&scratch, scratch.profdrain_on_gpu(), &target, why);
    other.signal(Signal::SIGCONT);
    other.wait().assert_code(0);
    assert_finishes(target, 2);
}

#[test]
fn an_agent_that_is_killed_with_the_queues_suspended_leaves_them_running() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let target = spinning(&scratch, "wait again");
        let agent = stopped_after(&scratch, SUSPEND_QUEUES, &target);
        agent.signal(Signal::SIGKILL);
        agent.wait();
        snapshot(&scratch, &["--gpu-flush"], &target);
        assert_eq!(counted(scratch.out()), exact(2));
        assert_finishes(target, 3);
    }
}

#[test]
fn ctrl_z_never_stops_the_agent_with_the_queues_suspended() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "safety/echo.hip").coverage();
    let mut command = scratch.command_line(scratch.on_gpu(program.executable()));
    let mut target = command.start();
    target.write_line("");
    target.wait_for_stdout("answered");
    let agent = attach(&scratch, &["--gpu-flush", "--interval", "1ms"], &target);
    for _ in 0..30 {
        agent.signal(Signal::SIGTSTP);
        await_stop(&agent);
        target.write_line("");
        target.wait_for_stdout("answered");
        agent.signal(Signal::SIGCONT);
    }
    target.finish().assert_code(0);
}

#[test]
fn a_signal_that_comes_in_a_session_is_delivered_after_it() {
    for agents_signal in [Signal::SIGCONT, Signal::SIGKILL] {
        let scratch = Scratch::new();
        let target = spinning(&scratch, "wait");
        let agent = stopped_after(&scratch, SUSPEND_QUEUES, &target);
        target.signal(Signal::SIGTERM);
        agent.signal(agents_signal);
        agent.wait();
        assert_eq!(target.wait().status.signal(), Some(libc::SIGTERM));
    }
}

/// The agent's main thread hears of the stops of a leader that another of its threads has seized.
#[test]
fn a_signal_in_a_session_is_delivered_to_a_process_that_has_only_probes() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait");
    let mut agent = soft_agent(&scratch, &["--stop-after", SUSPEND_QUEUES]);
    agent.args(["attach", "--no-trace", "--gpu-flush", "-o", "out"]);
    agent.args(PATIENCE).arg(target.pid().to_string());
    let agent = agent.start();
    await_stop(&agent);
    target.signal(Signal::SIGTERM);
    agent.signal(Signal::SIGCONT);
    assert_eq!(target.wait().status.signal(), Some(libc::SIGTERM));
    agent.wait();
}

#[test]
fn a_runtime_that_shuts_down_in_a_session_does_not_wait_for_the_agent() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "plain_hsa.c").hsa(rocm());
    let program = program.flags(["-DWAITS"]).executable();
    let mut command = scratch.command_line(scratch.on_soft_gpu(&[], program));
    let mut target = command
        .arg(classify(Clang22).coverage().code_object())
        .start();
    target.wait_for_stdout("sum 166");
    let agent = stopped_after(&scratch, SEND_RUNTIME_EVENT, &target);
    target.write_line("");
    target.wait_for_stdout("shut down");
    agent.signal(Signal::SIGKILL);
    agent.wait();
    target.finish().assert_code(0);
}

#[test]
fn a_process_whose_first_thread_has_ended_is_read_plainly() {
    let scratch = Scratch::new();
    let mut target = flushed_once(&scratch, "wait leader wait");
    target.write_line("");
    target.wait_for_stdout("leaderless");
    let why = "its first thread has ended";
    assert_plain_reading(&scratch, scratch.profdrain_on_gpu(), &target, why);
    assert_finishes(target, 2);
}
