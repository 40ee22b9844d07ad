//! Copying counters and stacks, and entering them in the ledger. While a thread is held, bytes are
//! copied and nothing more.

use std::fmt::Display;
use std::io;
use std::time::Instant;

use tracing::warn;

use super::Collector;
use crate::counts::{Event, Incomplete, LoadKey, Reading, Taken};
use crate::follow::claim::{self, Claim, Reader};
use crate::follow::flights::loads_with_lines;
use crate::follow::flushing::Copies;
use crate::format::Reason;
use crate::hold::Hold;
use crate::image::Image;
use crate::process::{Standstill, Thread};
use crate::reading::ReadError;
use crate::stacks::Moment;

impl Collector {
    pub(in crate::follow) fn note_killed(&mut self) {
        self.flushing.note_killed();
    }

    /// Ends the claim to memory of the readings so far.
    pub(in crate::follow) fn read_for(&mut self, reader: Reader) {
        self.claim = Claim::new(reader);
    }

    fn bytes_to_read(&self, keys: impl Iterator<Item = LoadKey>) -> u64 {
        let layouts = keys.filter_map(|key| self.image()?.loads().layout(key));
        layouts.map(|layout| claim::bytes_to_read(layout)).sum()
    }

    pub(in crate::follow) fn reads_little(&self) -> bool {
        claim::is_little(self.bytes_to_read(self.ledger().loads()))
    }

    /// Whether a reading of the host's loads, if it can be left out, should be.
    pub(in crate::follow) fn is_host_in_the_way(&self) -> bool {
        let on_host = self.ledger().loads().filter(|key| !key.is_on_device());
        claim::is_in_the_way(self.bytes_to_read(on_host))
    }

    pub(in crate::follow) fn copy(
        &self,
        key: LoadKey,
        thread: Thread,
    ) -> Result<Reading, ReadError> {
        let mut copies = self.copy_these(vec![key], thread);
        copies.pop().expect("each load has its result").1
    }

    pub(in crate::follow) fn copy_these(&self, keys: Vec<LoadKey>, thread: Thread) -> Copies {
        let bytes = self.bytes_to_read(keys.iter().copied());
        let claimed = self.claim.add(bytes, self.context().store());
        let copy = |key| {
            claimed.map_err(io::Error::from)?;
            self.image().ok_or_else(ReadError::gone)?.read(key, thread)
        };
        let copy_all = |keys: Vec<_>| keys.into_iter().map(|key| (key, copy(key))).collect();
        let (on_device, on_host): (Vec<_>, _) =
            keys.into_iter().partition(|key| key.is_on_device());
        let mut copies: Copies = copy_all(on_host);
        if let Some(image) = self.image().filter(|_| !copies.is_empty())
            && let Err(cause) = image.check_unreaped(thread, self.claim.stage())
        {
            let failure = || io::Error::new(cause.kind(), cause.to_string()).into();
            copies.iter_mut().for_each(|it| it.1 = Err(failure()));
        }
        if !on_device.is_empty() {
            let (flusher, copy) = (self.context().flusher(), || copy_all(on_device));
            copies.extend((self.flushing).copy(flusher, &self.process, self.profiles(), copy));
        }
        copies
    }

    pub(in crate::follow) fn copy_where(
        &self,
        thread: Thread,
        is_wanted: impl Fn(LoadKey) -> bool,
    ) -> Copies {
        let is_leaving = |key| self.image().is_some_and(|it| it.host().is_leaving(key));
        let keys = (self.ledger().loads()).filter(|&key| is_wanted(key) && !is_leaving(key));
        self.copy_these(keys.collect(), thread)
    }

    /// Whether a report could show lines of anything that is loaded.
    pub(in crate::follow) fn has_lines(&self) -> bool {
        (self.image()).is_some_and(|it| !loads_with_lines(it).is_empty())
    }

    /// For the counters that have just been copied at a hold.
    pub(in crate::follow) fn copy_stacks(
        &mut self,
        moment: Moment,
        standstill: Standstill,
        thread: Thread,
    ) {
        if let Some(program) = &self.program {
            let files = self.recorder.context().code_files();
            (self.flights).copy(moment, standstill, (&program.image, thread), files);
        }
    }

    /// They are not those of the counters, since the hold has run out.
    pub(in crate::follow) fn forget_stacks(&mut self) {
        self.flights.forget_copy();
    }

    pub(in crate::follow) fn unwind_stacks(&mut self) {
        self.flights.unwind(self.recorder.profiles_mut());
    }

    pub(in crate::follow) fn look_up_lines(&mut self) {
        self.flights.look_up_lines(self.recorder.profiles_mut());
    }

    /// For a reading that the ledger is about to get.
    pub(in crate::follow) fn keep_frame(&mut self, key: LoadKey, reading: &Reading) {
        if let Some(image) = self.image_mut() {
            image.loads_mut().keep_frame(key, reading);
        }
    }

    fn enter(
        &mut self,
        key: LoadKey,
        reading: Result<Reading, Incomplete>,
        moment: Reason,
        taken: Taken,
    ) {
        reading.iter().for_each(|it| self.keep_frame(key, it));
        self.apply(
            key,
            Event::Read {
                reading,
                moment,
                taken,
            },
        );
    }

    /// Releases the hold, and enters what was copied if it lasted. Returns whether it did.
    pub(in crate::follow) fn enter_held(
        &mut self,
        copies: Copies,
        hold: Hold,
        moment: Reason,
        taken: Taken,
    ) -> bool {
        let was_held = self.release(hold, &moment);
        for (key, copied) in copies {
            self.note_refusal(key, &copied);
            let reading = match copied {
                Ok(_) if !was_held => Err(Incomplete::HoldRanOut),
                copied => copied.map_err(unreadable),
            };
            self.enter(key, reading, moment, taken);
        }
        was_held
    }

    /// Tells whether the hold lasted, and reports one that did not.
    pub(in crate::follow) fn release(&self, hold: Hold, moment: &dyn Display) -> bool {
        let was_held = hold.release();
        if !was_held && self.is_of_interest() {
            warn!(
                "{} went on before the reading at {moment} was done, so that was thrown away; a longer --hold-timeout avoids this",
                self.who()
            );
        }
        was_held
    }

    /// Copies from a process that no thread of is held. Also returns the thread through which it was
    /// seen.
    pub(in crate::follow) fn copy_running(&mut self) -> Option<(Thread, Copies)> {
        let thread = self.process.live_thread().ok();
        let thread = thread.filter(|&thread| self.look(thread))?;
        let is_steady =
            |key| (self.ledger().tally(key)).is_some_and(|it| !it.is_resetting(Instant::now()));
        let copies = self.copy_where(thread, is_steady);
        // What is no longer loaded now may have gone during the copy, and leaves the ledger here.
        let is_same = !self.image().is_none_or(Image::is_gone)
            && self.look(thread)
            && self.process.has_thread(thread);
        is_same.then_some((thread, copies))
    }

    pub(in crate::follow) fn enter_copies(&mut self, copies: Copies, moment: Reason, taken: Taken) {
        for (key, copied) in copies {
            self.note_refusal(key, &copied);
            self.enter(key, copied.map_err(unreadable), moment, taken);
        }
    }

    fn note_refusal(&mut self, key: LoadKey, copied: &Result<Reading, ReadError>) {
        if let Err(ReadError::Refused(refusal)) = copied {
            self.apply(key, Event::Refused(refusal.clone()));
        }
    }
}

fn unreadable(cause: ReadError) -> Incomplete {
    Incomplete::Unreadable(cause.to_string())
}
