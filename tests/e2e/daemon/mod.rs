//! The service, each time in a pid namespace of its own.

mod collecting;
mod control;
mod filters;
mod flush;
mod memory;
mod pods;
mod size_limit;
mod starts;

use std::path::{Path, PathBuf};
use std::time::Instant;

use profdrain_tests::*;

/// In the warning of a daemon that cannot hold starting processes.
const NO_HOLD: &str = "cannot hold a starting process";

/// Stops the daemon, which must have nothing to complain of but the kernel.
#[track_caller]
fn stop(daemon: Inside) {
    let finished = daemon.end(Signal::SIGTERM).assert_code(0);
    let is_expected = |line: &str| line.contains(NO_HOLD) && !Need::HoldAtStart.is_met();
    let mut lines = finished.stderr.lines().filter(|line| !is_expected(line));
    assert!(
        !lines.any(|line| line.contains("warning:") || line.contains("error:")),
        "{finished}"
    );
}

/// Where starts are held, a target is followed before it runs, and so this does not wait.
#[track_caller]
fn await_following(machine: &Machine, target: &Inside) {
    let started = Instant::now();
    let is_followed = || {
        let status = machine.status();
        let mut followed = status["followed"].as_array().unwrap().iter();
        followed.any(|it| it["process"]["pid"] == target.pid())
    };
    while !Need::HoldAtStart.is_met() && !is_followed() {
        assert!(started.elapsed() < deadline(), "{}", machine.status());
    }
}

/// A copy, because a guest has the original on a network's file system, which gets no start probes.
fn static_steps(machine: &Machine) -> PathBuf {
    let build = steps_build(Compiler::Clang22).coverage();
    let program = build.flags(["-static", "-DNO_PLUGINS"]).executable();
    machine.scratch.copy(program, "static")
}

/// Start probes hold only the later runs of a static executable. This is an earlier one, for the
/// daemon to find when it starts. It does no work.
fn show_to_start_probes(machine: &Machine, program: &Path) -> Option<Inside> {
    uses_start_probes().then(|| machine.start(steps_of(program, "say up read")))
}

/// Leaves out the processes that did none.
fn work_by_file(machine: &Machine) -> Vec<u64> {
    let mut calls = calls_by_file(machine.scratch.out(), "work");
    calls.retain(|&calls| calls != 0);
    calls
}
