//! User-mode queues. Each has a thread that runs its packets in order.

mod aql;
mod dispatch;
mod sdma;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::driver::Driver;
use crate::fault::{Fault, Result, fail};
use crate::memory::Memory;
use crate::shared::{NAP, QueueState};

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(20);

pub enum Engine {
    Compute,
    Copy,
}

pub struct Ring {
    pub base: u64,
    pub size: u64,
    pub read_pointer: u64,
    pub write_pointer: u64,
}

pub struct Queue {
    thread: JoinHandle<()>,
    destroyed: Arc<AtomicBool>,
}

impl Queue {
    pub fn start(
        driver: &'static Driver,
        engine: Engine,
        ring: Ring,
        state: &'static QueueState,
    ) -> nix::Result<Self> {
        let destroyed = Arc::new(AtomicBool::new(false));
        let mut processor = Processor {
            driver,
            ring,
            state,
            memory: Memory::new(&driver.memory),
            destroyed: destroyed.clone(),
        };
        let run = move || {
            state.thread.store(nix::unistd::gettid().as_raw(), SeqCst);
            match engine {
                Engine::Compute => aql::run(&mut processor),
                Engine::Copy => sdma::run(&mut processor),
            }
        };
        // The thread inherits a full mask, so that the program's signals go to its own threads.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = thread::Builder::new().name("softgpu".into()).spawn(|| {
            match catch_unwind(AssertUnwindSafe(run)) {
                Ok(Ok(()) | Err(Fault::QueueDestroyed)) => {}
                Ok(Err(fault)) => fail(fault),
                Err(_) => fail("a queue's thread panicked"),
            }
        });
        mask.thread_set_mask()?;
        Ok(Self {
            thread: thread.map_err(|_| Errno::ENOMEM)?,
            destroyed,
        })
    }

    pub fn wake(&self) {
        self.thread.thread().unpark();
    }

    /// Abandons the work in progress. Afterwards the runtime may free the ring.
    pub fn destroy(self) {
        self.destroyed.store(true, Relaxed);
        self.wake();
        let _ = self.thread.join();
    }
}

/// The state of a queue's thread.
struct Processor {
    driver: &'static Driver,
    ring: Ring,
    state: &'static QueueState,
    memory: Memory,
    destroyed: Arc<AtomicBool>,
}

impl Processor {
    /// Waits here for as long as a debugger keeps the queue suspended.
    fn checkpoint(&self) -> Result {
        loop {
            if self.destroyed.load(Relaxed) {
                return Err(Fault::QueueDestroyed);
            }
            self.state.is_busy.store(true, SeqCst);
            if !self.driver.shared.keeps_suspended(self.state) {
                return Ok(());
            }
            self.nap(NAP);
        }
    }

    /// A checkpoint must follow.
    fn nap(&self, time: Duration) {
        self.state.is_busy.store(false, SeqCst);
        thread::park_timeout(time);
    }

    /// A store to memory wakes nobody, so this polls, ever more rarely as the wait goes on.
    fn wait_until(&mut self, mut ready: impl FnMut(&mut Memory) -> Result<bool>) -> Result {
        let start = Instant::now();
        loop {
            self.checkpoint()?;
            if ready(&mut self.memory)? {
                return Ok(());
            }
            self.nap((start.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }

    fn interrupt(&self, event: u32) {
        // A waiter that saw the signal's new value may already have destroyed the event.
        let _ = self.driver.events.set(event);
    }
}
