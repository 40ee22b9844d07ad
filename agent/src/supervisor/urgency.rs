//! Getting a core at once for work that a target waits for. Where every core is busy, an ordinary
//! thread that wakes can wait milliseconds for one, and a hold wakes two.

use std::cell::Cell;
use std::sync::LazyLock;

use nix::unistd::{getpid, gettid};
use rustix::process::{Pid, setpriority_process};
use tokio::task::JoinHandle;

use crate::process::Thread;
use crate::sys::tasks::set_priority;

/// Such a thread weighs as much as nine ordinary ones.
const URGENT: i32 = -10;
const ORDINARY: i32 = 0;

/// An agent that was given a nice value or a policy keeps it.
static MAY_CHANGE: LazyLock<bool> = LazyLock::new(|| {
    (Thread(getpid()).stat()).is_ok_and(|it| it.nice == i64::from(ORDINARY) && it.policy == Some(0))
});

thread_local! {
    static IS_URGENT: Cell<bool> = const { Cell::new(false) };
}

fn set_nice(value: i32) -> bool {
    setpriority_process(Pid::from_raw(gettid().as_raw()), value).is_ok()
}

/// For the main thread first, and then for each of the pool's. It needs SYS_NICE. No thread or process
/// that these start is urgent.
pub(crate) fn make_urgent() {
    if *MAY_CHANGE && set_nice(URGENT) {
        match set_priority(gettid(), 0) {
            true => IS_URGENT.set(true),
            false => _ = set_nice(ORDINARY),
        }
    }
}

/// Gives the pool work that no target waits for, and that must not push targets aside.
pub(crate) fn spawn_at_leisure<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    tokio::task::spawn_blocking(|| at_leisure(work))
}

/// The same, on a thread of the pool.
pub(super) fn at_leisure<T>(work: impl FnOnce() -> T) -> T {
    if IS_URGENT.get() {
        set_nice(ORDINARY);
    }
    let result = work();
    // The policy stays as it is, since the sentinel may have lifted this thread meanwhile.
    if IS_URGENT.get() {
        set_nice(URGENT);
    }
    result
}
