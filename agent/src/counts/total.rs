//! Sums and differences of counts that came from different loads.

use std::sync::Arc;

use crate::format::{Counts, Frame, Layout};

/// Counts, with the records of the load whose addresses their call targets are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Total {
    pub(crate) frame: Arc<Frame>,
    pub(crate) counts: Arc<Counts>,
}

impl Total {
    pub(crate) fn new(frame: Frame, counts: Counts) -> Self {
        Self {
            frame: frame.into(),
            counts: counts.into(),
        }
    }

    fn counts_in(&self, frame: &Arc<Frame>, layout: &Layout) -> Arc<Counts> {
        let mut counts = self.counts.clone();
        if !Arc::ptr_eq(&self.frame, frame) {
            Arc::make_mut(&mut counts).rebase(&self.frame, frame, layout);
        }
        counts
    }

    pub(super) fn plus(mut self, other: &Self, layout: &Layout) -> Self {
        let other = other.counts_in(&self.frame, layout);
        Arc::make_mut(&mut self.counts).add(&other, layout);
        self
    }

    /// `None` if a counter fell.
    pub(super) fn since(&self, earlier: &Self, layout: &Layout) -> Option<Self> {
        let earlier = earlier.counts_in(&self.frame, layout);
        Some(Self {
            frame: self.frame.clone(),
            counts: self.counts.since(&earlier, layout)?.into(),
        })
    }
}
