//! The collector's side of processes that are not traced, or are to be traced no longer.

use std::os::fd::BorrowedFd;

use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::warn;

use super::dispatch::{Collector, Happening};
use super::untraced::Request;
use super::worker::{Order, Report};
use crate::hold::{ProcessKey, Watch};
use crate::store::End;

impl Collector {
    /// Takes a last reading of a process, and leaves it running. [`Happening::Finished`] follows.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        if let Some(worker) = self.key_of.get(&pid).and_then(|key| self.workers.get(key)) {
            worker.post(Order::Finish(None));
        }
    }

    pub(super) fn on_request(&mut self, key: ProcessKey, request: Request) -> Option<()> {
        let pid = self.workers.get(&key)?.process.pid();
        self.key_of.get(&pid).filter(|&&known| known == key)?;
        match request {
            Request::LetGo(hold) => {
                self.tracer.let_go(pid);
                self.watch_for_end(key);
                drop(hold);
            }
            Request::Trace => drop(self.start_tracing(key)),
            Request::Watch(hold) => {
                self.tracer.watch_system_calls(pid, Watch::ForGood);
                drop(hold);
            }
        }
        None
    }

    /// Without the tracer, a process's pidfd tells of its end.
    pub(super) fn watch_for_end(&mut self, key: ProcessKey) {
        let process = &self.workers[&key].process;
        let pidfd = process
            .pidfd()
            .ok_or(std::io::ErrorKind::Unsupported.into());
        let watched = pidfd
            .and_then(|pidfd| BorrowedFd::try_clone_to_owned(&pidfd))
            .and_then(|pidfd| {
                // SAFETY: an `OwnedFd` owns its descriptor, and never changes it.
                Ok(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?)
            });
        let pidfd = match watched {
            Ok(pidfd) => pidfd,
            Err(cause) => {
                warn!("cannot wait for process {}: {cause}", process.pid());
                return self.let_go(process.pid());
            }
        };
        let report = self.report.clone();
        let task = tokio::spawn(async move {
            let _ = pidfd.readable().await;
            let _ = report.send(Report::Gone(key));
        });
        if let Some(earlier) = self.end_watchers.insert(key, task.abort_handle()) {
            earlier.abort();
        }
    }

    pub(super) fn on_gone(&mut self, key: ProcessKey) -> Option<Happening> {
        let process = self.workers.get(&key)?.process.clone();
        let pid = process.pid();
        self.key_of.get(&pid).filter(|&&known| known == key)?;
        // The tracer reports the agent's children and its own tracees.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if waitid(Id::PIDFd(process.pidfd()?), flags) != Err(nix::Error::ECHILD) {
            return None;
        }
        self.hear_probes();
        self.tracer.forget(pid);
        Some(self.on_end(
            pid,
            process.exit_status().map_or(End::Unknown, End::of_status),
        ))
    }
}
