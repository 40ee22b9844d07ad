//! Stopping every thread of a process at once, so that its code can be changed.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::group::Group;
use super::signal_places::SignalPlaces;
use super::{ptrace, standstill};
use crate::hold::waiting::Waiting;
use crate::hold::{Hold, LinkerSteps};
use crate::process::{Address, Registers, Standstill, Thread};

/// For a pause whose time is up in the middle of a write.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// Where a stopped thread is.
#[derive(Clone, Copy)]
pub(in crate::hold) struct Position {
    pub(in crate::hold) thread: Thread,
    pub(in crate::hold) instruction: Address,
    pub(in crate::hold) stack: Address,
    /// For unwinding. Only the tracer can read them.
    pub(in crate::hold) registers: Option<Registers>,
}

/// No thread of the process runs its own code until this is dropped, or its time is up.
pub(in crate::hold) struct Pause {
    pid: Pid,
    lasts: Arc<Mutex<bool>>,
    messages: UnboundedSender<Message>,
}

/// A process in a pause.
pub(in crate::hold) struct Stillness {
    pub(in crate::hold) pause: Pause,
    pub(in crate::hold) positions: Vec<Position>,
    pub(in crate::hold) signalled_at: SignalPlaces,
}

/// A worker's way to a [`Pause`], and to the tracer's part in patches.
#[derive(Clone)]
pub(crate) struct Pauser(UnboundedSender<Message>);

pub(super) type Reply = SyncSender<Stillness>;

pub(super) enum Message {
    Begin(Pid, HashSet<Thread>, Reply),
    End(Pid, Arc<Mutex<bool>>),
    PassLinkerSteps(Pid, LinkerSteps),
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

/// The threads that are to go on, since the last pause of their process is over.
pub(super) type Unparked = Vec<(Pid, Thread, Parked)>;

/// A walk over threads, which as a rule ends at the first that still runs.
pub(super) trait Threads: Iterator<Item = Thread> + Clone {}
impl<T: Iterator<Item = Thread> + Clone> Threads for T {}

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

impl Position {
    pub(super) fn of(thread: Thread, registers: &libc::user_regs_struct) -> Self {
        Self {
            thread,
            instruction: Address::new(registers.rip),
            stack: Address::new(registers.rsp),
            registers: Some(standstill::position(registers, false)),
        }
    }
}

impl Pauser {
    /// Blocks until every thread but the `spared` has stopped. `None` if one did not in time, or
    /// is not traced.
    pub(in crate::hold) fn pause(&self, pid: Pid, spared: HashSet<Thread>) -> Option<Stillness> {
        let (reply, answer) = sync_channel(1);
        self.0.send(Message::Begin(pid, spared, reply)).ok()?;
        answer.recv().ok()
    }

    /// The tracer hears of this before any later stop of a thread that is held now.
    pub(in crate::hold) fn pass_linker_steps(&self, pid: Pid, steps: LinkerSteps) {
        // Without a tracer the agent is about to end.
        let _ = self.0.send(Message::PassLinkerSteps(pid, steps));
    }

    /// Stops every thread, for a hold that tells where they are. `None` if that takes longer than
    /// `patience`; they then go on as soon as the last has stopped.
    pub(crate) fn hold_still(&self, pid: Pid, patience: Duration) -> Option<Hold> {
        let (reply, answer) = sync_channel(1);
        (self.0.send(Message::Begin(pid, HashSet::new(), reply))).ok()?;
        let Stillness {
            pause, positions, ..
        } = answer.recv_timeout(patience).ok()?;
        let threads = positions.iter().filter_map(|it| it.registers).collect();
        Some(Hold::new(Still { pause, threads }))
    }
}

struct Still {
    pause: Pause,
    threads: Vec<Registers>,
}

impl Waiting for Still {
    fn is_waiting(&self) -> bool {
        self.pause.is_waiting()
    }

    fn thread(&self) -> Option<Thread> {
        None
    }

