//! Whether a process may make calls that are not its own. Nobody without SYS_ADMIN can read a seccomp
//! filter, and one that forbids a call often kills the caller. The agent's own filters have let the
//! trial pass, so a process with just as many, in the same container or service, is taken to have
//! the same.

use std::sync::LazyLock;

use nix::unistd::getpid;

use crate::process::{Process, Thread, shortage};

/// Also if that cannot be found out.
pub(super) fn has_filter_of_its_own(process: &Process) -> bool {
    let look = || {
        process
            .threads()
            .into_iter()
            .flatten()
            .any(is_filtered_apart)
    };
    shortage::or_fail(look).unwrap_or(true)
}

/// The same for one thread.
pub(super) fn thread_has_filter_of_its_own(thread: Thread) -> bool {
    shortage::or_fail(|| is_filtered_apart(thread)).unwrap_or(true)
}

fn is_filtered_apart(thread: Thread) -> bool {
    static AGENTS: LazyLock<Option<Vec<u32>>> = LazyLock::new(|| seccomp_of(Thread(getpid())));
    let cgroup_of = |thread: Thread| thread.read("cgroup").ok();
    let is_beside_agent = |thread| cgroup_of(thread) == cgroup_of(Thread(getpid()));
    let filtered = seccomp_of(thread).filter(|state| !state.is_empty());
    filtered.is_some_and(|state| Some(&state) != AGENTS.as_ref() || !is_beside_agent(thread))
}

/// The mode and, from Linux 5.9, the number of filters. Empty without a filter.
fn seccomp_of(thread: Thread) -> Option<Vec<u32>> {
    let status = thread.status_text().ok()?;
    let values = (status.numbers("Seccomp")).chain(status.numbers("Seccomp_filters"));
    Some(values.filter(|&it| it != 0).collect())
}
