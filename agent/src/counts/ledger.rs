//! The accounts of one process, kept so that every execution is in exactly one profile.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};

use super::account::{Account, SavedAccount};
use super::cause::{Incomplete, Refusal};
use super::event::{Event, LoadKey, Reading, Taken};
use super::tally::Tally;
use super::total::Total;
use crate::format::{Counts, Flight, Layout, Name, Reason, SourcePlace};

/// From a runtime's merge of its pool to the end of its module.
const LONGEST_UNLOAD: Duration = Duration::from_secs(10);

/// What the user should hear of.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Refused(Name, Refusal),
    Incomplete(Name, Incomplete),
    /// A load that an earlier agent knew is gone.
    UnloadedUnfollowed(Name),
    /// A reading failed, and a later one may make up for it.
    NoReading(Reason, Incomplete),
}

/// Which part of a process's life is counted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Span {
    #[default]
    Life,
    /// A window has yet to start, so nothing is lost with a load that goes.
    BeforeWindow,
    Window,
}

#[derive(Default)]
pub(crate) struct Ledger {
    span: Span,
    accounts: IndexMap<Name, Account>,
    account_of: HashMap<LoadKey, Name>,
    /// The loads whose last reading was at a hold that announced their end.
    finals: HashSet<LoadKey>,
    /// Loads that may have merged a pool just before this time.
    may_have_merged: HashMap<LoadKey, Instant>,
    /// The accounts that have changed since [`Self::take_changed`].
    changed: IndexSet<Name>,
    /// Something has changed since [`Self::save`] that a later agent must know.
    is_unsaved: bool,
    notices: Vec<Notice>,
}

impl Ledger {
    /// An event of a load that is not in the ledger changes nothing.
    pub(crate) fn apply(&mut self, key: LoadKey, event: Event) {
        let Some(name) = self.account_of.get(&key).cloned() else {
            return;
        };
        let account = &mut self.accounts[&name];
        match event {
            Event::Shared { before } => {
                account.mark_shared();
                if let Some(before) = before {
                    account.tally_mut(key).start_from(before);
                }
            }
            Event::Forked(counters) => {
                account.mark_inherited();
                account.tally_mut(key).flights.born = Flight::UNSEEN_START;
                match counters {
                    Some(counters) => account.tally_mut(key).start_from(counters.into()),
                    None => self.refuse(&name, Refusal::ForkMissed),
                }
            }
            Event::WindowOpened {
                counters,
                is_flushed,
            } => {
                account.tally_mut(key).open_window(counters);
                if !is_flushed {
                    account.mark_lagged();
                }
                self.is_unsaved = true;
            }
            Event::KeptBeforeReset(reading) => self.keep_before_reset(key, &name, reading),
            Event::BornIn(flight) => account.tally_mut(key).flights.born = flight,
            Event::StoppedIn(flight) if self.finals.contains(&key) => {
                account.tally_mut(key).flights.stopped = Some(flight);
            }
            Event::StoppedIn(_) => {}
            Event::Read {
                reading,
                moment,
                taken,
            } => self.read(key, &name, reading, moment, taken),
            Event::Merging { before, pool } => self.expect_merge(key, &name, before, pool),
            Event::MayHaveMerged(at) => _ = self.may_have_merged.insert(key, at),
            Event::HadNotMerged => _ = self.may_have_merged.remove(&key),
            Event::ResetsAreSeen => account.tally_mut(key).note_resets_are_seen(),
            Event::Resetting(at) => {
                account.tally_mut(key).expect_reset(at);
                self.is_unsaved = true;
            }
            Event::Refused(refusal) => self.refuse(&name, refusal),
            Event::Lost(cause) => self.mark_incomplete(&name, cause),
            Event::Unloaded { .. } if self.span == Span::BeforeWindow => {
                self.withdraw(key, &name);
            }
            Event::Unloaded { reason, at } => self.unload(key, &name, reason, at),
            Event::Withdrawn => _ = self.withdraw(key, &name),
        }
    }

    /// A module is loaded. All loads with one `profile` are added up.
    pub(crate) fn load(&mut self, key: LoadKey, profile: Name, layout: Arc<Layout>) {
        let new = || Account::new(layout.clone(), key.is_on_device());
        let account = self.accounts.entry(profile.clone()).or_insert_with(new);
        account.add_load(key, layout);
        self.account_of.insert(key, profile);
        self.is_unsaved = true;
    }

