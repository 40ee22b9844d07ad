//! Times in which a process could unload or exec unseen. What it lost then may never have been
//! known to exist, so no module's entry can tell of it.

use crate::counts::Incomplete;
use crate::hold::SiteKind;
use crate::process::shortage::Shortage;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Gap {
    #[error("it went on before a hold was over; a longer --hold-timeout avoids this")]
    HoldRanOut,
    #[error("a thread may have passed a hold unseen")]
    HoldMissed,
    #[error("it ran on while profdrain was suspended")]
    Suspended,
    #[error("nothing holds it when it unloads code")]
    NoMechanism,
    #[error("it is not dumpable, so what it unloads is missed")]
    NotDumpable,
    #[error("it runs under Valgrind, so what it unloads is missed")]
    UnderValgrind,
    #[error("it has had a child that was not followed, so that child's counts may be missing; {0}")]
    MissedChild(&'static str),
    #[error(
        "a thread that was not traced has called exec past the C library, so the new program is not followed"
    )]
    UnseenExec,
    #[error("a thread that was not traced may have run on after the last reading")]
    ThreadRanOn,
    #[error("{}", Incomplete::LetGoForLeakCheck)]
    LeakCheck,
    #[error(transparent)]
    Short(Shortage),
    /// With the mechanism's words for why a site could not be armed.
    #[error("{0}")]
    Unarmed(String),
}

/// What may be wrong with the counts of an image, since the agent ran short in a job. It holds for the
/// modules that are found later too, which that job may have overlooked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    None,
    /// A merge, or the arming of its site, may have been missed.
    Merges,
    /// It was the first job, so the counts that the process came with are not known either.
    Everything,
}

/// The first gap of each kind, in one image.
#[derive(Default)]
pub(super) struct Gaps {
    first: Option<Gap>,
    first_for_devices: Option<Gap>,
}

impl Gaps {
    pub(super) fn note(&mut self, gap: Gap) {
        self.first_for_devices.get_or_insert_with(|| gap.clone());
        self.first.get_or_insert(gap);
    }

    /// Without the linker's site, a GPU runtime that has yet to come gets none of its own.
    pub(super) fn note_lack_of(&mut self, site: SiteKind, has_gpu_runtime: bool, cause: &str) {
        use SiteKind::{DeviceLoader, HostLoader, HsaFreeze, HsaShutDown};
        let gap = Gap::Unarmed(cause.into());
        match site {
            DeviceLoader | HsaFreeze | HsaShutDown => self.note(gap),
            HostLoader if !has_gpu_runtime => self.note(gap),
            _ => _ = self.first.get_or_insert(gap),
        }
    }

    pub(super) fn take_first(&mut self) -> Option<Gap> {
        self.first.take()
    }

    /// The first in which a code object could have been unloaded.
    pub(super) fn take_first_for_devices(&mut self) -> Option<Gap> {
        self.first_for_devices.take()
    }
}
