//! Random lives of processes, against a model that simply counts executions.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;

use super::cause::BadReading;
use super::*;
use crate::format::{Counts, Frame, Layout, Name, Reason};
use crate::reading::sample::Sample;

type Words = [u64; 4];

/// The last module is a code object.
const MODULES: usize = 3;

static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| Sample::new(10, 0).layout().into());
static FRAME: LazyLock<Arc<Frame>> = LazyLock::new(|| Sample::new(10, 0).frame().into());
static ZEROS: LazyLock<Counts> = LazyLock::new(|| Sample::new(10, 0).counts());
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn name(module: usize) -> Name {
    Name::profile("host", b"module", 1, &module.to_string())
}

fn key(module: usize, bias: u64) -> LoadKey {
    LoadKey {
        image: 0,
        bias,
        file: (module != MODULES - 1).then_some((0, module as u64)),
    }
}

fn counts(words: Words) -> Counts {
    let mut counts = ZEROS.clone();
    counts.counters = bytemuck::cast_slice(&words).into();
    counts
}

fn reading(words: Words) -> Reading {
    Reading {
        is_flushed: false,
        counters: counts(words),
        frame: FRAME.clone(),
        began: *START,
        time: SystemTime::UNIX_EPOCH,
    }
}

fn read(words: Words, moment: Reason, taken: Taken) -> Event {
    let reading = Ok(reading(words));
    Event::Read {
        reading,
        moment,
        taken,
    }
}

fn unloaded(reason: Reason, seconds: u64) -> Event {
    let at = *START + Duration::from_secs(seconds);
    Event::Unloaded { reason, at }
}

fn load_into(ledger: &mut Ledger, key: LoadKey, module: usize) {
    ledger.load(key, name(module), LAYOUT.clone());
}

fn words(total: &Total) -> Words {
    bytemuck::pod_read_unaligned(&total.counts.counters)
}

fn plus(one: Words, other: Words) -> Words {
    std::array::from_fn(|index| one[index] + other[index])
}

#[derive(Clone, Copy)]
struct Load {
    module: usize,
    key: LoadKey,
    /// What is in the process's memory.
    counters: Words,
    /// What this process has run in it since it was loaded, forked or reset.
    ran: Words,
    /// The same, as of the last reading.
    seen: Words,
}

/// A process, the truth about it, and the agent's view of it.
#[derive(Default)]
struct Life {
    loads: Vec<Load>,
    /// For each module, what the loads that are gone had run at their last reading.
    gone: [Words; MODULES],
    missed_a_hold: [bool; MODULES],
    lost_executions: [bool; MODULES],
    next_bias: u64,
    ledger: Ledger,
    disk: HashMap<Name, Total>,
    state: Vec<(Name, SavedAccount)>,
}

impl Life {
    fn load(&mut self, module: usize) -> &mut Load {
        self.next_bias += 1;
        let key = key(module, self.next_bias);
        self.tell_of_load(module, key);
        let [counters, ran, seen] = [Words::default(); 3];
        self.loads.push(Load {
            module,
            key,
            counters,
            ran,
            seen,
        });
        self.loads.last_mut().unwrap()
    }

    /// An agent that sees a module for the first time takes over its profile.
    fn tell_of_load(&mut self, module: usize, key: LoadKey) {
        let is_new = self.ledger.account(&name(module)).is_none();
        load_into(&mut self.ledger, key, module);
        if let Some(earlier) = self.disk.get(&name(module)).filter(|_| is_new) {
            (self.ledger.account_mut(&name(module))).add_unloaded(earlier.clone());
        }
    }

    fn read(&mut self, index: usize, moment: Reason, taken: Taken) {
        let load = &mut self.loads[index];
        load.seen = load.ran;
        (self.ledger).apply(load.key, read(load.counters, moment, taken));
    }

