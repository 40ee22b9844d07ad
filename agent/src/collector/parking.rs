//! A daemon cannot keep a reading of every process in memory. Where a file has all of a load's last
//! reading, the ledger keeps only a hash. The next reading takes its place as a rule; should that
//! fail, the last one is read back.

use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::Xxh3Default;

use super::account::{Account, Total};
use super::ledger::Ledger;
use crate::module::Layout;
use crate::profraw;
use crate::reading::{Counts, Frame};
use crate::store::Name;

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
}

/// That of the file's bytes.
fn hash_of(total: &Total, layout: &Layout) -> u128 {
    let mut hash = Xxh3Default::new();
    let pieces = profraw::encode(layout, &total.frame, &total.counts);
    pieces.iter().for_each(|piece| hash.update(piece));
    hash.digest128()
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

    /// Gets back the last reading of an account's parked load, if no later one has come.
    pub(super) fn recall(&mut self, name: &Name) {
        let account = &self.accounts[name];
        let mut loads = account.loads.iter();
        let Some((&key, _)) = loads.find(|(_, load)| matches!(load.parked, Some(Parked::InFile)))
        else {
            return;
        };
        let queued = match &account.written {
            Some(Written::Hashed { queued, .. }) => queued.0.upgrade().zip(queued.1.upgrade()),
            _ => None,
        };
        let total = queued
            .map(|(frame, counts)| Total { frame, counts })
            .or_else(|| self.read_total(name, &self.context.store.folder()));
        let account = &mut self.accounts[name];
        account.written.take_if(|_| total.is_none());
        account.loads[&key].parked = total.map(Parked::Recalled);
    }
}
