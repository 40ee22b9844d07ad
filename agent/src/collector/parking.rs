//! A daemon cannot keep a reading of every process in memory. Where a file has all of a load's last
//! reading, the ledger keeps only a hash. The next reading takes its place as a rule; should that
//! fail, the last one is read back.

use std::sync::{Arc, Weak};

use tracing::warn;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::Context;
use super::account::{Account, Total};
use super::ledger::Ledger;
use crate::module::Layout;
use crate::profraw;
use crate::reading::{Counts, Frame};
use crate::store::{Folder, Name};

const UNREADABLE: &str = "its file could not be read back, so later counts were not added to it";
const REMOVED: &str = "its file was removed, and had the only copy of an earlier reading";

/// What the store was last given for a file.
pub(super) enum Written {
    Kept(Total),
    Hashed {
        hash: u128,
        /// The store has these until it has written them.
        queued: (Weak<Frame>, Weak<Counts>),
    },
}

/// What stands in for a load's last reading.
pub(super) enum Parked {
    InFile,
    Recalled(Total),
}

impl Written {
    pub(super) fn is_same_as(&self, total: &Total, layout: &Layout) -> bool {
        match self {
            Self::Kept(kept) => kept.is_same_as(total),
            Self::Hashed { hash, .. } => *hash == hash_of(total, layout),
        }
    }

    /// `None` if the file cannot be read, or has anything else.
    fn fetch(&self, name: &Name, folder: &Folder) -> Option<Total> {
        let (hash, (frame, counts)) = match self {
            Self::Kept(total) => return Some(total.clone()),
            Self::Hashed { hash, queued } => (hash, queued),
        };
        let (frame, counts) = frame.upgrade().zip(counts.upgrade()).or_else(|| {
            let file = folder.read(name).ok()?.filter(|it| xxh3_128(it) == *hash)?;
            let (_, frame, counts) = profraw::decode_file(&file)?;
            Some((frame.into(), counts.into()))
        })?;
        Some(Total { frame, counts })
    }
}

/// That of the file's bytes.
fn hash_of(total: &Total, layout: &Layout) -> u128 {
    let mut hash = Xxh3Default::new();
    let pieces = profraw::encode(layout, &total.frame, &total.counts);
    pieces.iter().for_each(|piece| hash.update(piece));
    hash.digest128()
}

impl Context {
    /// Only the tracer is sure to bring a later reading.
    pub(super) fn parks_readings(&self, is_traced: bool) -> bool {
        is_traced && self.policy.get().is_some()
    }
}

impl Account {
    fn park(&mut self) {
        if let Some(Written::Kept(total)) = &self.written {
            self.written = Some(Written::Hashed {
                hash: hash_of(total, &self.layout),
                queued: (Arc::downgrade(&total.frame), Arc::downgrade(&total.counts)),
            });
        }
        // A GPU's records are the proof that its counters are whole.
        let keeps_frame = self.is_on_device();
        let load = &mut self.loads[0];
        (load.parked, load.tally.own) = (Some(Parked::InFile), None);
        let common = self.layout.unrelocated_records();
        let is_common = |frame: &Frame| common.is_some_and(|it| Arc::ptr_eq(it, &frame.records));
        load.frame.take_if(|it| !keeps_frame && !is_common(it));
    }
}

impl Ledger {
    /// For an account whose file is up to date.
    pub(super) fn park_if_possible(&mut self, name: &Name) {
        let account = &mut self.accounts[name];
        let goes_on = |key| !self.finals.contains(key);
        let is_all =
            account.loads.len() == 1 && account.banked.is_none() && account.earlier.is_none();
        if self.may_park && is_all && !account.is_shared && account.loads.keys().all(goes_on) {
            account.park();
        }
    }

    /// Gets back what only an account's file has. If that fails the file must stay as it is: this
    /// returns false, and the manifest says so.
    pub(super) fn recall(&mut self, name: &Name) -> bool {
        let account = &self.accounts[name];
        let mut loads = account.loads.iter();
        let parked = loads.find_map(|(&key, load)| load.is_in_file().then_some(key));
        if parked.is_none() && !account.is_banked_in_file {
            return true;
        }
        let folder = self.context.store.folder();
        let recalled = (account.written.as_ref()).and_then(|it| it.fetch(name, &folder));
        let account = &mut self.accounts[name];
        match (recalled, parked) {
            (Some(total), Some(key)) => account.loads[&key].parked = Some(Parked::Recalled(total)),
            (Some(total), None) => account.bank_total(total),
            (None, None) if folder.lacks(name) => {
                (account.written, account.entry.incomplete) = (None, Some(REMOVED.into()));
                warn!(
                    "{}: {REMOVED}",
                    self.which(&self.accounts[name].entry.module)
                );
            }
            (None, _) => {
                if let Some(listed) = self.listed.get_mut(name) {
                    let cause = account.entry.incomplete.as_deref().unwrap_or(UNREADABLE);
                    Arc::make_mut(listed).incomplete = Some(cause.into());
                    self.manifest_is_stale = true;
                }
                return false;
            }
        }
        self.accounts[name].is_banked_in_file = false;
        true
    }
}
