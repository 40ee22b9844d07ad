//! All that a process has run in one module, over all its loads: the content of one profile.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use indexmap::IndexMap;

use super::cause::{BadReading, Incomplete, Refusal};
use super::event::{LoadKey, Reading};
use super::tally::{Foreign, Tally};
use super::total::Total;
use crate::format::{Flight, Layout, Reason, StackFrame};

/// What the manifest says of how a profile came about.
pub(crate) struct History {
    /// When the last good reading began, on both clocks.
    pub(crate) last_read: Option<(Instant, SystemTime)>,
    pub(crate) reason: Reason,
    pub(crate) reasons: Vec<Reason>,
    /// The process was forked before the agent came.
    pub(crate) includes_parent: bool,
    pub(crate) incomplete: Option<Incomplete>,
}

/// What a later agent needs of an account.
pub(crate) struct SavedAccount {
    pub(crate) loads: Vec<(LoadKey, Foreign)>,
    pub(crate) unloaded: Option<Total>,
    /// Everything so far, where the profile holds only a part of it.
    pub(crate) total: Option<Total>,
    pub(crate) refusal: Option<String>,
    pub(crate) is_inherited: bool,
}

/// Whose executions an account's counters have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counters {
    Host,
    Device,
    /// They are a file that several processes map, so that each reading has everything.
    Shared,
}

pub(crate) struct Account {
    layout: Arc<Layout>,
    counters: Counters,
    loads: IndexMap<LoadKey, Tally>,
    /// What the loads that are gone have run.
    unloaded: Option<Total>,
    /// The calls that they have only a part of.
    unloaded_flight: Flight,
    /// One of those is not in `unloaded` yet, since its last reading was evicted.
    lacks_evicted: bool,
    /// What `--since` takes off.
    baseline: Option<Total>,
    /// The present loads whose last reading may lack what a GPU's cache still had.
    lagging: HashSet<LoadKey>,
    /// The same of counts that cannot be read again.
    has_lagged: bool,
    refusal: Option<Refusal>,
    /// It has had [`Refusal::PartlyContinuous`], though perhaps not as its first.
    is_wrong_for_all: bool,
    /// It came with a fork, and is not worth a profile unless this process runs it.
    is_inherited: bool,
    history: History,
}

impl Account {
    pub(super) fn new(layout: Arc<Layout>, is_on_device: bool) -> Self {
        Self {
            layout,
            counters: match is_on_device {
                true => Counters::Device,
                false => Counters::Host,
            },
            loads: IndexMap::new(),
            unloaded: None,
            unloaded_flight: Flight::default(),
            lacks_evicted: false,
            baseline: None,
            lagging: HashSet::new(),
            has_lagged: false,
            refusal: None,
            is_wrong_for_all: false,
            is_inherited: false,
            history: History {
                last_read: None,
                reason: Reason::Snapshot,
                reasons: Vec::new(),
                includes_parent: false,
                incomplete: None,
            },
        }
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref()
    }

    pub(crate) fn is_on_device(&self) -> bool {
        self.counters == Counters::Device
    }

    /// Whether a GPU's cache may have had counts that the profile lacks. Only a flush rules that out:
    /// the runtime unloads a code object without a release of system scope.
    pub(crate) fn may_lag(&self) -> bool {
        self.has_lagged || !self.lagging.is_empty()
    }

    /// For counts of another agent's that are added or taken off.
    pub(crate) fn mark_lagged(&mut self) {
        self.has_lagged |= self.is_on_device();
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.counters == Counters::Shared
    }

    /// Whether the counters that it shares have zeros for code that has run. Any other refusal leaves
    /// them right for the other processes.
    pub(crate) fn is_wrong_for_all(&self) -> bool {
        self.is_wrong_for_all
    }

    /// Whether an agent has followed the process from its fork.
    pub(crate) fn is_inherited(&self) -> bool {
        self.is_inherited
    }

