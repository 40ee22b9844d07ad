//! Ending a deadlock between a held thread and the probes that it waits for.
//!
//! Perf events are opened and closed under locks of the whole machine, and with those taken the
//! kernel waits for threads that are in probes. If such a thread waits for more probes, neither can
//! go on. So while an opening does not return, held threads are moved into a ptrace stop.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::wait::InProbe;
use crate::hold::tracer::stop_one_thread;
use crate::hold::waiting::Waiting;
use crate::hold::{Hold, Tracer};
use crate::process::Process;

/// Longer than it takes to open a process's probes when nothing is in the way.
const LOOK_EVERY: Duration = Duration::from_millis(25);

static OPENINGS: AtomicUsize = AtomicUsize::new(0);

/// A thread of the agent is opening perf events until this is dropped.
pub(super) struct Opening(());

impl Opening {
    pub(super) fn begin() -> Self {
        OPENINGS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        OPENINGS.fetch_sub(1, Ordering::Relaxed);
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
            if stall.wait.strong_count() == 0 {
                continue;
            }
            if OPENINGS.load(Ordering::Relaxed) > 0 {
                return stall;
            }
            self.watched.push_back((Instant::now() + LOOK_EVERY, stall));
        }
    }
}

impl Stall {
    /// A thread that a debugger traces stays where it is.
    pub(crate) fn resolve(self, tracer: &mut Tracer) -> Option<()> {
        let wait = self.wait.upgrade().filter(|wait| wait.is_waiting())?;
        let pid = self.process.pid();
        let successor = match tracer.is_keeping(pid) {
            true => tracer.hold_all(pid, self.deadline),
            false => stop_one_thread(wait.thread_in(&self.process)?, self.deadline)?,
        };
        debug!("a thread of pid {pid} waits in a ptrace stop while probes are opened");
        wait.hand_over(successor);
        Some(())
    }
}
