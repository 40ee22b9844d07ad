//! The worker of each followed process.

use std::collections::HashMap;
use std::sync::Arc;

use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::worker::{Report, Worker};
use crate::follow::{Context, Tracing};
use crate::hold::{ProcessKey, Traps};
use crate::process::Process;
use crate::sys::when_readable;

pub(super) struct Workers {
    context: Arc<Context>,
    /// Until each has finished.
    by_key: HashMap<ProcessKey, Arc<Worker>>,
    /// The processes that have not ended.
    key_of: HashMap<Pid, ProcessKey>,
    /// For those whose end the tracer will not tell of.
    end_waiters: HashMap<ProcessKey, AbortHandle>,
    next_key: u64,
    sender: UnboundedSender<(ProcessKey, Report)>,
    reports: UnboundedReceiver<(ProcessKey, Report)>,
}

impl Workers {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let (sender, reports) = unbounded_channel();
        Self {
            context,
            by_key: HashMap::new(),
            key_of: HashMap::new(),
            end_waiters: HashMap::new(),
            next_key: 0,
            sender,
            reports,
        }
    }

    pub(super) fn start(
        &mut self,
        process: Process,
        tracing: Tracing,
        traps: impl FnOnce(ProcessKey, &Arc<Process>) -> Option<Box<dyn Traps>>,
    ) -> Arc<Worker> {
        let (key, process) = (ProcessKey(self.next_key), Arc::new(process));
        self.next_key += 1;
        self.key_of.insert(process.pid(), key);
        let traps = traps(key, &process);
        let worker = Worker::new(
            key,
            process,
            traps,
            tracing,
            self.context.clone(),
            self.sender.clone(),
        );
        self.by_key.insert(key, worker.clone());
        worker
    }

    /// Nothing is lost if the future is dropped.
    pub(super) async fn next_report(&mut self) -> (ProcessKey, Report) {
        self.reports.recv().await.expect("this keeps a sender")
    }

    pub(super) fn get(&self, key: ProcessKey) -> Option<&Arc<Worker>> {
        self.by_key.get(&key)
    }

    pub(super) fn of(&self, pid: Pid) -> Option<&Arc<Worker>> {
        self.get(*self.key_of.get(&pid)?)
    }

    /// Whether its process has not ended, so that its pid is still its own.
    pub(super) fn is_live(&self, worker: &Worker) -> bool {
        self.key_of.get(&worker.process().pid()) == Some(&worker.key())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.by_key.values()
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.key_of.values().map(|key| &self.by_key[key])
    }

    pub(super) fn count(&self) -> usize {
        self.key_of.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// The worker, which has yet to finish.
    pub(super) fn note_end(&mut self, pid: Pid) -> Option<&Arc<Worker>> {
        self.by_key.get(&self.key_of.remove(&pid)?)
    }

    /// For one that has finished.
    pub(super) fn remove(&mut self, worker: &Worker) {
        self.stop_awaiting_end(worker);
        self.by_key.remove(&worker.key());
        if self.is_live(worker) {
            self.key_of.remove(&worker.process().pid());
        }
    }

    /// For a process that is not traced. [`Report::Gone`] follows.
    pub(super) fn await_end(&mut self, worker: &Worker) {
        let (key, process, sender) = (worker.key(), worker.process().clone(), self.sender.clone());
        let task = tokio::spawn(async move {
            end_of(&process).await;
            let _ = sender.send((key, Report::Gone));
        });
        self.stop_awaiting_end(worker);
        self.end_waiters.insert(key, task.abort_handle());
    }

    pub(super) fn stop_awaiting_end(&mut self, worker: &Worker) {
        if let Some(waiter) = self.end_waiters.remove(&worker.key()) {
            waiter.abort();
        }
    }

    pub(super) fn is_traced(&self, worker: &Worker) -> bool {
        !self.end_waiters.contains_key(&worker.key())
    }
}

async fn end_of(process: &Process) {
    let pidfd = process
        .pidfd()
        .map(|it| it.try_clone_to_owned().and_then(when_readable));
    if let Some(Ok(pidfd)) = pidfd {
        let _ = pidfd.readable().await;
    }
    while !process.has_ended() {
        tokio::time::sleep(Process::LOOK_EVERY).await;
    }
}
