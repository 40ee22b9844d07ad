//! Stopping every thread of a process at once, so that its code can be changed.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::{Tracer, ptrace};
use crate::hold::{Hold, Waiting};
use crate::process::Thread;

/// For a pause whose time is up in the middle of a write.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// Where a stopped thread is.
#[derive(Clone, Copy)]
pub(in crate::hold) struct Position {
    pub(in crate::hold) thread: Thread,
    pub(in crate::hold) instruction: u64,
    pub(in crate::hold) stack: u64,
}

/// Where threads have taken signals. A handler returns there, however much later.
#[derive(Clone, Default)]
pub(in crate::hold) struct SignalPlaces(HashSet<u64>);

impl SignalPlaces {
    const MOST: usize = 256;

    pub(super) fn note(&mut self, address: u64) {
        if self.0.len() < Self::MOST {
            self.0.insert(address);
        }
    }

    pub(in crate::hold) fn may_have(&self, is_it: impl Fn(u64) -> bool) -> bool {
        self.0.len() == Self::MOST || self.0.iter().copied().any(is_it)
    }
}

/// No thread of the process runs its own code until this is dropped, or its time is up.
pub(in crate::hold) struct Pause {
    pid: Pid,
    lasts: Arc<Mutex<bool>>,
    messages: UnboundedSender<Message>,
}

/// A worker's way to a [`Pause`].
#[derive(Clone)]
pub(crate) struct Pauser(UnboundedSender<Message>);

type Reply = SyncSender<(Pause, Vec<Position>, SignalPlaces)>;

pub(super) enum Message {
    Begin(Pid, HashSet<Thread>, Reply),
    End(Pid, Arc<Mutex<bool>>),
}

struct Request {
    lasts: Arc<Mutex<bool>>,
    deadline: Instant,
    spared: HashSet<Thread>,
    /// Until every other thread has stopped.
    reply: Option<Reply>,
}

/// How a parked thread is to go on.
#[derive(Clone, Copy)]
pub(super) enum Parked {
    Running,
    InGroupStop,
}

#[derive(Default)]
struct Paused {
    requests: Vec<Request>,
    parked: HashMap<Thread, Parked>,
}

pub(super) struct Pauses {
    timeout: Duration,
    of_process: HashMap<Pid, Paused>,
    sender: UnboundedSender<Message>,
    messages: UnboundedReceiver<Message>,
}

impl Pauser {
    /// Blocks until every thread but the `spared` has stopped. `None` if one did not in time, or
    /// is not traced.
    pub(in crate::hold) fn pause(
        &self,
        pid: Pid,
        spared: HashSet<Thread>,
    ) -> Option<(Pause, Vec<Position>, SignalPlaces)> {
        let (reply, answer) = sync_channel(1);
        self.0.send(Message::Begin(pid, spared, reply)).ok()?;
        answer.recv().ok()
    }
}

impl Pause {
    /// Runs `write` unless the pause is over. It does not end meanwhile.
    pub(in crate::hold) fn while_it_lasts<T>(&self, write: impl FnOnce() -> T) -> Option<T> {
        let lasts = self.lasts.lock().ok()?;
        lasts.then(write)
    }
}

impl Waiting for Pause {
    fn is_waiting(&self) -> bool {
        self.while_it_lasts(|| ()).is_some()
    }

    fn thread(&self) -> Option<Thread> {
        None
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        // Without a tracer the agent is about to end, which sets every thread free.
        let _ = (self.messages).send(Message::End(self.pid, self.lasts.clone()));
    }
}

impl Request {
    /// False while a worker writes.
    fn try_to_end(&mut self) -> bool {
        match self.lasts.try_lock() {
            Ok(mut lasts) => *lasts = false,
            Err(std::sync::TryLockError::Poisoned(_)) => {}
            Err(std::sync::TryLockError::WouldBlock) => {
                self.deadline = Instant::now() + LOOK_AGAIN;
                return false;
            }
        }
        true
    }
}

impl Pauses {
    pub(super) fn new(timeout: Duration) -> Self {
        let (sender, messages) = unbounded_channel();
        Self {
            timeout,
            of_process: HashMap::new(),
            sender,
            messages,
        }
    }

    pub(super) async fn next_message(&mut self) -> Message {
        self.messages.recv().await.expect("this keeps a sender")
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let requests = self.of_process.values().flat_map(|it| &it.requests);
        requests.map(|request| request.deadline).min()
    }

    pub(super) fn has(&self, pid: Pid) -> bool {
        self.of_process.contains_key(&pid)
    }

    /// Returns false if the process is not paused.
    pub(super) fn park(&mut self, thread: Thread, pid: Pid, how: Parked) -> bool {
        let paused = self.of_process.get_mut(&pid);
        paused.map(|it| it.parked.insert(thread, how)).is_some()
    }

    /// The thread has moved. Only SIGKILL moves a parked one.
    pub(super) fn forget(&mut self, thread: Thread) {
        for paused in self.of_process.values_mut() {
            paused.parked.remove(&thread);
        }
    }

