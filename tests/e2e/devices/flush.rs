//! Counts that are still in the GPU's cache, and the flush that brings them out.

use std::path::Path;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Finished, Need, Process, Signal, Start, each_user, profile_entry, require};

use super::*;

pub(super) const NOT_FLUSHED: &str = "the GPU's cache was not flushed";
/// A flush has only half of a hold in which to begin, and a busy machine must not decide that.
pub(super) const PATIENCE: [&str; 2] = ["--hold-timeout", "60s"];

pub(crate) fn spinner() -> PathBuf {
    let build = Build::new(Clang22, "devices/spinner.hip").coverage();
    build.link("-lpthread").executable()
}

/// The program, once two launches have counted.
pub(crate) fn spinning(scratch: &Scratch, script: &str) -> Process {
    let mut command = scratch.command_line(scratch.on_gpu(spinner()));
    let mut target = command.args(script.split_whitespace()).start();
    target.wait_for_stdout("spinning");
    target
}

#[track_caller]
pub(super) fn assert_finishes(target: Process, launches: u64) {
    let stdout = target.finish().assert_code(0).stdout;
    assert!(
        stdout.ends_with(&format!("{} lanes\n", 64 * launches)),
        "{stdout}"
    );
}

pub(super) fn snapshot(scratch: &Scratch, options: &[&str], target: &Process) -> Finished {
    let mut command = scratch.profdrain_on_gpu();
    command.args(["snapshot", "-o", "out", &target.pid().to_string()]);
    command.args(options).succeed()
}

pub(super) fn attach(scratch: &Scratch, options: &[&str], target: &Process) -> Process {
    let mut command = scratch.profdrain_on_gpu();
    command.args(["attach", "-o", "out", &target.pid().to_string()]);
    let mut agent = command.args(PATIENCE).args(options).start();
    agent.wait_for_stderr("profdrain: ready");
    agent
}

fn run_on_gpu(scratch: &Scratch, options: &[&str], program: PathBuf, script: &str) -> Command {
    let mut command = scratch.profdrain_on_gpu();
    command.args(["run", "-o", "out"]).args(PATIENCE);
    command
        .args(options)
        .arg("--")
        .args(scratch.on_gpu(program));
    command.args(script.split_whitespace());
    command
}

/// The lanes that have entered `count_then_spin` and `quarter`, and whether that is marked.
#[track_caller]
pub(crate) fn counted(folder: impl AsRef<Path>) -> ([u64; 2], bool) {
    let device = counters(&profiles(&folder, "gfx"));
    let may_lag = profile_entry(folder, "gfx")["may_lag"].as_bool().unwrap();
    (
        ["count_then_spin", "quarter"].map(|name| device[name][0]),
        may_lag,
    )
}

pub(crate) fn exact(launches: u64) -> ([u64; 2], bool) {
    ([64 * launches, 16 * launches], false)
}

#[test]
fn a_plain_snapshot_is_short_and_marked_and_a_flushed_one_is_exact() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut target = spinning(&scratch, "wait again wait");
        snapshot(&scratch, &[], &target).assert_stderr_has("all in the GPU's cache");
        assert!(profiles(scratch.out(), "gfx").is_empty());
        let finished = snapshot(&scratch, &["--gpu-flush"], &target);
        assert!(!finished.stderr.contains("cache"), "{finished}");
        assert!(!finished.stderr.contains("warning"), "{finished}");
        assert_eq!(counted(scratch.out()), exact(2));

        target.write_line("");
        target.wait_for_stdout("again");
        snapshot(&scratch, &[], &target);
        assert_eq!(counted(scratch.out()), (exact(2).0, true));
        snapshot(&scratch, &["--gpu-flush"], &target);
        assert_eq!(counted(scratch.out()), exact(3));
        assert_finishes(target, 3);
    }
}

#[test]
fn a_difference_is_exact_only_if_both_of_its_snapshots_are() {
    let scratch = Scratch::new();
    let mut target = spinning(&scratch, "wait again wait");
    for (folder, options) in [("flushed", &["--gpu-flush"][..]), ("plain", &[])] {
        snapshot(&scratch, options, &target);
        std::fs::rename(scratch.out(), scratch.join(folder)).unwrap();
    }
    target.write_line("");
    target.wait_for_stdout("again");
    for (folder, may_lag) in [("flushed", false), ("plain", true)] {
        snapshot(&scratch, &["--gpu-flush", "--since", folder], &target);
        assert_eq!(counted(scratch.out()), (exact(1).0, may_lag));
    }
}

