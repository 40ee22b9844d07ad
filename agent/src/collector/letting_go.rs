//! The collector's side of processes that are not traced, or are to be traced no longer.

use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::dispatch::{Collector, Happening};
use super::untraced::Request;
use super::worker::{Order, Report};
use crate::hold::{ProcessKey, Watch};
use crate::process::Process;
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

    /// For a process whose end the tracer will not tell of.
    pub(super) fn watch_for_end(&mut self, key: ProcessKey) {
        let (process, report) = (self.workers[&key].process.clone(), self.report.clone());
        let task = tokio::spawn(async move {
            end_of(&process).await;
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
        if process.is_awaited() {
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

async fn end_of(process: &Process) {
    let watched = process.pidfd().and_then(|pidfd| {
        let pidfd = pidfd.try_clone_to_owned().ok()?;
        // SAFETY: an `OwnedFd` owns its descriptor, and never changes it.
        unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }.ok()
    });
    if let Some(pidfd) = watched {
        let _ = pidfd.readable().await;
    }
    while !process.has_ended() {
        tokio::time::sleep(Process::LOOK_EVERY).await;
    }
}
