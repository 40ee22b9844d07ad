//! Taking readings, of a held process and of a running one. While a thread is held, bytes are
//! copied and nothing more.

use std::sync::Arc;

use tracing::{debug, warn};

use super::follower::Follower;
use super::load::{Copied, LoadKey};
use crate::hold::Hold;
use crate::process::{HostMemory, Thread};
use crate::reading::{self, ReadError};
use crate::store::Reason;

pub(super) type Copies = Vec<(LoadKey, Result<Copied, ReadError>)>;

impl Follower {
    pub(super) fn copy(&self, key: LoadKey, thread: Thread) -> Result<Copied, ReadError> {
        let (Some(image), Some(load)) = (&self.image, self.ledger.load(key)) else {
            return Err(ReadError::Unreadable(nix::Error::ESRCH.into()));
        };
        match key.is_on_device() {
            true => load.copy(&image.memory, true),
            false => load.copy(&HostMemory(thread), false),
        }
    }

    pub(super) fn copy_where(&self, thread: Thread, is_wanted: impl Fn(LoadKey) -> bool) -> Copies {
        let keys = self
            .ledger
            .loads()
            .map(|(key, _)| key)
            .filter(|&key| is_wanted(key));
        keys.map(|key| (key, self.copy(key, thread))).collect()
    }

    /// Records that are read now need not be read during a hold. Those that have addresses in them
    /// are whole only once they are relocated, and a daemon cannot afford a copy for each process.
    pub(super) fn read_frames_ahead(&mut self, thread: Thread, is_relocated: bool) {
        let may_have_addresses = is_relocated && self.ledger.context.policy.get().is_none();
        let came = self
            .image
            .as_mut()
            .map(|image| std::mem::take(&mut image.came));
        let frames = came.into_iter().flatten().filter_map(|key| {
            let load = self.ledger.load(key)?;
            let shared = (load.layout.unrelocated_records())
                .filter(|_| load.layout.sections().vtables.len == 0);
            if load.frame.as_ref().is_some_and(|frame| frame.is_settled)
                || !(may_have_addresses || shared.is_some())
            {
                return None;
            }
            let frame = load.read_frame(&HostMemory(thread)).ok()?;
            (may_have_addresses || Arc::ptr_eq(shared?, &frame.records)).then_some((key, frame))
        });
        for (key, frame) in frames.collect::<Vec<_>>() {
            self.ledger.load_mut(key).expect("it was just read").frame = Some(frame);
        }
    }

    pub(super) fn prepare_buffers(&self) {
        let loads = self.ledger.loads();
        reading::prepare_buffers(loads.map(|(_, load)| load.layout.counter_region().len as usize));
    }

    /// Releases the hold, and enters what was copied if it lasted. The copies are final: a load
    /// that is found gone after them has lost nothing.
    pub(super) fn enter_held(
        &mut self,
        copies: Copies,
        hold: Hold,
        moment: Reason,
        announce: bool,
    ) {
        let was_held = self.release(hold, &moment);
        for (key, copied) in copies {
            let entered = match copied {
                Ok(_) if !was_held => Err("the reading outlasted its hold".into()),
                Ok(copied) => self
                    .ledger
                    .enter(key, copied, announce.then_some(moment))
                    .map_err(String::from),
                Err(cause) => Err(cause.to_string()),
            };
            if self.ledger.load(key).is_none() {
                continue;
            }
            let had_final = self.ledger.finals.remove(&key);
            match entered {
                // After `hsa_shut_down` its memory may be gone while the list still names it.
                Err(_) if had_final && key.is_on_device() => _ = self.ledger.finals.insert(key),
                Err(cause) if moment == Reason::End => self.ledger.fall_short(key, &cause),
                Err(cause) => debug!("{}: no reading at {moment}: {cause}", self.ledger.who()),
                Ok(()) => _ = self.ledger.finals.insert(key),
            }
        }
    }

    /// Tells whether the hold lasted, and reports one that did not.
    pub(super) fn release(&mut self, hold: Hold, moment: &dyn std::fmt::Display) -> bool {
        let was_held = hold.release();
        if !was_held
            && self
                .image
                .as_ref()
                .is_some_and(|image| image.is_of_interest())
        {
            warn!(
                "{} went on before the reading at {moment} was done, so that was thrown away; a longer --hold-timeout avoids this",
                self.ledger.who()
            );
        }
        was_held
    }

    /// Reads a process that no thread of is held. Returns the thread through which it was seen.
    pub(super) fn read_running(&mut self, reason: Reason) -> Option<Thread> {
        let thread = self.process.live_thread().ok();
        let thread = thread.filter(|&thread| self.look(thread))?;
        let copies = self.copy_where(thread, |key| {
            self.ledger
                .load(key)
                .is_some_and(|load| !load.tally.is_resetting())
        });
        // What is no longer loaded now may have gone during the copy, and leaves the ledger here.
        if self
            .image
            .as_ref()
            .is_none_or(|image| image.memory.is_gone())
            || !self.look(thread)
            || !self.process.has_thread(thread)
        {
            return None;
        }
        self.check_for_misses();
        for (key, copied) in copies {
            let entered = copied
                .map_err(|cause| cause.to_string())
                .and_then(|copied| {
                    self.ledger
                        .enter(key, copied, Some(reason))
                        .map_err(String::from)
                });
            match entered {
                Err(cause) if matches!(reason, Reason::Snapshot | Reason::Detach) => {
                    self.ledger.fall_short(key, &cause);
                }
                Err(cause) => debug!("{}: no reading: {cause}", self.ledger.who()),
                Ok(()) => {}
            }
        }
        Some(thread)
    }
}
