//! The soft GPU's debugger interface, as AMD's own library understands it.

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Need, Process, Signal, Start, Toolchain, gpu_arch, prefix, require};

use super::flush::{NOT_FLUSHED, assert_finishes, counted, exact, snapshot, spinning};
use super::*;

fn client(scratch: &Scratch, target: &Process) -> Command {
    let rocm = prefix(Toolchain::Rocm7);
    let program = Build::new(Clang22, "softgpu/dbgapi_client.cpp")
        .flags(["-std=c++20"])
        .hsa(Toolchain::Rocm7)
        .link(rocm.join("lib/librocm-dbgapi.so"));
    let mut command = scratch.command_line(scratch.on_soft_gpu(&[], program.executable()));
    command.arg(target.pid().to_string());
    command
}

fn suspending(scratch: &Scratch, target: &Process) -> Process {
    let mut debugger = client(scratch, target).start();
    debugger.wait_for_stdout("suspended");
    debugger
}

#[test]
fn rocdbgapi_finds_the_queues_and_its_suspension_writes_the_cache_back() {
    require!(Need::Toolchain(Toolchain::Rocm7));
    let scratch = Scratch::new();
    let mut target = spinning(&scratch, "wait again wait");
    snapshot(&scratch, &[], &target);
    assert!(profiles(scratch.out(), "gfx").is_empty());

    let mut debugger = suspending(&scratch, &target);
    let refused = snapshot(&scratch, &["--gpu-flush"], &target).assert_stderr_has(NOT_FLUSHED);
    refused.assert_stderr_has(&format!("dbgapi_client (pid {}) traces it", debugger.pid()));
    assert_eq!(counted(scratch.out()), (exact(2).0, true));

    debugger.write_line("");
    debugger.wait_for_stdout("detached");
    target.write_line("");
    target.wait_for_stdout("again");
    let found = debugger.finish().assert_code(0);
    assert_eq!(found.stderr, "");
    let times = |text: &str| found.stdout.matches(text).count();
    for once in [
        "no second debugger",
        "runtime loaded",
        &format!("gpu {}", gpu_arch()),
        "/spinner#offset=",
    ] {
        assert_eq!(times(once), 1, "{once} in {found}");
    }
    assert_eq!(times("busy queue"), 2, "{found}");
    assert_finishes(target, 3);
}

#[test]
fn the_queues_go_on_when_rocdbgapi_is_killed() {
    require!(Need::Toolchain(Toolchain::Rocm7));
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait again");
    let debugger = suspending(&scratch, &target);
    debugger.signal(Signal::SIGKILL);
    debugger.wait();
    assert_finishes(target, 3);
}

#[test]
fn rocdbgapi_is_refused_a_process_that_it_does_not_trace() {
    require!(Need::Toolchain(Toolchain::Rocm7));
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait");
    let refused = client(&scratch, &target).env("UNTRACED", "1").finish();
    refused
        .assert_code(1)
        .assert_stderr_has("enable_debug failed");
    assert_finishes(target, 2);
}

/// A debugger that is being killed is in this state for a moment.
#[test]
fn the_session_of_a_debugger_that_no_longer_traces_still_ends_with_it() {
    require!(Need::Toolchain(Toolchain::Rocm7));
    let scratch = Scratch::new();
    let target = spinning(&scratch, "wait again");
    let mut debugger = client(&scratch, &target).env("LETS_GO", "1").start();
    debugger.wait_for_stdout("suspended");
    snapshot(&scratch, &["--gpu-flush"], &target).assert_stderr_has("has a GPU debugger already");
    debugger.signal(Signal::SIGKILL);
    debugger.wait();
    let finished = snapshot(&scratch, &["--gpu-flush"], &target);
    assert!(!finished.stderr.contains(NOT_FLUSHED), "{finished}");
    assert_finishes(target, 3);
}