#[test]
fn a_flushed_reading_of_a_counting_kernel_is_of_one_instant() {
    let scratch = Scratch::new();
    let mut target = spinning(&scratch, "churn wait");
    target.wait_for_stdout("churning");
    let mut earlier = 0;
    for _ in 0..5 {
        snapshot(&scratch, &["--gpu-flush"], &target);
        let device = device_counters(&scratch);
        let [first, second] = ["first_half", "second_half"].map(|name| device[name][0]);
        assert!(
            first.abs_diff(second) <= 1 && first >= earlier,
            "{device:?}"
        );
        earlier = first;
    }
    assert!(earlier > 0);
}

#[test]
fn a_killed_program_is_flushed_by_default() {
    for user in each_user() {
        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            let scratch = Scratch::for_user(user);
            let target = spinning(&scratch, "wait");
            let agent = attach(&scratch, &[], &target);
            assert!(profiles(scratch.out(), "gfx").is_empty());
            target.signal(signal);
            target.wait();
            let finished = agent.wait().assert_code(0);
            assert!(!finished.stderr.contains("warning"), "{finished}");
            assert_eq!(counted(scratch.out()), exact(2));
        }
    }
}

#[test]
fn a_crash_in_another_thread_is_flushed_too() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        run_on_gpu(&scratch, &[], spinner(), "abort")
            .finish()
            .assert_code(134);
        assert_eq!(counted(scratch.out()), exact(2));
    }
}

#[test]
fn the_flush_at_a_death_can_be_turned_off() {
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait");
    snapshot(&scratch, &["--gpu-flush"], &target);
    let agent = attach(&scratch, &["--no-gpu-flush"], &target);
    target.signal(Signal::SIGKILL);
    let finished = agent.wait().assert_code(0);
    assert!(!finished.stderr.contains(NOT_FLUSHED), "{finished}");
    assert_eq!(counted(scratch.out()), (exact(2).0, true));
}

fn assert_flushed_while_followed(scratch: &Scratch, options: &[&str]) {
    let mut target = spinning(scratch, "wait again wait");
    let options = [&["--gpu-flush", "--interval", "20ms"], options].concat();
    let agent = attach(scratch, &options, &target);
    target.write_line("");
    target.wait_for_stdout("again");
    agent.signal(Signal::SIGINT);
    let finished = agent.wait().assert_code(0);
    assert!(!finished.stderr.contains(NOT_FLUSHED), "{finished}");
    assert_eq!(counted(scratch.out()), exact(3));
    assert_finishes(target, 3);
}

#[test]
fn a_traced_process_is_flushed_as_it_runs() {
    for user in each_user() {
        assert_flushed_while_followed(&Scratch::for_user(user), &[]);
    }
}

#[test]
fn a_process_that_is_followed_with_probes_alone_is_flushed_too() {
    require!(Need::Probes);
    assert_flushed_while_followed(&Scratch::new(), &["--no-trace"]);
}

#[test]
fn a_death_that_cannot_be_flushed_is_noted_and_no_failure() {
    let scratch = Scratch::new();
    let program = driver(Clang22).coverage().executable();
    let agent = scratch.on_soft_gpu(&["--no-debugger"], scratch.profdrain_path());
    let mut command = scratch.command_line(agent);
    command
        .args(["run", "--strict", "-o", "out"])
        .args(PATIENCE);
    command.arg("--").arg(program).args(["launch", "kill"]);
    let finished = command
        .finish()
        .assert_code(137)
        .assert_stderr_has(NOT_FLUSHED);
    assert!(!finished.stderr.contains("warning"), "{finished}");
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    assert_eq!(profile_entry(scratch.out(), "gfx")["may_lag"], true);
}

#[test]
fn a_normal_end_is_marked_unless_it_is_flushed() {
    for user in each_user() {
        for (options, may_lag) in [(&[][..], true), (&["--gpu-flush"], false)] {
            let scratch = Scratch::for_user(user);
            let finished = run_on_gpu(&scratch, options, spinner(), "").succeed();
            assert!(!finished.stderr.contains("warning"), "{finished}");
            assert_eq!(counted(scratch.out()), (exact(2).0, may_lag));
        }
    }
}

#[test]
fn a_kernel_that_ended_without_a_release_is_exact_at_its_unload_only_if_flushed() {
    let program = Build::new(Clang22, "plain_hsa.c").hsa(profdrain_tests::rocm());
    let program = program.flags(["-DUNSYNCHRONISED"]).executable();
    for (options, times) in [(&[][..], 1), (&["--gpu-flush"], 2)] {
        let scratch = Scratch::new();
        let mut run = run_on_gpu(&scratch, options, program.clone(), "");
        run.arg(classify(Clang22).coverage().code_object())
            .succeed();
        assert_eq!(device_counters(&scratch)[KERNEL], launches(times));
        assert_eq!(profile_entry(scratch.out(), "gfx")["may_lag"], times == 1);
    }
}