    fn unload(&mut self, index: usize, reason: Reason, is_held: bool) {
        if is_held {
            self.read(index, reason, Taken::HeldInCase);
        }
        let load = self.loads.remove(index);
        self.gone[load.module] = plus(self.gone[load.module], load.seen);
        self.lost_executions[load.module] |= !is_held;
        self.ledger.apply(load.key, unloaded(reason, 0));
    }

    fn merge(&mut self, index: usize, random: &mut Rng) {
        let pool: Words = std::array::from_fn(|_| random.u64(1..1000));
        let load = &mut self.loads[index];
        if random.u8(..16) == 0 {
            self.missed_a_hold[load.module] = true;
            (self.ledger).apply(load.key, Event::Refused(Refusal::MergeMissed));
            load.counters = plus(load.counters, pool);
            return;
        }
        load.seen = load.ran;
        // Two mechanisms may each report the call.
        for _ in 0..random.u8(1..=2) {
            let (before, pool) = (reading(load.counters), counts(pool));
            self.ledger.apply(load.key, Event::Merging { before, pool });
        }
        for (counter, more) in pool.into_iter().enumerate() {
            if random.u8(..4) == 0 {
                let halfway = read(load.counters, Reason::Interval, Taken::Running);
                self.ledger.apply(load.key, halfway);
            }
            load.counters[counter] += more;
        }
    }

    fn fork(&self, random: &mut Rng) -> Self {
        let mut child = Self::default();
        for parents in self.loads.iter().filter(|load| !load.key.is_on_device()) {
            let load = child.load(parents.module);
            load.counters = parents.counters;
            let (key, was_read) = (load.key, random.u8(..16) != 0);
            child.missed_a_hold[parents.module] |= !was_read;
            let counters = was_read.then(|| counts(parents.counters));
            child.ledger.apply(key, Event::Forked(counters));
        }
        child
    }

    /// The agent takes a last reading and leaves, and another goes on from the state.
    fn change_agents(&mut self) {
        for index in 0..self.loads.len() {
            self.read(index, Reason::Detach, Taken::Running);
        }
        self.publish(false);
        let saved = std::mem::take(&mut self.state);
        let mut ledger = Ledger::default();
        for load in &self.loads {
            load_into(&mut ledger, load.key, load.module);
        }
        for (name, saved) in saved.into_iter().filter(|it| !it.1.loads.is_empty()) {
            ledger.restore(&name, saved);
        }
        self.ledger = ledger;
        for module in 0..MODULES {
            // The manifest carries this on. A refused module that is not loaded starts afresh.
            self.lost_executions[module] = false;
            if self.missed_a_hold[module] && self.ledger.account(&name(module)).is_none() {
                (self.missed_a_hold[module], self.gone[module]) = (false, Words::default());
            }
        }
        for index in 0..self.loads.len() {
            self.read(index, Reason::Attach, Taken::Running);
        }
    }

    fn publish(&mut self, evicts: bool) {
        if evicts {
            self.ledger.pack();
        }
        if self.ledger.is_unsaved() {
            self.state = self.ledger.save();
        }
        for name in self.ledger.take_changed() {
            let account = self.ledger.account_mut(&name);
            if account.needs_evicted() && account.refusal().is_none() {
                account.take_back_evicted(self.disk[&name].clone());
            }
            let Some(total) = self.ledger.content(&name) else {
                self.disk.remove(&name);
                continue;
            };
            if let Some(key) = self.ledger.evictable(&name).filter(|_| evicts) {
                self.ledger.evict(key);
            }
            self.disk.insert(name, total);
        }
        self.check();
    }

    fn check(&self) {
        for module in 0..MODULES {
            let present = self.loads.iter().filter(|load| load.module == module);
            let seen = present.fold(self.gone[module], |sum, load| plus(sum, load.seen));
            let account = self.ledger.account(&name(module));
            let written = self.disk.get(&name(module)).map(words);
            let is_refused = account.is_some_and(|it| it.refusal().is_some());
            assert_eq!(is_refused, self.missed_a_hold[module]);
            if is_refused {
                assert_eq!(written, None);
            } else {
                assert_eq!(written.unwrap_or_default(), seen);
                let is_incomplete = account.is_some_and(|it| it.history().incomplete.is_some());
                assert_eq!(is_incomplete, self.lost_executions[module]);
            }
        }
    }

