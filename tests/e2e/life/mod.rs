//! Every execution is counted exactly once, whatever a process does in its life.

mod children;
mod continuous;
mod drafts;
mod huge_pages;
mod large_files;
mod libraries;
mod places;
mod pools;
mod real_program;
mod runtime_calls;
mod snapshots;
mod unseen;
mod untraced_threads;

use std::ffi::OsString;

use profdrain_tests::*;

/// Runs `words` under the agent as each user, and gives `check` the output folder. Nothing may be
/// warned of.
fn with_each_user(pattern: Option<&str>, words: &[OsString], check: impl Fn(&Scratch)) {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let mut run = scratch.profdrain_run_with(&["--wait"], words);
        run.envs(pattern.map(|pattern| ("LLVM_PROFILE_FILE", pattern)));
        let finished = run.finish();
        assert!(
            matches!(finished.status.code(), Some(0 | 137)),
            "{user:?}: {finished}"
        );
        assert!(!finished.stderr.contains("warning"), "{user:?}: {finished}");
        check(&scratch);
    }
}

/// The script must leave host files with these numbers of calls of `work`, in rising order.
#[track_caller]
fn assert_work(script: &str, expected: &[u64]) {
    with_each_user(None, &steps(script), |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "work"), expected, "{script}");
    });
}
