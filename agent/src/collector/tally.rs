//! What one load of a module has itself run: its counters, less what it was given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::module::Layout;
use crate::reading::Counts;

/// How long a reset is given to take effect, since only its start is seen.
const RESET_TIME: Duration = Duration::from_millis(100);

/// Counts that are in a load's counters but that other processes ran.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Foreign {
    /// The parent's at the fork, and those of every pool that was merged in.
    counts: Option<Arc<Counts>>,
    /// Bits and covered bytes that only a pool had.
    flags: Option<Arc<Counts>>,
    /// What the counters will have reached when the merge under way is done.
    awaited: Option<Arc<Counts>>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) foreign: Foreign,
    /// The last good reading, without the foreign counts.
    pub(super) own: Option<Arc<Counts>>,
    /// Whether a reset would be reported. If not, a counter that falls is the sign of one.
    pub(super) resets_are_seen: bool,
    reset_at: Option<Instant>,
    /// No reading has been taken since a time when no agent could see a reset.
    is_restored: bool,
}

fn add_to(sum: &mut Option<Arc<Counts>>, counts: Counts, layout: &Layout) {
    match sum {
        Some(sum) => Arc::make_mut(sum).add(&counts, layout),
        None => *sum = Some(Arc::new(counts)),
    }
}

impl Tally {
    /// Goes on from what an earlier agent knew. A merge that it saw begin is long over.
    pub(super) fn restore(&mut self, foreign: Foreign) {
        self.foreign = Foreign {
            awaited: None,
            ..foreign
        };
        self.is_restored = true;
    }

    pub(super) fn has_foreign_counts(&self) -> bool {
        self.foreign.counts.is_some()
    }

    /// Whether a reading of the running process could still show what a reset is clearing.
    pub(super) fn is_resetting(&self) -> bool {
        self.reset_at
            .is_some_and(|since| since.elapsed() < RESET_TIME)
    }

    /// Whether `counters` have yet to get all of a pool that is expected.
    pub(super) fn is_merging(&self, counters: &Counts, layout: &Layout) -> bool {
        self.foreign
            .awaited
            .as_ref()
            .is_some_and(|awaited| counters.since(awaited, layout).is_none())
    }

    /// Takes a reading, unless it cannot be told from the foreign counts.
    pub(super) fn accept(&mut self, counters: Counts, layout: &Layout) -> Result<(), &'static str> {
        if self.is_merging(&counters, layout) {
            return Err("its runtime was merging a pool into the counters");
        }
        self.foreign.awaited = None;
        let mut own = match self
            .foreign
            .counts
            .as_ref()
            .map(|foreign| counters.since(foreign, layout))
        {
            None => counters,
            Some(Some(own)) => own,
            Some(None) if self.resets_are_seen && !self.is_restored => {
                return Err("a counter fell below its starting value");
            }
            Some(None) => {
                self.foreign = Foreign::default();
                counters
            }
        };
        self.is_restored = false;
        if let Some(flags) = &self.foreign.flags {
            own.without_flags(flags, layout);
        }
        if self.own.as_deref() != Some(&own) {
            self.own = Some(Arc::new(own));
        }
        Ok(())
    }

    /// Everything counted so far was run by another process.
    pub(super) fn start_from(&mut self, counters: Arc<Counts>, layout: &Layout) {
        self.foreign.counts = (!counters.is_zero(layout)).then_some(counters);
    }

    /// The runtime is about to add `pool` to the counters, which now read `before`.
    pub(super) fn expect_merge(&mut self, before: &Counts, pool: Counts, layout: &Layout) {
        let mut awaited = before.clone();
        awaited.add(&pool, layout);
        self.foreign.awaited = Some(Arc::new(awaited));
        if layout.unsubtractable().is_some() {
            add_to(
                &mut self.foreign.flags,
                pool.new_flags(before, layout),
                layout,
            );
        }
        add_to(&mut self.foreign.counts, pool, layout);
    }

    /// The program is about to clear the counters, foreign counts and all.
    pub(super) fn expect_reset(&mut self) {
        self.foreign = Foreign::default();
        self.reset_at = Some(Instant::now());
    }
}
