//! Each kind of system call fails at one point of a run after another. So does the allocator, and
//! the agent's own code.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering;

use nix::sys::resource::{Resource, setrlimit};
use profdrain_tests::*;

/// A number of points to try for each kind, or `all`.
const POINTS_VARIABLE: &str = "PROFDRAIN_TEST_FAULTS";
const USUAL_POINTS: usize = 24;

const OUTPUT: &str = "status 0\nstatus 0\ndid work\n";
const TRUTH: [u64; 2] = [3 + 2 + 4, 2];

/// A run with a plugin, two children, an exec, and a pool that each of them merges. `start` starts
/// the agent. Returns what went wrong, if anything did.
fn run_with(user: User, start: impl FnOnce(&mut Command) -> Process) -> (Finished, Option<String>) {
    let [puppet, plugin] = ["safety/puppet.c", "safety/plugin.c"]
        .map(|source| Build::new(Compiler::Clang22, source).coverage());
    let (puppet, plugin) = (puppet.executable(), plugin.shared_library());
    let script = format!(
        "work=3 plugin={0} fork=work=2 fork=plugin={0} exec={1}",
        plugin.display(),
        puppet.display()
    );
    let words = [puppet.to_str().unwrap()]
        .into_iter()
        .chain(script.split(' '));
    let scratch = Scratch::for_user(user);
    let mut command = scratch.profdrain_run_with(&["--strict"], words);
    command.env(
        "LLVM_PROFILE_FILE",
        scratch.runtime_out().join("%m.profraw"),
    );
    // A backtrace needs memory, at the worst moment.
    command.env("RUST_BACKTRACE", "1");
    let mut agent = start(&mut command);
    agent.offer_line("work=4");
    let run = agent.finish();
    let has_started = !run.stdout.is_empty() || scratch.runtime_out().exists();
    let verdict = match has_started {
        false if run.status.success() => Err("the command did not start, in silence".into()),
        false => Ok(()),
        true if run.stdout != OUTPUT => Err("the target's output has changed".into()),
        true => judge(
            &run,
            0,
            calls_so_far(&scratch.out(), ["work", "plugin_work"]),
            TRUTH,
        ),
    };
    let failure = verdict.err().map(|it| format!("{user:?}: {it}\n{run}"));
    (run, failure)
}

/// Runs `fail` at a seeded choice of `points`, and fails with what it returns.
fn try_some<T: std::fmt::Debug + Clone>(points: Vec<T>, fail: impl Fn(T) -> Option<String>) {
    let wanted = std::env::var(POINTS_VARIABLE)
        .map_or(USUAL_POINTS, |it| it.parse().unwrap_or(points.len()));
    let chosen = fastrand::Rng::with_seed(14).choose_multiple(points, wanted);
    let failures = chosen
        .into_iter()
        .filter_map(|point| fail(point.clone()).map(|failure| format!("at {point:?}, {failure}")));
    let failures: Vec<_> = failures.collect();
    assert!(
        failures.is_empty(),
        "{} failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

/// At each point the fault comes once, for a few calls, or for good.
fn fail_in_turn(calls: &'static [i64], error: i32) {
    for user in each_user() {
        let run = |failing| {
            let fault = Fault {
                calls,
                error,
                failing,
            };
            let mut made = None;
            let (_, failure) = run_with(user, |command| {
                let (agent, counter) = fault.start(command);
                made = Some(counter);
                agent
            });
            (made.unwrap().load(Ordering::SeqCst), failure)
        };
        let (made, failure) = run(0..0);
        assert_eq!(failure, None);
        assert!(made > 0, "the agent makes none of these calls");
        let lengths = [1, 8, usize::MAX / 2];
        let points = (0..made).flat_map(|first| lengths.map(|length| first..first + length));
        try_some(points.collect(), |failing| run(failing).1);
    }
}

#[test]
fn the_agent_may_run_out_of_descriptors_at_any_point() {
    const CALLS: &[i64] = &[
        libc::SYS_openat,
        libc::SYS_openat2,
        libc::SYS_pidfd_open,
        libc::SYS_pipe2,
        libc::SYS_socketpair,
        libc::SYS_perf_event_open,
    ];
    fail_in_turn(CALLS, libc::EMFILE);
}

#[test]
fn the_agent_may_run_out_of_threads_at_any_point() {
    // Not `clone`, in which this process's own fork has locked the allocator that answering needs.
    fail_in_turn(&[libc::SYS_clone3], libc::EAGAIN);
}

#[test]
fn reading_and_patching_a_target_may_fail_at_any_point() {
    const CALLS: &[i64] = &[
        libc::SYS_process_vm_readv,
        libc::SYS_pread64,
        libc::SYS_pwrite64,
    ];
    fail_in_turn(CALLS, libc::ENOMEM);
}

#[test]
fn the_disk_may_fill_up_at_any_point() {
    const CALLS: &[i64] = &[
        libc::SYS_writev,
        libc::SYS_renameat,
        libc::SYS_renameat2,
        libc::SYS_mkdirat,
    ];
    fail_in_turn(CALLS, libc::ENOSPC);
}

/// The lowest of 1, 2, 4 and so on for which `is_enough`.
fn first_power_that(is_enough: impl Fn(u64) -> bool) -> u64 {
    let found = (0..20).map(|it| 1 << it).find(|&it| is_enough(it));
    found
        .filter(|&it| it > 1)
        .expect("only some points are faults")
}

#[test]
fn the_agent_may_panic_at_any_access_to_a_target() {
    if !cfg!(debug_assertions) || std::env::var_os("PROFDRAIN_TEST_AGENT").is_some() {
        return skip("needs a debug build of the agent");
    }
    for user in each_user() {
        let run = |access: u64| {
            run_with(user, |it| {
                it.env("PROFDRAIN_TEST_PANIC", access.to_string()).start()
            })
        };
        let accesses = first_power_that(|access| !run(access).0.stderr.contains("panicked"));
        try_some((0..accesses).collect(), |access| run(access).1);
    }
}

/// The limit on data counts the heap and the threads' stacks. The target needs less than the agent.
#[test]
fn the_agent_may_run_out_of_memory_at_any_point() {
    const STEP: u64 = 1 << 16;
    const ENOUGH_FOR_TARGET: u64 = 1 << 20;
    for user in each_user() {
        let run = |steps: u64| {
            let bytes = ENOUGH_FOR_TARGET + steps * STEP;
            let limit = move || Ok(setrlimit(Resource::RLIMIT_DATA, bytes, bytes)?);
            // SAFETY: it makes one system call.
            run_with(user, |it| unsafe { it.pre_exec(limit) }.start())
        };
        let enough = first_power_that(|steps| run(steps).0.status.success());
        try_some((0..enough).collect(), |steps| run(steps).1);
    }
}
