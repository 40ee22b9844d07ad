//! Where threads have taken signals.

use std::collections::HashSet;

use crate::process::Address;

/// A handler returns to such a place, however much later.
#[derive(Clone, Default)]
pub(in crate::hold) struct SignalPlaces(HashSet<Address>);

impl SignalPlaces {
    const MOST: usize = 256;

    pub(super) fn note(&mut self, address: Address) {
        if self.0.len() < Self::MOST {
            self.0.insert(address);
        }
    }

    pub(in crate::hold) fn may_have(&self, is_it: impl Fn(Address) -> bool) -> bool {
        self.0.len() == Self::MOST || self.0.iter().copied().any(is_it)
    }
}
