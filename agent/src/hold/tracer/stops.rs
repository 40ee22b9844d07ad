//! The stops that holds stand for, and when each is over.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::hold::Hold;
use crate::hold::waiting::Waiting;
use crate::process::Thread;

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
    /// Oldest first, and so in order of deadline. Released ones drop out at the front.
    deadlines: VecDeque<Arc<Stop>>,
    release: UnboundedSender<Arc<Stop>>,
    released: UnboundedReceiver<Arc<Stop>>,
}

impl Stops {
    pub(super) fn new(timeout: Duration) -> Self {
        let (release, released) = unbounded_channel();
        Self {
            timeout,
            held: HashMap::new(),
            deadlines: VecDeque::new(),
            release,
            released,
        }
    }

    pub(super) fn hold(&mut self, thread: Thread, signal: i32) -> Hold {
        let stop = Arc::new(Stop {
            thread,
            signal,
            deadline: Instant::now() + self.timeout,
            is_held: AtomicBool::new(true),
        });
        self.held.insert(thread, stop.clone());
        self.deadlines.push_back(stop.clone());
        Hold::new(Stopped {
            stop,
            release: self.release.clone(),
        })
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
        self.deadlines.front().map(|stop| stop.deadline)
    }

    /// A stop whose time is up.
    pub(super) fn take_overdue(&mut self) -> Option<Arc<Stop>> {
        let is_over = |stop: &mut Arc<Stop>| {
            !stop.is_held.load(Ordering::SeqCst) || stop.deadline <= Instant::now()
        };
        loop {
            let stop = self.deadlines.pop_front_if(is_over)?;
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
    release: UnboundedSender<Arc<Stop>>,
}

impl Waiting for Stopped {
    fn is_waiting(&self) -> bool {
        self.stop.is_held.load(Ordering::SeqCst)
    }

    fn thread(&self) -> Option<Thread> {
        Some(self.stop.thread)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // Without a tracer the agent is about to end, which sets every thread free.
        let _ = self.release.send(self.stop.clone());
    }
}