    pub(crate) fn has_unloaded_counts(&self) -> bool {
        self.unloaded.is_some()
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = LoadKey> {
        self.loads.keys().copied()
    }

    pub(super) fn tally(&self, key: LoadKey) -> &Tally {
        &self.loads[&key]
    }

    pub(super) fn tally_mut(&mut self, key: LoadKey) -> &mut Tally {
        &mut self.loads[&key]
    }

    pub(super) fn pack(&mut self) {
        self.loads.values_mut().for_each(Tally::pack);
    }

    pub(super) fn add_load(&mut self, key: LoadKey, layout: Arc<Layout>) {
        self.loads.insert(key, Tally::new(layout));
    }

    pub(super) fn withdraw(&mut self, key: LoadKey) -> Option<Tally> {
        self.has_lagged |= self.lagging.remove(&key);
        self.loads.shift_remove(&key)
    }

    /// Keeps the last reading of a load that is gone.
    pub(super) fn keep_unloaded(&mut self, load: &Tally) {
        self.lacks_evicted |= load.is_evicted();
        load.flights.add_to(&mut self.unloaded_flight);
        if let Some(total) = load.total() {
            self.add_unloaded(total.clone());
        }
    }

    /// Keeps the last reading of a load that is about to start from zero.
    pub(super) fn keep_before_reset(&mut self, key: LoadKey) {
        if let Some((index, _, mut load)) = self.loads.shift_remove_full(&key) {
            self.keep_unloaded(&load);
            load.forget_reading();
            self.loads.shift_insert(index, key, load);
        }
    }

    /// Also for what an earlier agent's profile has of loads that are gone.
    pub(crate) fn add_unloaded(&mut self, total: Total) {
        self.unloaded = self.sum(self.unloaded.clone().into_iter().chain([total]));
    }

    pub(crate) fn set_baseline(&mut self, baseline: Total) {
        self.baseline = Some(baseline);
    }

    pub(super) fn mark_shared(&mut self) {
        self.counters = Counters::Shared;
    }

    pub(super) fn mark_inherited(&mut self) {
        self.is_inherited = true;
    }

    /// For a process that was forked before the agent came. Returns false if that does not matter here.
    pub(super) fn mark_includes_parent(&mut self) -> bool {
        let matters = self.counters == Counters::Host;
        self.history.includes_parent |= matters;
        matters
    }

    pub(crate) fn mark_incomplete(&mut self, cause: Incomplete) {
        self.history.incomplete = Some(cause);
    }

    /// The first refusal stands.
    pub(super) fn refuse(&mut self, refusal: Refusal) {
        self.is_wrong_for_all |= self.is_shared() && refusal == Refusal::PartlyContinuous;
        self.refusal.get_or_insert(refusal);
    }

    /// Without a `reason` the reading is only kept in case the load goes.
    pub(super) fn enter(
        &mut self,
        key: LoadKey,
        reading: Reading,
        reason: Option<Reason>,
    ) -> Result<(), BadReading> {
        self.loads[&key].accept(reading.counters, reading.frame)?;
        self.history.last_read = Some((reading.began, reading.time));
        match key.is_on_device() && !reading.is_flushed {
            true => self.lagging.insert(key),
            false => self.lagging.remove(&key),
        };
        if let Some(reason) = reason {
            self.note_reason(reason);
            // Before it frees a code object, the runtime has waited for the kernels that use it.
            if key.is_on_device() && matches!(reason, Reason::Unload | Reason::HsaShutDown) {
                self.loads[&key].flights.stopped = Some(Flight::default());
            }
        }
        Ok(())
    }

    pub(super) fn note_reason(&mut self, reason: Reason) {
        self.history.reason = reason;
        if !self.history.reasons.contains(&reason) {
            self.history.reasons.push(reason);
        }
    }

    /// Everything that has been read so far.
    pub(crate) fn total(&self) -> Option<Total> {
        let present = self.loads.values().filter_map(Tally::total);
        self.sum(self.unloaded.iter().chain(present).cloned())
    }

    /// The calls that the profile has only a part of.
    pub(crate) fn flight(&self) -> Flight {
        let mut sum = self.unloaded_flight.clone();
        (self.loads.values()).for_each(|load| load.flights.add_to(&mut sum));
        match self.counters {
            _ if self.layout.version.is_ir_level() => Flight::default(),
            _ if self.baseline.is_some() => Flight::UNSEEN,
            // Other processes' calls are in it too.
            Counters::Shared => sum.without_frames(),
            Counters::Host | Counters::Device => sum,
        }
    }

    pub(super) fn frames_mut(&mut self) -> impl Iterator<Item = &mut StackFrame> {
        let present = self
            .loads
            .values_mut()
            .flat_map(|it| it.flights.frames_mut());
        self.unloaded_flight.frames.iter_mut().chain(present)
    }

    fn sum(&self, parts: impl Iterator<Item = Total>) -> Option<Total> {
        parts.reduce(|sum, part| match self.counters {
            Counters::Shared => part,
            Counters::Host | Counters::Device => sum.plus(&part, &self.layout),
        })
    }

    /// What the profile is to hold. `None` if it is refused, or nothing has been read that is worth
    /// a file. An error is a new refusal.
    pub(super) fn content(&self) -> Result<Option<Total>, Refusal> {
        let Some(total) = self.refusal.is_none().then(|| self.total()).flatten() else {
            return Ok(None);
        };
        if let Some(baseline) = &self.baseline {
            let since = total.since(baseline, &self.layout);
            return since.map(Some).ok_or(Refusal::BelowBaseline);
        }
        let is_blank = (self.is_on_device() || self.is_inherited)
            && total.counts.is_zero(&self.layout)
            && !self.flight().has_moved();
        Ok((!is_blank).then_some(total))
    }

    /// The one load whose last reading is the whole profile, if there is such a load.
    pub(super) fn only_load(&self) -> Option<LoadKey> {
        let is_all = self.loads.len() == 1 && self.unloaded.is_none() && self.baseline.is_none();
        self.loads().next().filter(|_| is_all && !self.is_shared())
    }

    /// Whether the total lacks a reading that only the profile on disk has.
    pub(crate) fn needs_evicted(&self) -> bool {
        self.lacks_evicted || self.loads.values().any(Tally::is_evicted)
    }

    /// Takes the evicted reading back, which is all that the profile on disk holds.
    pub(crate) fn take_back_evicted(&mut self, total: Total) {
        match self.loads.values_mut().find(|load| load.is_evicted()) {
            Some(load) => load.take_back(total),
            None => self.add_unloaded(total),
        }
        self.lacks_evicted = false;
    }

    /// The profile is gone from the disk. Returns false if the evicted reading's load is still
    /// there, so that a later reading will make up for it.
    pub(crate) fn give_up_evicted(&mut self) -> bool {
        if self.loads.values().any(Tally::is_evicted) {
            return false;
        }
        self.lacks_evicted = false;
        self.unloaded_flight = self.unloaded_flight.without_frames();
        self.mark_incomplete(Incomplete::FileRemoved);
        true
    }

    pub(crate) fn save(&self) -> SavedAccount {
        let loads = self.loads.iter();
        let refusal = self.refusal.as_ref().filter(|refusal| refusal.lasts());
        SavedAccount {
            loads: (loads.map(|(&key, load)| (key, load.foreign().clone()))).collect(),
            // With no load to go on with, a later agent takes it from the profile.
            unloaded: self.unloaded.clone().filter(|_| !self.loads.is_empty()),
            total: self.baseline.as_ref().and_then(|_| self.total()),
            refusal: refusal.map(ToString::to_string),
            is_inherited: self.is_inherited,
        }
    }

    /// Whether a load that an earlier agent knew is still there.
    pub(crate) fn goes_on_from(&self, saved: &SavedAccount) -> bool {
        (saved.loads.iter()).any(|(key, _)| self.loads.contains_key(key))
    }

    /// Returns false if one of the saved loads is gone.
    pub(super) fn restore(&mut self, saved: SavedAccount) -> bool {
        self.is_inherited = saved.is_inherited;
        if self.goes_on_from(&saved) {
            self.unloaded = saved.unloaded;
            // The state does not say how those were read.
            self.has_lagged |= self.is_on_device() && self.unloaded.is_some();
        }
        let mut has_all = true;
        for (key, foreign) in saved.loads {
            match self.loads.get_mut(&key) {
                Some(load) => {
                    load.flights.born.unseen_start = saved.is_inherited;
                    load.restore(foreign);
                }
                None => has_all = false,
            }
        }
        has_all
    }

    /// Takes over an earlier profile's, once its counts have been. It `goes_on` if any of that
    /// profile's loads is still there.
    pub(crate) fn restore_flight(&mut self, earlier: &Flight, goes_on: bool) {
        if !goes_on {
            self.unloaded_flight.add(earlier);
        } else if self.loads.len() != 1 || self.unloaded.is_some() {
            // It does not say which load a frame was in.
            self.unloaded_flight.add(&earlier.without_frames());
        } else if let Some(births) = Some(earlier.births()).filter(|it| !it.is_empty()) {
            self.loads[0].flights.born = births;
        }
    }

    /// Takes over what an earlier manifest says.
    pub(crate) fn restore_history(&mut self, reasons: Vec<Reason>, includes_parent: bool) {
        (self.history.reasons, self.history.includes_parent) = (reasons, includes_parent);
    }
}