    fn standstill(&self) -> Option<Standstill> {
        Some(Standstill {
            threads: self.threads.clone(),
            is_partial: false,
        })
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

    pub(super) fn pauser(&self) -> Pauser {
        Pauser(self.sender.clone())
    }

    /// Whether a worker waits for the threads of this process to stop.
    pub(super) fn is_awaited(&self, pid: Pid) -> bool {
        let paused = self.of_process.get(&pid);
        paused.is_some_and(|it| it.requests.iter().any(|request| request.reply.is_some()))
    }

    pub(super) fn all_awaited(&self) -> Vec<Pid> {
        let pids = self.of_process.keys().copied();
        pids.filter(|&pid| self.is_awaited(pid)).collect()
    }

    /// A pause that nobody waits for. `unheld` are the process's threads that no hold keeps stopped.
    pub(super) fn hold_all(&mut self, pid: Pid, unheld: impl Threads, deadline: Instant) -> Hold {
        let lasts = self.add(pid, unheld, HashSet::new(), None, deadline);
        Hold::new(self.pause_of(pid, &lasts))
    }

    /// A pause of a process whose only thread is about to be held.
    pub(super) fn of_only_thread(
        &mut self,
        pid: Pid,
        group: &Group,
        position: Position,
    ) -> Stillness {
        let deadline = Instant::now() + self.timeout;
        let lasts = self.add(pid, std::iter::empty(), HashSet::new(), None, deadline);
        Stillness {
            pause: self.pause_of(pid, &lasts),
            positions: vec![position],
            signalled_at: group.signalled_at().clone(),
        }
    }

    /// A pause for [`Message::Begin`].
    pub(super) fn begin(
        &mut self,
        pid: Pid,
        unheld: impl Threads,
        spared: HashSet<Thread>,
        reply: Reply,
    ) {
        self.add(
            pid,
            unheld,
            spared,
            Some(reply),
            Instant::now() + self.timeout,
        );
    }

    fn add(
        &mut self,
        pid: Pid,
        unheld: impl Threads,
        spared: HashSet<Thread>,
        reply: Option<Reply>,
        deadline: Instant,
    ) -> Arc<Mutex<bool>> {
        let paused = self.of_process.entry(pid).or_default();
        paused
            .unstopped(unheld, &spared)
            .for_each(ptrace::interrupt);
        let lasts = Arc::new(Mutex::new(true));
        paused.requests.push(Request {
            lasts: lasts.clone(),
            deadline,
            spared,
            reply,
        });
        lasts
    }

    /// Tells the workers that wait for this process, if it has come to a stop.
    pub(super) fn answer(&mut self, pid: Pid, group: &Group, unheld: impl Threads) {
        let paused = self.of_process.get_mut(&pid).expect("it is awaited");
        let mut waiting = paused.requests.iter().filter(|it| it.reply.is_some());
        if waiting.any(|it| {
            paused
                .unstopped(unheld.clone(), &it.spared)
                .next()
                .is_some()
        }) {
            return;
        }
        // One whose registers cannot be read is spared, or has been killed.
        let positions = (group.running())
            .filter_map(|thread| Some(Position::of(thread, &ptrace::registers(thread)?)));
        let positions: Vec<_> = positions.collect();
        let waiting = (paused.requests.iter_mut())
            .filter_map(|request| Some((request.reply.take()?, request.lasts.clone())));
        for (reply, lasts) in waiting.collect::<Vec<_>>() {
            // A pause that nobody takes is dropped, and so ends.
            let _ = reply.send(Stillness {
                pause: self.pause_of(pid, &lasts),
                positions: positions.clone(),
                signalled_at: group.signalled_at().clone(),
            });
        }
    }

    /// For [`Message::End`].
    pub(super) fn end_one(&mut self, pid: Pid, lasts: &Arc<Mutex<bool>>) -> Unparked {
        self.end(pid, |request| Arc::ptr_eq(&request.lasts, lasts))
    }

    pub(super) fn end_all(&mut self, pid: Pid) -> Unparked {
        self.end(pid, |_| true)
    }

    pub(super) fn end_overdue(&mut self) -> Unparked {
        let now = Instant::now();
        let pids: Vec<_> = self.of_process.keys().copied().collect();
        (pids
            .into_iter()
            .flat_map(|pid| self.end(pid, |it| it.deadline <= now)))
        .collect()
    }

    fn end(&mut self, pid: Pid, is_over: impl Fn(&Request) -> bool) -> Unparked {
        let Entry::Occupied(mut paused) = self.of_process.entry(pid) else {
            return Vec::new();
        };
        let requests = &mut paused.get_mut().requests;
        requests.retain_mut(|request| !(is_over(request) && request.try_to_end()));
        if !requests.is_empty() {
            return Vec::new();
        }
        let parked = paused.remove().parked.into_iter();
        parked.map(|(thread, how)| (pid, thread, how)).collect()
    }
}

impl Paused {
    fn unstopped(
        &self,
        unheld: impl Threads,
        spared: &HashSet<Thread>,
    ) -> impl Iterator<Item = Thread> {
        unheld.filter(|it| !spared.contains(it) && !self.parked.contains_key(it))
    }
}
