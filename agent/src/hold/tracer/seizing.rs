//! Taking every thread of a running process.

use std::collections::HashSet;
use std::io;

use nix::errno::Errno;
use nix::unistd::gettid;

use super::ptrace;
use crate::process::{AccessError, Process, Thread};

/// Tells `add` of each thread that is traced now, and stops none.
pub(super) fn seize_threads(
    process: &Process,
    mut add: impl FnMut(Thread),
) -> Result<(), AccessError> {
    let pid = process.pid();
    let mut tried = HashSet::new();
    // A thread that is not yet traced may start another, so look until nothing is new.
    let mut found_one = true;
    while std::mem::take(&mut found_one) {
        let threads = process
            .threads()
            .map_err(|cause| AccessError::explain(pid, cause))?;
        for thread in threads.into_iter().filter(|&thread| tried.insert(thread)) {
            match ptrace::seize(thread) {
                Ok(()) => found_one = true,
                Err(Errno::ESRCH) => {
                    found_one = true;
                    continue;
                }
                Err(cause) => match thread.status() {
                    Ok(status) if status.tracerpid == gettid().as_raw() => {}
                    Ok(status) if status.vmsize.is_some() => {
                        return Err(AccessError::explain_tracing(
                            pid,
                            thread,
                            io::Error::from(cause),
                        ));
                    }
                    _ => continue,
                },
            }
            add(thread);
        }
    }
    Ok(())
}