    fn step(&mut self, random: &mut Rng) -> Option<Self> {
        if self.loads.is_empty() || random.u8(..8) == 0 {
            self.load(random.usize(..MODULES));
            return None;
        }
        let index = random.usize(..self.loads.len());
        let load = &mut self.loads[index];
        match random.u8(..24) {
            0..9 => {
                let more = std::array::from_fn(|_| random.u64(..3));
                (load.counters, load.ran) = (plus(load.counters, more), plus(load.ran, more));
            }
            9 => {
                let reading = Err(Incomplete::HoldRanOut);
                let (moment, taken) = (Reason::Exec, Taken::Held);
                self.ledger.apply(
                    load.key,
                    Event::Read {
                        reading,
                        moment,
                        taken,
                    },
                );
            }
            10..13 => self.read(index, Reason::Interval, Taken::Running),
            13..15 if !load.key.is_on_device() => self.merge(index, random),
            15 if !load.key.is_on_device() => {
                self.ledger.apply(load.key, Event::Resetting(*START));
                (load.counters, load.ran) = Default::default();
            }
            16..18 => self.unload(index, Reason::Unload, random.u8(..8) != 0),
            18 => return Some(self.fork(random)),
            19 => self.change_agents(),
            _ => self.publish(random.bool()),
        }
        None
    }
}

#[test]
fn every_execution_is_counted_once_or_its_profile_says_why_not() {
    let mut random = Rng::with_seed(13);
    let (mut exact, mut refused, mut incomplete) = (0, 0, 0);
    for _ in 0..500 {
        let mut family = vec![Life::default()];
        for _ in 0..80 {
            let index = random.usize(..family.len());
            let child = family[index].step(&mut random);
            family.extend(child);
        }
        for mut life in family {
            while !life.loads.is_empty() {
                life.unload(0, Reason::End, true);
            }
            life.publish(false);
            for (_, account) in life.ledger.accounts() {
                match (account.refusal(), &account.history().incomplete) {
                    (Some(_), _) => refused += 1,
                    (None, Some(_)) => incomplete += 1,
                    (None, None) => exact += 1,
                }
            }
        }
    }
    let seen = (exact, refused, incomplete);
    assert!(exact > 1000 && refused > 50 && incomplete > 50, "{seen:?}");
}

/// A ledger with one host load, after these events.
fn after(events: impl IntoIterator<Item = Event>) -> Ledger {
    let mut ledger = Ledger::default();
    load_into(&mut ledger, key(0, 0), 0);
    for event in events {
        ledger.apply(key(0, 0), event);
    }
    ledger
}

fn content(mut ledger: Ledger) -> Option<Words> {
    ledger.content(&name(0)).as_ref().map(words)
}

#[test]
fn a_counter_that_falls_is_a_reset_only_where_resets_are_not_seen() {
    let forked = || Event::Forked(Some(counts([5; 4])));
    let fallen = || read([1; 4], Reason::End, Taken::Held);
    assert_eq!(content(after([forked(), fallen()])), Some([1; 4]));

    let mut ledger = after([forked(), Event::ResetsAreSeen, fallen()]);
    let cause = Incomplete::BadReading(BadReading::BelowForeign);
    assert_eq!(ledger.take_notices(), [Notice::Incomplete(name(0), cause)]);
    assert_eq!(content(ledger), None);
}

