//! Sharing the agent's memory among readings. A job claims what its readings will need before it
//! copies, and waits while other jobs or unwritten files have that.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::format::Layout;
use crate::hold::WeakHold;
use crate::process::{Stage, budget, shortage};
use crate::store::Store;
use crate::sys::pages;

/// For a reading that no hold sets a limit to.
const PATIENCE: Duration = Duration::from_secs(30);
/// Nothing announces that the writer has freed memory, or that a hold has run out.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// A smaller reading is over before it could be in anybody's way.
const LARGE: u64 = 4 << 20;
/// With this much claimed, the agent's threads have tens of milliseconds of work in hand.
const BUSY: u64 = 64 << 20;

/// Whose reading it is.
pub(super) enum Reader {
    /// A process that runs on meanwhile.
    Running,
    /// A thread that is held for a moment. It goes first.
    Held(WeakHold),
    /// A process at its end, whose memory in the agent is freed once it has been read.
    Ending(WeakHold),
}

struct Claims {
    bytes: u64,
    held_and_waiting: usize,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims {
    bytes: 0,
    held_and_waiting: 0,
});
static RELEASED: Condvar = Condvar::new();

fn claims() -> MutexGuard<'static, Claims> {
    CLAIMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A reading has the counters, the foreign counts and their difference at once.
pub(super) fn bytes_to_read(layout: &Layout) -> u64 {
    let sections = layout.sections();
    3 * (sections.counters.len + sections.bitmap.len + sections.uniform.len) + sections.records.len
}

/// Whether nobody would miss the memory of such a reading.
pub(super) fn is_little(bytes: u64) -> bool {
    bytes < LARGE && !budget::is_tight()
}

/// Whether a reading of this size that could be left out should be.
pub(super) fn is_in_the_way(bytes: u64) -> bool {
    let claimed = claims().bytes;
    bytes >= LARGE && (budget::is_tight() || claimed > 0 && claimed + bytes > BUSY)
}

/// What one job has claimed, until this is dropped.
pub(super) struct Claim {
    reader: Reader,
    bytes: Cell<u64>,
}

impl Claim {
    pub(super) fn new(reader: Reader) -> Self {
        let bytes = Cell::new(0);
        Self { reader, bytes }
    }

    pub(super) fn stage(&self) -> Stage {
        match self.reader {
            Reader::Running => Stage::Unknown,
            Reader::Held(_) => Stage::Held,
            Reader::Ending(_) => Stage::Ending,
        }
    }

    /// Only a job's first call waits, so that no two jobs wait for each other.
    pub(super) fn add(&self, bytes: u64, store: &Store) -> Result<(), Errno> {
        let (mut claims, is_granted) = match self.bytes.get() == 0 && bytes > 0 {
            true => self.wait_for(bytes, store),
            false => (claims(), true),
        };
        if !(is_granted && (bytes < LARGE || budget::can_allocate(bytes))) {
            shortage::note(Errno::ENOMEM);
            return Err(Errno::ENOMEM);
        }
        claims.bytes += bytes;
        self.bytes.set(self.bytes.get() + bytes);
        Ok(())
    }

    fn wait_for(&self, bytes: u64, store: &Store) -> (MutexGuard<'static, Claims>, bool) {
        let (began, is_held) = (Instant::now(), matches!(self.reader, Reader::Held(_)));
        let mut claims = claims();
        claims.held_and_waiting += usize::from(is_held);
        let is_granted = loop {
            if is_held || claims.held_and_waiting == 0 {
                if budget::allows(claims.bytes + bytes) {
                    break true;
                }
                // Nothing more will be freed. One reading may exceed the budget if it has it to itself.
                if claims.bytes == 0 && store.is_idle() {
                    break matches!(self.reader, Reader::Ending(_)) || budget::allows(0);
                }
            }
            let may_wait = match &self.reader {
                Reader::Running => began.elapsed() < PATIENCE,
                Reader::Held(hold) | Reader::Ending(hold) => hold.is_waiting(),
            };
            if !may_wait {
                break false;
            }
            let woken = RELEASED.wait_timeout(claims, LOOK_EVERY);
            claims = woken.unwrap_or_else(PoisonError::into_inner).0;
        };
        claims.held_and_waiting -= usize::from(is_held);
        (claims, is_granted)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let bytes = self.bytes.get();
        if bytes >= LARGE && budget::is_tight() {
            pages::give_back_free();
        }
        if bytes > 0 {
            claims().bytes -= bytes;
            RELEASED.notify_all();
        }
    }
}
