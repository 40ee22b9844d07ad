//! Keeping a folder within its size limit.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::Folder;
use super::sums::Summer;
use crate::format::Name;

/// How often a full folder is looked through when nothing is known to have changed in it.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Budget {
    limit: Option<u64>,
    /// Never below the truth, as far as this agent's own files go. `None` until it is measured.
    used: Option<u64>,
    /// When summing last left too little room, if no run has been finished since.
    in_vain_at: Option<Instant>,
    /// Manifests of which a newer one is about to be written.
    unsettled: HashSet<Name>,
    summer: Summer,
    failures: Vec<String>,
}

impl Budget {
    pub(super) fn set_limit(&mut self, limit: Option<u64>) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            (self.used, self.in_vain_at) = (None, None);
        }
    }

    pub(super) fn keep_out_of_sums(&mut self, manifests: impl Iterator<Item = Name>) {
        self.unsettled = manifests.collect();
    }

    pub(super) fn note_written(&mut self, name: &Name) {
        if self.unsettled.remove(name) {
            self.in_vain_at = None;
        }
    }

    pub(super) fn take_failures(&mut self) -> Vec<String> {
        std::mem::take(&mut self.failures)
    }

    /// Sums what has gone past the limit.
    pub(super) fn tidy(&mut self, folder: &Folder) {
        if let Some(limit) = self.limit {
            self.make_room(folder, |used| used <= limit);
        }
    }

    /// Sums finished runs unless the size `fits`, and returns the size.
    fn make_room(&mut self, folder: &Folder, fits: impl Fn(u64) -> bool) -> u64 {
        let used = *self.used.get_or_insert_with(|| folder.size());
        if fits(used)
            || self
                .in_vain_at
                .is_some_and(|at| at.elapsed() < LOOK_AGAIN_AFTER)
        {
            return used;
        }
        if let Err(cause) = self.summer.sum(folder, &self.unsettled) {
            self.failures
                .push(format!("cannot sum finished runs: {cause:#}"));
        }
        let used = *self.used.insert(folder.size());
        self.in_vain_at = (!fits(used)).then(Instant::now);
        used
    }

    /// Makes room for a file of this size, or fails. A vital one is let through all the same.
    pub(super) fn spend(
        &mut self,
        folder: &Folder,
        name: &Name,
        bytes: u64,
        is_vital: bool,
    ) -> io::Result<()> {
        let Some(limit) = self.limit else {
            return Ok(());
        };
        let replaced = folder.size_of(name);
        let after = |used: u64| used.saturating_sub(replaced) + bytes;
        let used = self.make_room(folder, |used| after(used) <= limit);
        // A run must be on disk before it can be summed, so one may go past the limit.
        let is_passing = used <= limit && self.summer.would_absorb(name);
        if after(used) > limit.max(used) && !is_vital && !is_passing {
            let advice = "even with finished runs summed; take files out, or raise size_limit";
            let message = format!(
                "the folder is at its size limit of {}, {advice}",
                ByteSize(limit)
            );
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        }
        self.used = Some(after(used));
        Ok(())
    }
}