#[test]
fn a_load_that_may_have_merged_is_refused_only_if_it_goes_soon() {
    let life = |more: Option<Event>, end| {
        let last = read([7; 4], Reason::End, Taken::Held);
        let events = [Event::MayHaveMerged(*START)].into_iter().chain(more);
        content(after(events.chain([last, end])))
    };
    assert_eq!(life(None, unloaded(Reason::End, 1)), None);
    assert_eq!(life(None, unloaded(Reason::End, 60)), Some([7; 4]));
    assert_eq!(life(None, unloaded(Reason::Exec, 1)), Some([7; 4]));
    let cleared = Some(Event::HadNotMerged);
    assert_eq!(life(cleared, unloaded(Reason::End, 1)), Some([7; 4]));
}

#[test]
fn a_baseline_is_taken_off_and_its_refusal_is_not_saved() {
    let since = |now| {
        let mut ledger = after([read(now, Reason::Snapshot, Taken::Running)]);
        let baseline = Total::new(Frame::clone(&FRAME), counts([2; 4]));
        ledger.account_mut(&name(0)).set_baseline(baseline);
        let content = ledger.content(&name(0)).as_ref().map(words);
        assert_eq!(ledger.save()[0].1.refusal, None);
        (content, ledger.take_notices())
    };
    assert_eq!(since([2, 3, 4, 5]), (Some([0, 1, 2, 3]), vec![]));
    let refused = Notice::Refused(name(0), Refusal::BelowBaseline);
    assert_eq!(since([9, 9, 9, 1]), (None, vec![refused]));
}

#[test]
fn a_fall_is_a_lost_update_only_where_a_reset_would_have_been_seen() {
    let opened = || Event::WindowOpened {
        counters: counts([100; 4]).into(),
        is_flushed: false,
    };
    let seen = || Event::ResetsAreSeen;
    let at = |first| read([first, 100, 101, 105], Reason::End, Taken::Held);
    assert_eq!(content(after([opened(), at(99)])), None);
    assert_eq!(content(after([opened(), at(1)])), None);
    assert_eq!(
        content(after([opened(), seen(), at(1)])),
        Some([0, 0, 1, 5])
    );
    assert_eq!(content(after([opened(), seen(), at(0)])), None);
}

#[test]
fn a_load_that_goes_before_the_window_is_no_loss() {
    let mut ledger = after([]);
    ledger.await_window();
    ledger.apply(key(0, 0), unloaded(Reason::Exec, 0));
    assert_eq!(ledger.take_notices(), []);
    ledger.open_window();
    load_into(&mut ledger, key(0, 1), 0);
    ledger.apply(key(0, 1), unloaded(Reason::Exec, 0));
    assert_eq!(ledger.take_notices().len(), 1);
}

#[test]
fn shared_counters_are_not_added_up_over_loads() {
    let before = Some(Arc::new(counts([1; 4])));
    let mut ledger = Ledger::default();
    for (bias, now) in [(1, [3; 4]), (2, [5; 4])] {
        let shared = Event::Shared {
            before: before.clone(),
        };
        let last = read(now, Reason::Unload, Taken::Held);
        load_into(&mut ledger, key(0, bias), 0);
        for event in [shared, last, unloaded(Reason::Unload, 0)] {
            ledger.apply(key(0, bias), event);
        }
    }
    assert_eq!(content(ledger), Some([4; 4]));
}

#[test]
fn a_failed_reading_undoes_an_earlier_last_one_only_on_the_host() {
    for (module, is_incomplete) in [(0, true), (MODULES - 1, false)] {
        let mut ledger = Ledger::default();
        load_into(&mut ledger, key(module, 0), module);
        let failed = Event::Read {
            reading: Err(Incomplete::HoldRanOut),
            moment: Reason::Exit,
            taken: Taken::Held,
        };
        let last = read([7; 4], Reason::HsaShutDown, Taken::Held);
        for event in [last, failed, unloaded(Reason::End, 0)] {
            ledger.apply(key(module, 0), event);
        }
        let history = ledger.account(&name(module)).unwrap().history();
        assert_eq!(history.incomplete.is_some(), is_incomplete);
        assert_eq!(
            ledger.content(&name(module)).as_ref().map(words),
            Some([7; 4])
        );
    }
}
