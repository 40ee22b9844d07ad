//! Times in which a process could unload or exec unseen. What it lost then may never have been
//! known to exist, so no module's entry can tell of it.

use super::follower::Follower;
use crate::hold::SiteKind;

pub(super) const LATE: &str =
    "it went on before a hold was over; a longer --hold-timeout avoids this";

/// The first cause of each kind, in one image.
#[derive(Default)]
pub(super) struct Gaps {
    any: Option<String>,
    for_devices: Option<String>,
}

impl Gaps {
    pub(super) fn note(&mut self, cause: &str) {
        self.for_devices.get_or_insert_with(|| cause.into());
        self.any.get_or_insert_with(|| cause.into());
    }

    /// Without the linker's site, a GPU runtime that has yet to come gets none of its own.
    pub(super) fn note_lack_of(&mut self, site: SiteKind, has_gpu_runtime: bool, cause: &str) {
        use SiteKind::{DeviceLoader, HostLoader, HsaFreeze, HsaShutDown};
        match site {
            DeviceLoader | HsaFreeze | HsaShutDown => self.note(cause),
            HostLoader if !has_gpu_runtime => self.note(cause),
            _ => _ = self.any.get_or_insert_with(|| cause.into()),
        }
    }
}

impl Follower {
    pub(super) fn note_gap(&mut self, cause: &str) {
        if let Some(image) = &mut self.image {
            image.gaps.note(cause);
        }
    }

    /// For an image that is followed no more, since only then is it known what it has loaded.
    pub(super) fn report_gaps(&mut self) {
        let Some(image) = self.image.as_mut().filter(|image| image.is_of_interest()) else {
            return;
        };
        let Gaps { any, for_devices } = std::mem::take(&mut image.gaps);
        if let Some(cause) = for_devices.filter(|_| image.device_lists().next().is_some()) {
            self.ledger.device_loss.get_or_insert(cause);
            self.ledger.manifest_is_stale = true;
        }
        if let Some(cause) = any {
            let first_gap = &self.ledger.context.first_gap;
            first_gap.get_or_init(|| format!("{}: {cause}", self.ledger.who()));
        }
    }
}
