//! A program with 2,000,000 counters, whose children are all alive at once and end together.

use std::path::PathBuf;
use std::process::Command;

use profdrain_tests::{
    Build, BusyCores, Compiler, Finished, LOST, Scratch, Start, counters, each_user, judge,
    profiles,
};

/// Each has 20,000 functions with ten counters, under the same names.
const COPIES: u64 = 10;

fn program() -> PathBuf {
    let build = |source| Build::new(Compiler::Clang22, source).flags(["-fprofile-instr-generate"]);
    let object = build("bench/functions.c").flags(["-c", "-fPIC", "-DSTANDARD"]);
    let objects = vec![object.named("functions.o").executable(); COPIES as usize];
    (objects
        .into_iter()
        .fold(build("pressure/large_workers.c"), Build::link))
    .executable()
}

/// `agent` is profdrain with whatever is to come before `run`.
fn run_workers(mut agent: Command, options: &[&str], workers: u64) -> Finished {
    // An unoptimised agent may need seconds for so large a program, beside other tests.
    agent.args(["run", "--strict", "-o", "out", "--hold-timeout", "60s"]);
    agent.args(options);
    agent.env("LLVM_PROFILE_FILE", "/dev/null");
    let run = agent.arg(program()).arg(workers.to_string()).finish();
    assert_eq!(
        run.stdout,
        format!("forked\n{workers} ended well\n"),
        "{run}"
    );
    run
}

/// How often the least and the most called of the functions were called.
fn calls(scratch: &Scratch) -> [u64; 2] {
    let counted = counters(&profiles(scratch.out(), "host"));
    let each = counted.iter().filter(|(name, _)| name.contains("counted_"));
    let each = each.map(|(_, counters)| counters[0]);
    [each.clone().min().unwrap(), each.max().unwrap()]
}

fn truth(workers: u64) -> [u64; 2] {
    [2 * workers * COPIES; 2]
}

/// No reading of them could be done within the timeout.
#[test]
fn large_children_that_end_together_on_busy_cores_wait_for_their_turn() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut command = scratch.command(program());
        let mut parent = command
            .arg("24")
            .env("LLVM_PROFILE_FILE", "/dev/null")
            .start();
        parent.wait_for_stdout("forked");
        let agent = scratch.attach(&["--hold-timeout", "1ms", "--mode", "tracer"], parent.pid());
        let busy = BusyCores::start();
        parent.finish().assert_code(0);
        agent.wait().assert_code(0);
        drop(busy);
        assert_eq!(profiles(scratch.out(), "host").len(), 25);
        // The children were forked before the agent came, and so have their parent's passes too.
        let passes = 24 + (1..=24).map(|inherited| inherited + 1).sum::<u64>();
        assert_eq!(calls(&scratch), [passes * COPIES; 2]);
    }
}

#[test]
fn large_children_are_counted_exactly_in_300_megabytes_of_addresses() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut agent = scratch.command("prlimit");
        agent.arg("--as=300000000").arg(scratch.profdrain_path());
        run_workers(agent, &[], 16).assert_code(0);
        assert_eq!(calls(&scratch), truth(16));
    }
}

#[test]
fn what_does_not_fit_into_the_memory_limit_is_refused_by_name() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let run = run_workers(scratch.profdrain(), &["--memory-limit", "1MB"], 4);
        assert_eq!(judge(&run, 0, calls(&scratch), truth(4)), Ok(()), "{run}");
        run.assert_code(LOST).assert_stderr_has("--memory-limit");
    }
}
