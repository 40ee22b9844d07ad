//! Stopping one thread of a process that is otherwise not traced.
//!
//! Its tracer is a thread of the agent that does nothing else, since a tracer's end lets a thread go
//! whether or not that has come to its stop yet.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::time::Instant;

use super::ptrace;
use crate::hold::Hold;
use crate::hold::waiting::Waiting;
use crate::process::Thread;

struct Stopped {
    thread: Thread,
    is_held: Arc<AtomicBool>,
    /// Dropping the sender ends the tracer.
    tracer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// A thread that is in the kernel now runs no further than one instruction that a uprobe steps.
/// `None` if it cannot be traced.
pub(in crate::hold) fn stop_one_thread(thread: Thread, deadline: Instant) -> Option<Hold> {
    let (has_begun, begun) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let is_held = Arc::new(AtomicBool::new(true));
    let shared = is_held.clone();
    let trace = move || {
        if ptrace::seize_without_events(thread).is_ok() {
            ptrace::interrupt(thread);
            let _ = has_begun.send(());
            let _ = released.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            shared.store(false, Ordering::SeqCst);
            ptrace::detach(thread, 0);
        }
    };
    let tracer = Some((release, thread::Builder::new().spawn(trace).ok()?));
    begun.recv().ok()?;
    Some(Hold::new(Stopped {
        thread,
        is_held,
        tracer,
    }))
}

impl Waiting for Stopped {
    fn is_waiting(&self) -> bool {
        self.is_held.load(Ordering::SeqCst)
    }

    fn thread(&self) -> Option<Thread> {
        Some(self.thread)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // The agent's main tracer may want the thread next.
        if let Some((release, tracer)) = self.tracer.take() {
            drop(release);
            let _ = tracer.join();
        }
    }
}
