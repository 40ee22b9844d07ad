//! All that a process has run in one module, over all its loads: the content of one file.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::load::{Load, LoadKey};
use super::parking::{Parked, Written};
use crate::module::Layout;
use crate::reading::{Counts, Frame};
use crate::store::{HOST, ModuleEntry, Name, ProfileEntry, Reason};

/// Counts, with the records of the load whose addresses their call targets are.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Total {
    pub(super) frame: Arc<Frame>,
    pub(super) counts: Arc<Counts>,
}

impl Total {
    fn counts_in(&self, frame: &Arc<Frame>, layout: &Layout) -> Arc<Counts> {
        let mut counts = self.counts.clone();
        if !Arc::ptr_eq(&self.frame, frame) {
            Arc::make_mut(&mut counts).rebase(&self.frame, frame, layout);
        }
        counts
    }

    fn plus(mut self, other: &Self, layout: &Layout) -> Self {
        let other = other.counts_in(&self.frame, layout);
        Arc::make_mut(&mut self.counts).add(&other, layout);
        self
    }

    pub(super) fn since(&self, earlier: &Self, layout: &Layout) -> Option<Self> {
        let counts = self
            .counts
            .since(&earlier.counts_in(&self.frame, layout), layout)?;
        Some(Self {
            frame: self.frame.clone(),
            counts: Arc::new(counts),
        })
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.counts == other.counts && self.frame == other.frame
    }
}

pub(super) struct Account {
    pub(super) layout: Arc<Layout>,
    /// What the manifest will say of the next file.
    pub(super) entry: ProfileEntry,
    pub(super) loads: IndexMap<LoadKey, Load>,
    /// What the loads that are gone have run.
    pub(super) banked: Option<Total>,
    /// One of those is not in `banked` yet, but only in the file.
    pub(super) is_banked_in_file: bool,
    /// What `--since` takes off.
    pub(super) earlier: Option<Total>,
    /// The file's content, if there is a file.
    pub(super) written: Option<Written>,
    /// Why there can be no file.
    pub(super) refusal: Option<String>,
    /// The refusal is for this snapshot alone.
    pub(super) is_refused_for_now: bool,
    /// Its counters are a file that several processes map, so that each reading has everything.
    pub(super) is_shared: bool,
    /// It came with a fork, and is not worth a file unless this process runs it.
    pub(super) is_inherited: bool,
    pub(super) last_read: Option<Instant>,
}

impl Account {
    pub(super) fn new(name: &Name, module: ModuleEntry, layout: Arc<Layout>) -> Self {
        let entry = ProfileEntry {
            file: name.to_string(),
            module,
            raw_version: layout.version.raw_version(),
            version_word: format!("{:#018x}", layout.version.word()),
            mode: layout
                .version
                .mode_names()
                .into_iter()
                .map(Into::into)
                .collect(),
            functions: layout.functions(),
            counters: layout.counters(),
            read_at: String::new(),
            reason: Reason::Snapshot,
            reasons: Vec::new(),
            may_lag: false,
            inherited_counts: false,
            incomplete: None,
            since: None,
            runs: None,
        };
        Self {
            layout,
            entry,
            loads: IndexMap::new(),
            banked: None,
            is_banked_in_file: false,
            earlier: None,
            written: None,
            refusal: None,
            is_refused_for_now: false,
            is_shared: false,
            is_inherited: false,
            last_read: None,
        }
    }

    pub(super) fn is_on_device(&self) -> bool {
        self.entry.module.target != HOST
    }

    /// Keeps the last reading of a load that is gone.
    pub(super) fn bank(&mut self, load: &Load) {
        self.is_banked_in_file |= load.is_in_file();
        if let Some(total) = total_of(load) {
            self.bank_total(total);
        }
    }

    pub(super) fn bank_total(&mut self, total: Total) {
        self.banked = self.sum(self.banked.clone().into_iter().chain([total]));
    }

    pub(super) fn total(&self) -> Option<Total> {
        self.sum(
            self.banked
                .clone()
                .into_iter()
                .chain(self.loads.values().filter_map(total_of)),
        )
    }

    fn sum(&self, parts: impl Iterator<Item = Total>) -> Option<Total> {
        parts.reduce(|sum, part| {
            if self.is_shared {
                part
            } else {
                sum.plus(&part, &self.layout)
            }
        })
    }

    pub(super) fn note_reason(&mut self, reason: Reason) {
        self.entry.reason = reason;
        if !self.entry.reasons.contains(&reason) {
            self.entry.reasons.push(reason);
        }
    }
}

fn total_of(load: &Load) -> Option<Total> {
    if let Some(Parked::Recalled(total)) = &load.parked {
        return Some(total.clone());
    }
    Some(Total {
        frame: load.frame.clone()?,
        counts: load.tally.own.clone()?,
    })
}
