//! The stops that holds stand for, and when each is over.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::pauses::Stillness;
use super::standstill::Gathering;
use crate::hold::Hold;
use crate::hold::waiting::Waiting;
use crate::process::{Standstill, Thread};

/// The process is dead by then, so this delays only those who wait for its end.
const LONGEST_AT_END: Duration = Duration::from_secs(30);

pub(super) struct Stop {
    pub(super) thread: Thread,
    /// What the thread was about to be delivered, or 0.
    pub(super) signal: i32,
    deadline: Instant,
    is_held: AtomicBool,
}

pub(super) struct Stops {
    timeout: Duration,
    held: HashMap<Thread, Arc<Stop>>,
    /// For each of the two timeouts. Oldest first, and so in order of deadline. Released ones drop out
    /// at the front.
    deadlines: [VecDeque<Arc<Stop>>; 2],
    release: UnboundedSender<Arc<Stop>>,
    released: UnboundedReceiver<Arc<Stop>>,
}

impl Stops {
    pub(super) fn new(timeout: Duration) -> Self {
        let (release, released) = unbounded_channel();
        Self {
            timeout,
            held: HashMap::new(),
            deadlines: Default::default(),
            release,
            released,
        }
    }

    pub(super) fn hold(&mut self, thread: Thread, signal: i32) -> Hold {
        self.hold_still(thread, signal, None)
    }

    /// The process's pause lasts as long as the hold.
    pub(super) fn hold_still(
        &mut self,
        thread: Thread,
        signal: i32,
        stillness: Option<Stillness>,
    ) -> Hold {
        Hold::new(self.stop(thread, signal, false).with(None, stillness))
    }

    /// At the first stop of a process.
    pub(super) fn hold_birth(
        &mut self,
        thread: Thread,
        threads: Gathering,
        stillness: Option<Stillness>,
    ) -> Hold {
        Hold::new(
            self.stop(thread, 0, false)
                .with(Some(threads.into()), stillness),
        )
    }

    /// At the end of a process, which can wait for its turn.
    pub(super) fn hold_end(&mut self, thread: Thread, threads: Arc<Gathering>) -> Hold {
        Hold::new(self.stop(thread, 0, true).with(Some(threads), None))
    }

    fn stop(&mut self, thread: Thread, signal: i32, is_at_end: bool) -> Stopped {
        let timeout = match is_at_end {
            true => self.timeout.max(LONGEST_AT_END),
            false => self.timeout,
        };
        let stop = Arc::new(Stop {
            thread,
            signal,
            deadline: Instant::now() + timeout,
            is_held: AtomicBool::new(true),
        });
        self.held.insert(thread, stop.clone());
        self.deadlines[usize::from(is_at_end)].push_back(stop.clone());
        Stopped {
            stop,
            threads: None,
            stillness: None,
            release: self.release.clone(),
        }
    }

    /// The thread has moved. Only SIGKILL moves a held one.
    pub(super) fn forget(&mut self, thread: Thread) {
        if let Some(stop) = self.held.remove(&thread) {
            stop.is_held.store(false, Ordering::SeqCst);
        }
    }

    pub(super) fn holds(&self, thread: Thread) -> bool {
        self.held.contains_key(&thread)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let oldest = self.deadlines.iter().filter_map(VecDeque::front);
        oldest.map(|stop| stop.deadline).min()
    }

    /// A stop whose time is up.
    pub(super) fn take_overdue(&mut self) -> Option<Arc<Stop>> {
        let is_over = |stop: &mut Arc<Stop>| {
            !stop.is_held.load(Ordering::SeqCst) || stop.deadline <= Instant::now()
        };
        loop {
            let stop = (self.deadlines.iter_mut()).find_map(|it| it.pop_front_if(is_over))?;
            if self.end(&stop) {
                return Some(stop);
            }
        }
    }

    /// The next stop whose hold is released.
    pub(super) async fn take_released(&mut self) -> Arc<Stop> {
        loop {
            let stop = self.released.recv().await.expect("this keeps a sender");
            if self.end(&stop) {
                return stop;
            }
        }
    }

    fn end(&mut self, stop: &Stop) -> bool {
        stop.is_held.swap(false, Ordering::SeqCst) && self.held.remove(&stop.thread).is_some()
    }
}

struct Stopped {
    stop: Arc<Stop>,
    threads: Option<Arc<Gathering>>,
    stillness: Option<Stillness>,
    release: UnboundedSender<Arc<Stop>>,
}

impl Stopped {
    fn with(mut self, threads: Option<Arc<Gathering>>, stillness: Option<Stillness>) -> Self {
        (self.threads, self.stillness) = (threads, stillness);
        self
    }
}

/// The pause that came with a hold of a process's only thread.
pub(in crate::hold) fn with_stillness<T>(
    hold: Option<&Hold>,
    act: impl FnOnce(&Stillness) -> T,
) -> Option<T> {
    hold?.downcast::<Stopped>()?.stillness.as_ref().map(act)
}

/// The held thread, if the process has no other.
pub(in crate::hold) fn only_thread(hold: Option<&Hold>) -> Option<Thread> {
    let thread = with_stillness(hold, |it| it.positions[0].thread)?;
    hold?.is_waiting().then_some(thread)
}

impl Waiting for Stopped {
    fn is_waiting(&self) -> bool {
        self.stop.is_held.load(Ordering::SeqCst)
    }

    fn thread(&self) -> Option<Thread> {
        Some(self.stop.thread)
    }

    fn standstill(&self) -> Option<Standstill> {
        self.threads.as_deref().map(Gathering::wait)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.stillness = None;
        // Without a tracer the agent is about to end, which sets every thread free.
        let _ = self.release.send(self.stop.clone());
    }
}
