//! Keeping the closing of perf events apart from the holds at which others are opened.
//!
//! To close one, the kernel takes locks that opening one needs too, and then waits for every thread
//! that is in a sleepable program. A thread that waits for more probes would wait out its time. The
//! locks are the machine's, so all agents and keepers tell each other what they do, each by a
//! shared `flock` on a file that any kernel with such events has.

use std::fs::{File, TryLockError};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Anybody can lock these files, and must not stall an agent by that.
const MOST_TRIES: u32 = 3;
const LONGEST_CLOSE: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) enum Activity {
    /// A thread is held, or events are being opened for one that soon will be.
    Holding,
    Closing,
}

/// Others see the activity until this is dropped.
pub(super) struct Announced(#[expect(dead_code, reason = "it has the lock")] File);

impl Activity {
    fn open(self) -> Option<File> {
        let opened = File::open(match self {
            Self::Holding => "/sys/bus/event_source/devices/uprobe/type",
            Self::Closing => "/sys/bus/event_source/devices/uprobe/format/retprobe",
        });
        opened.ok()
    }

    pub(super) fn announce(self) -> Option<Announced> {
        let file = self.open()?;
        // Whoever asks whether it is under way has the file to itself for an instant.
        let is_locked = (0..MOST_TRIES).any(|_| {
            let locked = file.try_lock_shared();
            locked.inspect_err(|_| thread::yield_now()).is_ok()
        });
        is_locked.then_some(Announced(file))
    }

    pub(super) fn is_under_way(self) -> bool {
        let locked = self.open().map(|file| file.try_lock());
        matches!(locked, Some(Err(TryLockError::WouldBlock)))
    }
}

/// For opening events: no close begins while the result lives, and one that had begun is over.
pub(super) fn for_opening() -> Option<Announced> {
    /// A wait has run out, and the lock has not been seen free since.
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let (announced, started) = (Activity::Holding.announce(), Instant::now());
    while Activity::Closing.is_under_way() {
        if IS_STUCK.load(Ordering::Relaxed) || started.elapsed() > LONGEST_CLOSE {
            IS_STUCK.store(true, Ordering::Relaxed);
            return announced;
        }
        thread::sleep(LOOK_EVERY);
    }
    IS_STUCK.store(false, Ordering::Relaxed);
    announced
}
