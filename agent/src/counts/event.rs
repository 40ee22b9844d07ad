//! What can happen to a load of a module, once the ledger has it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::cause::{Incomplete, Refusal};
use crate::format::{Counts, Flight, Frame, Reason};

/// Names a load in a way that another agent would too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LoadKey {
    /// Changes with each exec.
    pub(crate) image: u64,
    pub(crate) bias: u64,
    /// Its file's device and inode. `None` for a code object.
    pub(crate) file: Option<(u64, u64)>,
}

impl LoadKey {
    pub(crate) fn is_on_device(self) -> bool {
        self.file.is_none()
    }
}

/// The bytes of one reading, before anything is worked out from them.
pub(crate) struct Reading {
    pub(crate) counters: Counts,
    pub(crate) frame: Arc<Frame>,
    pub(crate) began: Instant,
    pub(crate) time: SystemTime,
    /// The GPU's cache was written back for it, and the queues were suspended meanwhile.
    pub(crate) is_flushed: bool,
}

/// How a reading was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taken {
    /// The process ran meanwhile.
    Running,
    /// At a hold that announced the load's end. If it is gone afterwards, nothing is lost.
    Held,
    /// The same, but the load may stay, and its profile changes only if it goes.
    HeldInCase,
}

pub(crate) enum Event {
    /// Its counters are a file that several processes map, so that each reading has all their
    /// executions. The file held `before` when the first of them came.
    Shared { before: Option<Arc<Counts>> },
    /// The process was forked with these counters, if they could be read.
    Forked(Option<Counts>),
    /// It had these counters at the start of a window.
    WindowOpened {
        counters: Arc<Counts>,
        is_flushed: bool,
    },
    /// These calls were under way when the process was forked, or at the start of a window.
    BornIn(Flight),
    /// These were at the reading that has just been taken at a hold.
    StoppedIn(Flight),
    Read {
        reading: Result<Reading, Incomplete>,
        moment: Reason,
        taken: Taken,
    },
    /// Its runtime is about to add `pool` to the counters.
    Merging { before: Reading, pool: Counts },
    /// It was first seen at this time, and may have merged a pool just before.
    MayHaveMerged(Instant),
    /// It is at a merge, and so had not merged before.
    HadNotMerged,
    /// From now on each reset comes as an event.
    ResetsAreSeen,
    /// What it has run until a reset stays in its profile. [`Self::Resetting`] follows.
    KeptBeforeReset(Result<Reading, Incomplete>),
    /// The program is about to clear the counters.
    Resetting(Instant),
    /// A hold that its counts depend on was missed, or they cannot be right for another reason.
    Refused(Refusal),
    /// Some of its executions will never be read.
    Lost(Incomplete),
    /// What it has counted stays.
    Unloaded { reason: Reason, at: Instant },
    /// It leaves the ledger with all that it has counted.
    Withdrawn,
}
