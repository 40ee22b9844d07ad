//! User-mode queues. Each has a thread that runs its packets in order.

mod aql;
mod dispatch;
mod sdma;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::driver::Driver;
use crate::fault::{Fault, Result, fail};
use crate::memory::Memory;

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
    pub fn start(driver: &'static Driver, engine: Engine, ring: Ring) -> nix::Result<Self> {
        let destroyed = Arc::new(AtomicBool::new(false));
        let mut processor = Processor {
            driver,
            ring,
            memory: Memory::new(&driver.memory),
            destroyed: destroyed.clone(),
        };
        let run = move || match engine {
            Engine::Compute => aql::run(&mut processor),
            Engine::Copy => sdma::run(&mut processor),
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
    memory: Memory,
    destroyed: Arc<AtomicBool>,
}

impl Processor {
    fn check_alive(&self) -> Result {
        if self.destroyed.load(Relaxed) {
            Err(Fault::QueueDestroyed)
        } else {
            Ok(())
        }
    }

    /// A store to memory wakes nobody, so this polls, ever more rarely as the wait goes on.
    fn wait_until(&mut self, mut ready: impl FnMut(&mut Memory) -> Result<bool>) -> Result {
        let start = Instant::now();
        loop {
            self.check_alive()?;
            if ready(&mut self.memory)? {
                return Ok(());
            }
            thread::park_timeout((start.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }

    fn interrupt(&self, event: u32) {
        // A waiter that saw the signal's new value may already have destroyed the event.
        let _ = self.driver.events.set(event);
    }
}
