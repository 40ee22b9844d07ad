//! What one load of a module has itself run: its counters, less what it was given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cause::BadReading;
use super::falls::since_despite_losses;
use super::flights::Flights;
use super::packable::Packable;
use super::total::Total;
use crate::format::{Counts, Flight, Frame, Layout};

/// How long a reset is given to take effect, since only its start is seen.
pub(crate) const RESET_TIME: Duration = Duration::from_millis(100);

/// Counts that are in a load's counters but that other processes ran.
#[derive(Clone, Default)]
pub(crate) struct Foreign {
    /// The parent's at the fork, and those of every pool that was merged in.
    pub(crate) counts: Option<Packable>,
    /// Bits and covered bytes that only a pool had.
    pub(crate) flags: Option<Arc<Counts>>,
    /// What the counters will have reached when the merge under way is done.
    pub(crate) awaited: Option<Arc<Counts>>,
}

/// The last good reading, without the foreign counts.
enum Own {
    Unread,
    Kept(Total),
    /// Only the profile on disk has it.
    Evicted,
}

pub(crate) struct Tally {
    layout: Arc<Layout>,
    foreign: Foreign,
    own: Own,
    pub(super) flights: Flights,
    /// Whether a reset would be reported. If not, a counter that falls is the sign of one.
    resets_are_seen: bool,
    reset_at: Option<Instant>,
    /// No reading has been taken since a time when no agent could see a reset.
    is_restored: bool,
    /// Its foreign counts include those from before a window.
    predates_window: bool,
}

fn add_to(sum: &mut Option<Arc<Counts>>, counts: Counts, layout: &Layout) {
    match sum {
        Some(sum) => Arc::make_mut(sum).add(&counts, layout),
        None => *sum = Some(Arc::new(counts)),
    }
}

impl Tally {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        Self {
            layout,
            foreign: Foreign::default(),
            own: Own::Unread,
            flights: Flights::default(),
            resets_are_seen: false,
            reset_at: None,
            is_restored: false,
            predates_window: false,
        }
    }

    pub(super) fn total(&self) -> Option<&Total> {
        match &self.own {
            Own::Kept(total) => Some(total),
            Own::Unread | Own::Evicted => None,
        }
    }

    pub(super) fn foreign(&self) -> &Foreign {
        &self.foreign
    }

    pub(super) fn has_foreign_counts(&self) -> bool {
        self.foreign.counts.is_some()
    }

    /// Whether a reading of the running process could still show what a reset is clearing.
    pub(crate) fn is_resetting(&self, now: Instant) -> bool {
        self.reset_at.is_some_and(|since| now - since < RESET_TIME)
    }

    /// Whether `counters` have yet to get all of a pool that is expected.
    pub(super) fn is_merging(&self, counters: &Counts) -> bool {
        let awaited = self.foreign.awaited.as_ref();
        awaited.is_some_and(|awaited| counters.since(awaited, &self.layout).is_none())
    }

    /// Takes a reading, unless it cannot be told from the foreign counts.
    pub(super) fn accept(&mut self, counters: Counts, frame: Arc<Frame>) -> Result<(), BadReading> {
        if self.is_merging(&counters) {
            return Err(BadReading::Merging);
        }
        self.foreign.awaited = None;
        let foreign = self.foreign.counts.as_ref().map(Packable::unpacked);
        // A forked child starts with one thread, so no lost update goes below what it was given.
        let since = |foreign: Arc<Counts>| match self.resets_are_seen && self.predates_window {
            true => since_despite_losses(&counters, &foreign, &self.layout),
            false => counters.since(&foreign, &self.layout),
        };
        let mut own = match foreign.map(since) {
            None => counters,
            Some(Some(own)) => own,
            Some(None) if self.predates_window || self.resets_are_seen && !self.is_restored => {
                return Err(BadReading::BelowForeign);
            }
            Some(None) => {
                self.foreign = Foreign::default();
                self.flights.born = Flight::UNSEEN_START;
                counters
            }
        };
        self.is_restored = false;
        self.flights.stopped = Some(Flight::UNSEEN_END);
        if let Some(flags) = &self.foreign.flags {
            own.without_flags(flags, &self.layout);
        }
        // Counts that keep their address are later found unchanged without being compared.
        let same = self.total().filter(|last| *last.counts == own);
        let counts = same.map_or_else(|| own.into(), |last| last.counts.clone());
        self.own = Own::Kept(Total { frame, counts });
        Ok(())
    }

    /// Everything counted so far was run by another process.
    pub(super) fn start_from(&mut self, counters: Arc<Counts>) {
        let matters = counters.fits(&self.layout) && !counters.is_zero(&self.layout);
        self.foreign.counts = matters.then_some(Packable::Plain(counters));
    }

    /// Everything counted so far was run before a window.
    pub(super) fn open_window(&mut self, counters: Arc<Counts>) {
        self.start_from(counters);
        self.flights.born = Flight::UNSEEN_START;
        self.predates_window = true;
    }

    /// Its last reading is kept elsewhere from now on.
    pub(super) fn forget_reading(&mut self) {
        (self.own, self.flights) = (Own::Unread, Flights::default());
    }

    /// The runtime is about to add `pool` to the counters, which now read `before`.
    pub(super) fn expect_merge(&mut self, before: &Counts, pool: Counts) {
        let (foreign, layout) = (&mut self.foreign, &self.layout);
        let mut awaited = before.clone();
        awaited.add(&pool, layout);
        foreign.awaited = Some(Arc::new(awaited));
        if layout.unsubtractable().is_some() {
            add_to(&mut foreign.flags, pool.new_flags(before, layout), layout);
        }
        let mut sum = foreign.counts.take().map(|it| it.unpacked());
        add_to(&mut sum, pool, layout);
        foreign.counts = sum.map(Packable::Plain);
    }

    pub(super) fn pack(&mut self) {
        self.foreign.counts.iter_mut().for_each(Packable::pack);
    }

    pub(super) fn note_resets_are_seen(&mut self) {
        self.resets_are_seen = true;
    }

    /// The program is about to clear the counters, foreign counts and all.
    pub(super) fn expect_reset(&mut self, now: Instant) {
        self.foreign = Foreign::default();
        self.flights.born = Flight::UNSEEN_START;
        self.reset_at = Some(now);
    }

    /// Goes on from what an earlier agent knew. A merge that it saw begin is long over.
    pub(super) fn restore(&mut self, foreign: Foreign) {
        self.foreign = Foreign {
            awaited: None,
            ..foreign
        };
        self.is_restored = true;
    }

    pub(crate) fn keeps_reading(&self) -> bool {
        self.total().is_some()
    }

    pub(super) fn is_evicted(&self) -> bool {
        matches!(self.own, Own::Evicted)
    }

    pub(super) fn evict(&mut self) {
        self.own = Own::Evicted;
    }

    pub(super) fn take_back(&mut self, total: Total) {
        self.own = Own::Kept(total);
    }
}
