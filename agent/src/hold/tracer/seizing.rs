//! Taking every thread of a running process.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::gettid;

use super::ptrace;
use crate::process::{AccessError, Process, Thread};
use crate::sys::seize_timer::SeizeTimer;
use crate::sys::tasks;

const LONGEST_REQUEST: Duration = Duration::from_millis(5);

/// Tells `add` of each thread that is traced now, and stops none. After [`AccessError::InExec`], the
/// threads that the exec ends must be let through before it is tried again.
pub(super) fn seize_threads(
    process: &Process,
    mut add: impl FnMut(Thread),
) -> Result<(), AccessError> {
    let pid = process.pid();
    // Where no timer can be had, the rare race is better than no profile.
    let _timer = SeizeTimer::start(LONGEST_REQUEST);
    let mut tried = HashSet::new();
    // A thread that is not yet traced may start another, so look until nothing is new.
    loop {
        let mut threads = (process.threads()).map_err(|cause| AccessError::explain(pid, cause))?;
        threads.retain(|&thread| tried.insert(thread));
        if threads.is_empty() {
            break;
        }
        for thread in threads {
            if seize(process, thread)? {
                add(thread);
            }
        }
    }
    // A thread that has called exec meanwhile has taken the leader's place.
    if tried.len() > 1 && seize(process, process.leader())? {
        add(process.leader());
    }
    Ok(())
}

/// False if it could not be had, as in another thread's exec.
pub(super) fn seize_one(process: &Process, thread: Thread) -> bool {
    let _timer = SeizeTimer::start(LONGEST_REQUEST);
    // It may have gone on long ago, and its id be another's.
    tasks::is_thread_of(thread.0, process.pid()) && seize(process, thread).unwrap_or(false)
}

/// False if the thread has ended.
fn seize(process: &Process, thread: Thread) -> Result<bool, AccessError> {
    // The first request may have waited for an exec, and found the old leader gone.
    let seized = ptrace::seize(thread).or_else(|cause| match cause {
        Errno::EPERM if thread == process.leader() => ptrace::seize(thread),
        _ => Err(cause),
    });
    match seized {
        Ok(()) => Ok(true),
        Err(Errno::ESRCH) => Ok(false),
        Err(Errno::EINTR) => Err(AccessError::InExec(process.pid())),
        Err(cause) => match thread.status() {
            Ok(status) if status.tracerpid == gettid().as_raw() => Ok(true),
            Ok(status) if status.vmsize.is_some() => Err(AccessError::explain_tracing(
                process.pid(),
                thread,
                io::Error::from(cause),
            )),
            _ => Ok(false),
        },
    }
}
