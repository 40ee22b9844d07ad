//! Keeping a folder within its size limit.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytesize::ByteSize;

use super::Folder;
use super::claims::Claims;
use super::retention::drop_oldest;
use super::sums::Summer;
use crate::format::Name;

/// How often a full folder is looked through when nothing is known to have changed in it.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// The longest that a run outlives its retention.
const EXPIRE_EVERY: Duration = Duration::from_secs(60);
/// A window ends early when the folder has grown by this fraction of its limit.
const PARTS_OF_LIMIT: u64 = 4;

/// What becomes of finished runs.
#[derive(Default)]
pub(crate) enum Room {
    /// They are summed when the folder is full.
    #[default]
    Summing,
    /// The oldest go when the folder is full, and each goes at this age.
    Dropping(Duration),
    /// They leave with each window, which this ends early. It must not block.
    Sealing(Box<dyn Fn() + Send>),
}

#[derive(Default)]
pub(super) struct Budget {
    room: Room,
    claims: Arc<Claims>,
    expired_at: Option<Instant>,
    /// The bytes that the folder has gained since a window was last ended early.
    growth: u64,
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
    pub(super) fn new(claims: Arc<Claims>) -> Self {
        Self {
            claims,
            ..Self::default()
        }
    }

    pub(super) fn set_room(&mut self, room: Room) {
        (self.room, self.expired_at, self.in_vain_at) = (room, None, None);
    }

    /// How often [`Self::tidy`] must be called even if nothing is written.
    pub(super) fn period(&self) -> Option<Duration> {
        match self.room {
            Room::Dropping(retention) => Some(retention.min(EXPIRE_EVERY)),
            Room::Summing | Room::Sealing(_) => None,
        }
    }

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

    /// Deals with what has gone past the limit, or past its retention.
    pub(super) fn tidy(&mut self, folder: &Folder) {
        if let Some(period) = self.period()
            && self.expired_at.is_none_or(|at| at.elapsed() >= period)
        {
            self.expired_at = Some(Instant::now());
            self.clear_finished_runs(folder, |_| true);
        }
        if let Some(limit) = self.limit {
            self.make_room(folder, |used| used <= limit);
        }
    }

    fn clear_finished_runs(&mut self, folder: &Folder, fits: impl Fn(u64) -> bool) {
        let cleared = match &self.room {
            Room::Summing => {
                (self.summer.sum(folder, &self.unsettled)).context("cannot sum finished runs")
            }
            Room::Dropping(retention) => {
                drop_oldest(folder, &self.claims, *retention, fits).context("cannot drop old runs")
            }
            Room::Sealing(_) => Ok(()),
        };
        (self.failures).extend(cleared.err().map(|cause| format!("{cause:#}")));
    }

    /// Clears finished runs away unless the size `fits`, and returns the size.
    fn make_room(&mut self, folder: &Folder, fits: impl Fn(u64) -> bool) -> u64 {
        let used = *self.used.get_or_insert_with(|| folder.size());
        if fits(used)
            || self
                .in_vain_at
                .is_some_and(|at| at.elapsed() < LOOK_AGAIN_AFTER)
        {
            return used;
        }
        // Each pass reads every manifest, so it makes room for more than one file.
        let margin = self.limit.unwrap_or(0) / 16;
        self.clear_finished_runs(folder, |used| fits(used + margin));
        let used = *self.used.insert(folder.size());
        self.in_vain_at = (!fits(used)).then(Instant::now);
        if let Room::Sealing(end_window) = &self.room
            && !fits(used)
        {
            end_window();
        }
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
            let done = match self.room {
                Room::Summing => "summed",
                Room::Dropping(_) => "dropped",
                Room::Sealing(_) => "put into windows",
            };
            let advice =
                format!("even with finished runs {done}; take files out, or raise size_limit");
            let message = format!(
                "the folder is at its size limit of {}, {advice}",
                ByteSize(limit)
            );
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        }
        self.used = Some(after(used));
        self.growth += bytes.saturating_sub(replaced);
        if let Room::Sealing(end_window) = &self.room
            && self.growth > limit / PARTS_OF_LIMIT
        {
            self.growth = 0;
            end_window();
        }
        Ok(())
    }
}