    fn withdraw(&mut self, key: LoadKey, name: &Name) -> Option<Tally> {
        self.account_of.remove(&key);
        self.finals.remove(&key);
        self.may_have_merged.remove(&key);
        self.changed.insert(name.clone());
        self.is_unsaved = true;
        self.accounts[name].withdraw(key)
    }

    fn unload(&mut self, key: LoadKey, name: &Name, reason: Reason, at: Instant) {
        let was_going = |&since: &Instant| reason != Reason::Exec && at - since < LONGEST_UNLOAD;
        if self.may_have_merged.get(&key).is_some_and(was_going) {
            self.refuse(name, Refusal::MergeBeforeAttach);
        }
        let is_final = self.finals.contains(&key);
        if !is_final {
            self.mark_incomplete(name, Incomplete::GoneUnread(reason));
        }
        if let Some(mut load) = self.withdraw(key, name) {
            if is_final && reason == Reason::Unload {
                load.flights.stopped = Some(Flight::default());
            }
            let account = &mut self.accounts[name];
            account.keep_unloaded(&load);
            if is_final && reason == Reason::Unload && !key.is_on_device() {
                account.note_reason(reason);
            }
        }
    }

    fn read(
        &mut self,
        key: LoadKey,
        name: &Name,
        reading: Result<Reading, Incomplete>,
        moment: Reason,
        taken: Taken,
    ) {
        let reason = (taken != Taken::HeldInCase).then_some(moment);
        let entered = reading.and_then(|it| Ok(self.accounts[name].enter(key, it, reason)?));
        let is_held = taken != Taken::Running;
        let Err(cause) = entered else {
            self.changed.extend(reason.map(|_| name.clone()));
            self.finals.extend(is_held.then_some(key));
            return;
        };
        if is_held {
            // After `hsa_shut_down` its memory may be gone while the list still names it.
            if key.is_on_device() && self.finals.contains(&key) {
                return;
            }
            self.finals.remove(&key);
        }
        match moment {
            Reason::End | Reason::Snapshot | Reason::Detach => self.mark_incomplete(name, cause),
            _ if self.accounts[name].refusal().is_some() => {}
            _ => self.notices.push(Notice::NoReading(moment, cause)),
        }
    }

    fn keep_before_reset(&mut self, key: LoadKey, name: &Name, read: Result<Reading, Incomplete>) {
        if let Err(cause) = read.and_then(|it| Ok(self.accounts[name].enter(key, it, None)?)) {
            self.mark_incomplete(name, cause);
        }
        self.accounts[name].keep_before_reset(key);
        self.changed.insert(name.clone());
    }

    fn expect_merge(&mut self, key: LoadKey, name: &Name, before: Reading, pool: Counts) {
        let account = &mut self.accounts[name];
        // A patch and a probe may both show one call.
        if account.tally(key).is_merging(&before.counters) {
            return;
        }
        let counters = before.counters.clone();
        if let Err(cause) = account.enter(key, before, Some(Reason::Merge)) {
            return self.refuse(name, Refusal::BeforeMerge(cause));
        }
        account.tally_mut(key).expect_merge(&counters, pool);
        self.changed.insert(name.clone());
        self.is_unsaved = true;
    }

    fn mark_incomplete(&mut self, name: &Name, cause: Incomplete) {
        let account = &mut self.accounts[name];
        if account.refusal().is_none() && account.history().incomplete.is_none() {
            account.mark_incomplete(cause.clone());
            self.notices.push(Notice::Incomplete(name.clone(), cause));
            self.changed.insert(name.clone());
        }
    }

    pub(crate) fn refuse(&mut self, name: &Name, refusal: Refusal) {
        self.accounts[name].refuse(refusal.clone());
        self.notices.push(Notice::Refused(name.clone(), refusal));
        self.changed.insert(name.clone());
        self.is_unsaved = true;
    }

    /// Only what runs after [`Self::open_window`] is wanted.
    pub(crate) fn await_window(&mut self) {
        self.span = Span::BeforeWindow;
    }

