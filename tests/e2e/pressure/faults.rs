//! Each kind of system call fails at one point of a run after another.

use std::sync::atomic::Ordering;

use profdrain_tests::{Build, Compiler, Fault, Scratch, User, each_user};

use super::{calls, judge};

/// A number of points to try for each kind, or `all`.
const POINTS_VARIABLE: &str = "PROFDRAIN_TEST_FAULTS";
const USUAL_POINTS: usize = 24;

const OUTPUT: &str = "status 0\nstatus 0\ndid work\n";
const TRUTH: [u64; 2] = [3 + 2 + 4, 2];

/// A run with a plugin, two children, an exec, and a pool that each of them merges. Returns how many
/// such calls the agent made, and what went wrong.
fn run_with(fault: &Fault, user: User) -> (usize, Option<String>) {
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
    let (mut agent, made) = fault.start(&mut command);
    agent.offer_line("work=4");
    let run = agent.finish();
    let has_started = !run.stdout.is_empty() || scratch.runtime_out().exists();
    let verdict = match has_started {
        false if run.status.success() => Err("the command did not start, in silence".into()),
        false => Ok(()),
        true if run.stdout != OUTPUT => Err("the target's output has changed".into()),
        true => judge(&run, calls(&scratch.out(), ["work", "plugin_work"]), TRUTH),
    };
    let failure = verdict
        .err()
        .map(|it| format!("{user:?}, {fault:?}: {it}\n{}{}", run.stdout, run.stderr));
    (made.load(Ordering::SeqCst), failure)
}

/// At each point the fault comes once, for a few calls, or for good.
fn fail_in_turn(calls: &'static [i64], error: i32) {
    let mut random = fastrand::Rng::with_seed(14);
    let mut failures = Vec::new();
    for user in each_user() {
        let fault = |failing| Fault {
            calls,
            error,
            failing,
        };
        let (made, failure) = run_with(&fault(0..0), user);
        assert_eq!(failure, None);
        assert!(made > 0, "the agent makes none of these calls");
        let lengths = [1, 8, usize::MAX / 2];
        let points = (0..made).flat_map(|first| lengths.map(|length| first..first + length));
        let wanted = std::env::var(POINTS_VARIABLE).map_or(USUAL_POINTS, |it| {
            it.parse().unwrap_or(made * lengths.len())
        });
        for failing in random.choose_multiple(points, wanted) {
            failures.extend(run_with(&fault(failing), user).1);
        }
    }
    assert!(
        failures.is_empty(),
        "{} failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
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
