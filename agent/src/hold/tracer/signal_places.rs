//! Where threads have taken signals.

use std::collections::HashSet;

use crate::process::Address;

/// A handler returns to such a place, however much later.
#[derive(Clone, Default)]
pub(in crate::hold) struct SignalPlaces {
    places: HashSet<Address>,
    /// The tracer has seen each signal since the exec.
    is_complete: bool,
}

impl SignalPlaces {
    const MOST: usize = 256;

    pub(super) fn after_exec() -> Self {
        Self {
            is_complete: true,
            ..Self::default()
        }
    }

    /// A thread has been out of the tracer's sight.
    pub(super) fn note_gap(&mut self) {
        self.is_complete = false;
    }

    /// If so, no stack has a signal's frame.
    pub(in crate::hold) fn are_known_to_be_none(&self) -> bool {
        self.is_complete && self.places.is_empty()
    }

    pub(super) fn note(&mut self, address: Address) {
        if self.places.len() < Self::MOST {
            self.places.insert(address);
        }
    }

    pub(in crate::hold) fn may_have(&self, is_it: impl Fn(Address) -> bool) -> bool {
        self.places.len() == Self::MOST || self.places.iter().copied().any(is_it)
    }
}