    /// Each load that has counts from before has had [`Event::WindowOpened`].
    pub(crate) fn open_window(&mut self) {
        self.span = Span::Window;
    }

    /// Whether a reset of the load must come as an event.
    pub(crate) fn minds_reset(&self, key: LoadKey) -> bool {
        (self.tally(key)).is_some_and(|it| it.has_foreign_counts() || self.span != Span::Life)
    }

    /// These loads have outlived the hold that seemed to announce their end.
    pub(crate) fn resume_counting(&mut self, is_affected: impl Fn(LoadKey) -> bool) {
        self.finals.retain(|&key| !is_affected(key));
    }

    /// The process has come to a point that every merge follows, or has died without one.
    pub(crate) fn rule_out_earlier_merges(&mut self) {
        self.may_have_merged.clear();
    }

    /// For a process that was forked before the agent came. Returns whether any profile is affected.
    pub(crate) fn mark_includes_parent(&mut self) -> bool {
        let marked = (self.accounts.values_mut()).map(Account::mark_includes_parent);
        marked.filter(|&matters| matters).count() > 0
    }

    /// What a profile is to hold. `None` if there is to be no file.
    pub(crate) fn content(&mut self, name: &Name) -> Option<Total> {
        let account = &self.accounts[name];
        account.content().unwrap_or_else(|refusal| {
            self.refuse(name, refusal);
            None
        })
    }

    /// Gives a profile's frames the places in the source that `look_up` finds for their addresses.
    pub(crate) fn place_frames(
        &mut self,
        name: &Name,
        look_up: impl FnOnce(&[u64]) -> HashMap<u64, Arc<[SourcePlace]>>,
    ) {
        let frames = self.accounts[name].frames_mut();
        let frames: Vec<_> = frames.filter(|it| it.source.is_empty()).collect();
        let places = look_up(&frames.iter().map(|it| it.address).collect::<Vec<_>>());
        for frame in frames {
            if let Some(source) = places.get(&frame.address) {
                frame.source = source.clone();
                self.changed.insert(name.clone());
            }
        }
    }

    /// The load whose last reading need not stay in memory while the profile is up to date.
    pub(crate) fn evictable(&self, name: &Name) -> Option<LoadKey> {
        (self.accounts[name].only_load()).filter(|key| !self.finals.contains(key))
    }

    pub(crate) fn evict(&mut self, key: LoadKey) {
        self.accounts[&self.account_of[&key]].tally_mut(key).evict();
    }

    /// Makes the foreign counts take less memory, and later readings more time.
    pub(crate) fn pack(&mut self) {
        self.accounts.values_mut().for_each(Account::pack);
    }

    /// Goes on from what an earlier agent knew. The loads that are there now must be in the ledger.
    pub(crate) fn restore(&mut self, name: &Name, mut saved: SavedAccount) {
        let refusal = saved.refusal.take();
        let account = &mut self.accounts[name];
        if !account.restore(saved) {
            account.mark_incomplete(Incomplete::UnloadedUnfollowed);
            self.notices.push(Notice::UnloadedUnfollowed(name.clone()));
        }
        if let Some(cause) = refusal {
            self.refuse(name, Refusal::Saved(cause));
        }
    }

    pub(crate) fn save(&mut self) -> Vec<(Name, SavedAccount)> {
        self.is_unsaved = false;
        (self.accounts().map(|(name, it)| (name.clone(), it.save()))).collect()
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.is_unsaved || !self.changed.is_empty()
    }

    pub(crate) fn take_changed(&mut self) -> IndexSet<Name> {
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn accounts(&self) -> impl ExactSizeIterator<Item = (&Name, &Account)> {
        self.accounts.iter()
    }

    pub(crate) fn account(&self, name: &Name) -> Option<&Account> {
        self.accounts.get(name)
    }

    pub(crate) fn account_mut(&mut self, name: &Name) -> &mut Account {
        &mut self.accounts[name]
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = LoadKey> {
        self.accounts.values().flat_map(Account::loads)
    }

    pub(crate) fn profile_of(&self, key: LoadKey) -> Option<&Name> {
        self.account_of.get(&key)
    }

    pub(crate) fn tally(&self, key: LoadKey) -> Option<&Tally> {
        Some(self.accounts[self.profile_of(key)?].tally(key))
    }
}
