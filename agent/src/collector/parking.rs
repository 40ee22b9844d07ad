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

/// What stands in for a load's last reading.
pub(super) enum Parked {
    /// The store has these until it has written them.
    InFile(Weak<Frame>, Weak<Counts>),
    Recalled(Total),
}

pub(super) fn hash_of(total: &Total, layout: &Layout) -> u128 {
    let mut hash = Xxh3Default::new();
    let parts = profraw::encode_counts(layout, &total.frame, &total.counts);
    (parts.iter().flat_map(|(_, pieces)| pieces)).for_each(|piece| hash.update(piece));
    hash.digest128()
}

impl Account {
    /// To be called once the store has been given what is `written`.
    pub(super) fn park(&mut self, hash: Option<u128>) {
        let is_on_device = self.is_on_device();
        let is_all = self.loads.len() == 1 && self.banked.is_none() && self.earlier.is_none();
        let Some(total) = self.written.take_if(|_| is_all && !self.is_shared) else {
            return;
        };
        self.written_hash = hash.or_else(|| Some(hash_of(&total, &self.layout)));
        let load = &mut self.loads[0];
        load.parked = Some(Parked::InFile(
            Arc::downgrade(&total.frame),
            Arc::downgrade(&total.counts),
        ));
        load.tally.own = None;
        let shared = self.layout.unrelocated_records();
        let is_shared = |frame: &Frame| shared.is_some_and(|it| Arc::ptr_eq(it, &frame.records));
        load.frame.take_if(|it| !is_on_device && !is_shared(it));
    }
}

impl Ledger {
    /// Gets back the last reading of an account's parked load, if no later one has come.
    pub(super) fn recall(&mut self, name: &Name) {
        let mut loads = self.accounts[name].loads.iter_mut();
        let Some((key, queued)) = loads.find_map(|(&key, load)| match &load.parked {
            Some(Parked::InFile(frame, counts)) => {
                Some((key, frame.upgrade().zip(counts.upgrade())))
            }
            _ => None,
        }) else {
            return;
        };
        let total = queued
            .map(|(frame, counts)| Total { frame, counts })
            .or_else(|| self.read_total(name, &self.context.store.folder()));
        self.accounts[name].loads[&key].parked = total.map(Parked::Recalled);
    }
}
