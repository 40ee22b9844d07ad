//! The thread that merges the agent's own events with the probes' records, in the order of time.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use collector_common::events::Passage;

use super::calls::Library;
use super::kind::{Kind, Source};
use super::line::{Stamp, monotonic_ns};
use super::names::{KernelFile, KernelNames};
use super::sink::Sink;
use crate::hold::Passages;

/// How often the ring is looked at while any probe is armed. It holds some 60,000 records.
const POLL_PERIOD: Duration = Duration::from_millis(10);

pub(super) enum Note {
    /// An event of the agent's own: its kind, the ending of its name, and its fields.
    Own(Kind, &'static str, serde_json::Value),
    /// Probes whose cookies have this key are about to be armed.
    LibraryCame(u64, Library),
    KernelsCame(u64, KernelFile),
    /// What came with this key is gone.
    Went(u64),
}

#[derive(Default)]
struct Pending {
    notes: Vec<(Stamp, Note)>,
    is_closed: bool,
}

/// Where workers leave notes. The relay never waits for the reader, so they do not pile up.
#[derive(Default)]
pub(super) struct Inbox {
    pending: Mutex<Pending>,
    changed: Condvar,
}

impl Inbox {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().expect("no holder panics")
    }

    pub(super) fn post(&self, pid: i32, note: Note) {
        let mut pending = self.pending();
        pending.notes.push((Stamp::now(pid), note));
        self.changed.notify_one();
    }

    pub(super) fn close(&self) {
        self.pending().is_closed = true;
        self.changed.notify_one();
    }

    /// Every note up to the time that is returned with them.
    fn take(&self, longest_wait: Duration) -> (Pending, u64) {
        let is_idle = |pending: &mut Pending| pending.notes.is_empty() && !pending.is_closed;
        let waited = (self.changed).wait_timeout_while(self.pending(), longest_wait, is_idle);
        let mut pending = waited.expect("no holder panics").0;
        (std::mem::take(&mut *pending), monotonic_ns())
    }
}

pub(super) struct Relay {
    sink: Sink,
    passages: Option<Passages>,
    /// A record that is later than the notes so far.
    early: Option<(Passage, Vec<u8>)>,
    lost: u64,
    libraries: HashMap<u64, Library>,
    kernels: KernelNames,
}

impl Relay {
    pub(super) fn new(sink: Sink, passages: Option<Passages>) -> Self {
        Self {
            sink,
            passages,
            early: None,
            lost: 0,
            libraries: HashMap::new(),
            kernels: KernelNames::default(),
        }
    }

    pub(super) fn run(mut self, inbox: &Inbox) {
        loop {
            let is_probing = !self.libraries.is_empty();
            let (pending, now) = inbox.take(if is_probing {
                POLL_PERIOD
            } else {
                Duration::MAX
            });
            for (stamp, note) in pending.notes {
                self.pass_on_until(stamp.monotonic_ns);
                match note {
                    Note::Own(kind, ending, details) => {
                        self.sink.emit(Source::Agent, kind, ending, stamp, &details);
                    }
                    Note::LibraryCame(key, library) => drop(self.libraries.insert(key, library)),
                    Note::KernelsCame(key, file) => self.kernels.add(stamp.pid, key, file),
                    Note::Went(key) => {
                        self.libraries.remove(&key);
                        self.kernels.remove(stamp.pid, key);
                    }
                }
            }
            self.pass_on_until(now);
            if let Some(lost) = self.passages.as_ref().map(Passages::lost) {
                (self.sink.output).count_lost(lost.saturating_sub(self.lost));
                self.lost = self.lost.max(lost);
            }
            self.sink.output.flush();
            if pending.is_closed {
                return;
            }
        }
    }

    fn pass_on_until(&mut self, time: u64) {
        let mut count = 0_u32;
        while let Some((passage, name)) =
            self.early.take().or_else(|| self.passages.as_mut()?.next())
        {
            if passage.started.max(passage.ended) > time {
                self.early = Some((passage, name));
                return;
            }
            if let Some(library) = self.libraries.get_mut(&passage.cookie.process()) {
                library.report(&passage, &name, &mut self.kernels, &self.sink);
            }
            count += 1;
            if count.is_multiple_of(1024) {
                self.sink.output.flush();
            }
        }
    }
}