    fn pause_of(&self, pid: Pid, lasts: &Arc<Mutex<bool>>) -> Pause {
        Pause {
            pid,
            lasts: lasts.clone(),
            messages: self.sender.clone(),
        }
    }
}

impl Tracer {
    pub(crate) fn pauser(&self) -> Pauser {
        Pauser(self.pauses.sender.clone())
    }

    /// Holds every thread of a traced process. One that is in the kernel now runs none of the
    /// process's code any more, and the others stop within microseconds.
    pub(crate) fn hold_all(&mut self, pid: Pid, deadline: Instant) -> Hold {
        let lasts = self.begin_pause(pid, HashSet::new(), None, deadline);
        Hold::new(self.pauses.pause_of(pid, &lasts))
    }

    /// Whether a worker waits for the threads of this process to stop.
    pub(crate) fn is_pausing(&self, pid: Pid) -> bool {
        let paused = self.pauses.of_process.get(&pid);
        paused.is_some_and(|it| it.requests.iter().any(|request| request.reply.is_some()))
    }

    /// Returns the process, if a worker now waits for its threads to stop.
    pub(super) fn on_pause_message(&mut self, message: Message) -> Option<Pid> {
        match message {
            Message::Begin(pid, spared, reply) if self.is_keeping(pid) => {
                let deadline = Instant::now() + self.pauses.timeout;
                self.begin_pause(pid, spared, Some(reply), deadline);
                self.answer_pauses();
                return self.is_pausing(pid).then_some(pid);
            }
            Message::Begin(..) => {}
            Message::End(pid, lasts) => {
                self.end_pauses(pid, |request| Arc::ptr_eq(&request.lasts, &lasts));
            }
        }
        None
    }

    fn begin_pause(
        &mut self,
        pid: Pid,
        spared: HashSet<Thread>,
        reply: Option<Reply>,
        deadline: Instant,
    ) -> Arc<Mutex<bool>> {
        self.unstopped(pid, &spared).for_each(ptrace::interrupt);
        let lasts = Arc::new(Mutex::new(true));
        let request = Request {
            lasts: lasts.clone(),
            deadline,
            spared,
            reply,
        };
        let paused = self.pauses.of_process.entry(pid).or_default();
        paused.requests.push(request);
        lasts
    }

    fn unstopped(&self, pid: Pid, spared: &HashSet<Thread>) -> impl Iterator<Item = Thread> {
        let paused = self.pauses.of_process.get(&pid);
        let threads = self.groups.get(&pid).into_iter().flat_map(|it| &it.running);
        threads.copied().filter(move |thread| {
            !(spared.contains(thread)
                || self.stops.holds(*thread)
                || paused.is_some_and(|it| it.parked.contains_key(thread)))
        })
    }

    /// Tells each waiting worker whose process has come to a stop, or is gone.
    pub(super) fn answer_pauses(&mut self) {
        let pids = self.pauses.of_process.keys().copied();
        for pid in pids.filter(|&pid| self.is_pausing(pid)).collect::<Vec<_>>() {
            let Some(group) = self.groups.get(&pid) else {
                self.end_pauses(pid, |_| true);
                continue;
            };
            let mut waiting =
                (self.pauses.of_process[&pid].requests.iter()).filter(|it| it.reply.is_some());
            if waiting.any(|it| self.unstopped(pid, &it.spared).next().is_some()) {
                continue;
            }
            // One whose registers cannot be read is spared, or has been killed.
            let positions = group.running.iter().filter_map(|&thread| {
                ptrace::registers(thread).map(|registers| Position {
                    thread,
                    instruction: registers.rip,
                    stack: registers.rsp,
                })
            });
            let positions: Vec<_> = positions.collect();
            let paused = self.pauses.of_process.get_mut(&pid).expect("it is paused");
            let waiting = (paused.requests.iter_mut())
                .filter_map(|request| Some((request.reply.take()?, request.lasts.clone())));
            for (reply, lasts) in waiting.collect::<Vec<_>>() {
                // A pause that nobody takes is dropped, and so ends.
                let _ = reply.send((
                    self.pauses.pause_of(pid, &lasts),
                    positions.clone(),
                    group.signalled_at.clone(),
                ));
            }
        }
    }

    pub(super) fn end_overdue_pauses(&mut self) {
        let now = Instant::now();
        if self.pauses.next_deadline().is_some_and(|it| it <= now) {
            for pid in self.pauses.of_process.keys().copied().collect::<Vec<_>>() {
                self.end_pauses(pid, |request| request.deadline <= now);
            }
        }
    }

    fn end_pauses(&mut self, pid: Pid, is_over: impl Fn(&Request) -> bool) {
        let Some(paused) = self.pauses.of_process.get_mut(&pid) else {
            return;
        };
        (paused.requests).retain_mut(|request| !(is_over(request) && request.try_to_end()));
        if !paused.requests.is_empty() {
            return;
        }
        let paused = self.pauses.of_process.remove(&pid).expect("it is paused");
        for (thread, how) in paused.parked {
            match how {
                _ if ptrace::has_moved(thread) => {}
                Parked::InGroupStop if self.is_keeping(pid) => ptrace::listen(thread),
                _ => self.resume(thread, 0),
            }
        }
    }
}
