//! Taking a running process, and letting it go.

use std::collections::HashSet;
use std::io;

use nix::errno::Errno;
use nix::unistd::{Pid, gettid};

use super::{Tracer, ptrace};
use crate::process::{AccessError, Process, Thread};

impl Tracer {
    /// Traces every thread of `process`, and stops none.
    pub(crate) fn seize(&mut self, process: &Process) -> Result<(), AccessError> {
        let pid = process.pid();
        // Its pid may be another's by now.
        if process.has_ended() {
            return Err(AccessError::NoProcess(pid));
        }
        if let Some(group) = self.groups.get_mut(&pid) {
            group.leaving = group.leaves_last.is_some();
        }
        let seized = self.seize_threads(process);
        if seized.is_ok() && self.groups.contains_key(&pid) && !process.has_ended() {
            return Ok(());
        }
        self.let_go(pid);
        Err(seized.err().unwrap_or(AccessError::NoProcess(pid)))
    }

    fn seize_threads(&mut self, process: &Process) -> Result<(), AccessError> {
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
                self.add(thread, pid);
            }
        }
        Ok(())
    }

    /// Stops tracing a process. Each thread is interrupted, since only a stopped one can be detached.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&pid) {
            group.leaving = true;
            group.running.iter().copied().for_each(ptrace::interrupt);
        }
    }

    /// Whether it is traced, and is to stay so.
    pub(crate) fn is_keeping(&self, pid: Pid) -> bool {
        self.groups.get(&pid).is_some_and(|group| !group.leaving)
    }

    pub(crate) fn is_letting_go(&self) -> bool {
        self.groups
            .values()
            .any(|group| group.leaving && !group.running.is_empty())
    }

    pub(crate) fn is_stopped(&self, pid: Pid) -> bool {
        let group = self.groups.get(&pid);
        group.is_some_and(|group| !group.stopped.is_empty() && group.stopped == group.running)
    }

    /// Whether [`Self::poll`] has anything to deal with.
    pub(crate) fn has_news(&self) -> bool {
        ptrace::has_any_change()
    }

    /// Threads of which one would move before any traced thread came to wait for the agent.
    pub(crate) fn threads_to_watch(&self) -> Vec<Thread> {
        let each = self.groups.iter().flat_map(|(&pid, group)| {
            let count = if self.is_stopped(pid) { 1 } else { usize::MAX };
            group.running.iter().copied().take(count)
        });
        each.collect()
    }
}
