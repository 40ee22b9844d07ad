//! Calls about threads and processes: signals, priorities and shared memory.

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::Pid;

/// Gives one of the agent's own signals its default action.
pub(crate) fn restore_default_action(which: Signal) -> nix::Result<()> {
    // SAFETY: this installs no handler.
    unsafe { signal(which, SigHandler::SigDfl) }.map(drop)
}

/// Unlike nix's, this takes a real-time signal too.
pub(crate) fn kill(pid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: the call takes two integers.
    Errno::result(unsafe { libc::kill(pid.as_raw(), signal) }).map(drop)
}

pub(crate) fn is_thread_of(thread: Pid, process: Pid) -> bool {
    // SAFETY: the call takes three integers, and with signal 0 sends nothing.
    let found = unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), 0) };
    Errno::result(found) != Err(Errno::ESRCH)
}

pub(crate) fn share_memory(one: Pid, other: Pid) -> nix::Result<bool> {
    const KCMP_VM: i32 = 1;
    let (one, other) = (one.as_raw(), other.as_raw());
    // SAFETY: this comparison takes only integers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) };
    Ok(Errno::result(order)? == 0)
}

/// 0 for an ordinary thread, and for one that is gone.
pub(crate) fn priority_of(thread: Pid) -> i32 {
    let mut level = 0_i32;
    // SAFETY: the kernel's `struct sched_param` is one integer.
    unsafe { libc::syscall(libc::SYS_sched_getparam, thread.as_raw(), &raw mut level) };
    level
}

/// No thread or process that it starts inherits a real-time priority, or a nice value below zero.
pub(crate) fn set_priority(thread: Pid, level: i32) -> bool {
    let policy = match level {
        0 => libc::SCHED_OTHER,
        _ => libc::SCHED_FIFO,
    } | libc::SCHED_RESET_ON_FORK;
    let tid = thread.as_raw();
    // SAFETY: as above.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, tid, policy, &raw const level) == 0 }
}
