//! Ending a deadlock between a held thread and the probes that it waits for.
//!
//! Perf events are opened and closed under locks of the whole machine, and with those taken the
//! kernel waits for threads that are in probes. If such a thread waits for more probes, neither can
//! go on. So while an opening does not return, held threads are moved into a ptrace stop.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::lock;
use super::wait::InProbe;
use crate::hold::tracer::stop_one_thread;
use crate::hold::{Hold, Tracer};
use crate::process::Process;

/// Longer than it takes to open a process's probes when nothing is in the way.
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// When each opening under way began.
static OPENINGS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());

/// A thread of the agent is opening perf events until this is dropped.
pub(super) struct Opening(Instant);

impl Opening {
    pub(super) fn begin() -> Self {
        let began = Instant::now();
        lock(&OPENINGS).push(began);
        Self(began)
    }

    fn is_any_stuck() -> bool {
        (lock(&OPENINGS).iter()).any(|began| began.elapsed() >= LOOK_EVERY)
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        let mut openings = lock(&OPENINGS);
        let index = openings.iter().position(|&began| began == self.0);
        openings.swap_remove(index.expect("it was entered when it began"));
    }
}

/// A held thread that may be in the way of an opening.
pub(crate) struct Stall {
    wait: Weak<InProbe>,
    process: Arc<Process>,
    deadline: Instant,
}

pub(crate) struct Stalls {
    hold_timeout: Duration,
    /// With when each is to be looked at, soonest first.
    watched: VecDeque<(Instant, Stall)>,
}

impl Stalls {
    pub(crate) fn new(hold_timeout: Duration) -> Self {
        Self {
            hold_timeout,
            watched: VecDeque::new(),
        }
    }

    /// For each hold that a process's worker is to release.
    pub(crate) fn watch(&mut self, hold: &Hold, process: &Arc<Process>) {
        if let Some(wait) = hold.downcast::<InProbe>().filter(|it| it.blocks_links()) {
            let stall = Stall {
                wait: Arc::downgrade(&wait),
                process: process.clone(),
                deadline: Instant::now() + self.hold_timeout,
            };
            self.watched.push_back((Instant::now() + LOOK_EVERY, stall));
        }
    }

    /// Nothing is lost if the future is dropped.
    pub(crate) async fn next(&mut self) -> Stall {
        loop {
            match self.watched.front() {
                Some(&(due, _)) => sleep_until(due).await,
                None => pending().await,
            }
            let (_, stall) = self.watched.pop_front().expect("it was just looked at");
            let Some(wait) = stall.wait.upgrade() else {
                continue;
            };
            if Opening::is_any_stuck() && wait.is_in_probe() {
                return stall;
            }
            self.watched.push_back((Instant::now() + LOOK_EVERY, stall));
        }
    }
}

impl Stall {
    /// A thread that a debugger traces stays where it is.
    pub(crate) fn resolve(self, tracer: &mut Tracer) {
        let (Some(wait), pid) = (self.wait.upgrade(), self.process.pid()) else {
            return;
        };
        let successor = match tracer.is_keeping(pid) {
            true => Some(tracer.hold_all(pid, self.deadline)),
            false => {
                (wait.thread_in(&self.process)).and_then(|it| stop_one_thread(it, self.deadline))
            }
        };
        if let Some(successor) = successor {
            debug!("a thread of pid {pid} waits in a ptrace stop while probes are opened");
            wait.hand_over(successor);
        }
    }
}
