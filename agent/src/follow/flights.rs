//! Telling a process's ledger which calls were under way at its birth and at its readings.

use std::collections::HashMap;

use crate::counts::{Event, LoadKey};
use crate::format::Name;
use crate::image::Image;
use crate::process::{Standstill, Thread};
use crate::stacks::{CodeFile, CodeFiles, Moment, Stacks};
use crate::store::Profiles;

#[derive(Default)]
pub(super) struct Flights {
    /// With the loads that they were copied for.
    copied: Option<(Stacks, Vec<LoadKey>)>,
    /// Of the profiles that have frames.
    files: HashMap<Name, CodeFile>,
}

/// The loads whose lines a report could show.
pub(super) fn loads_with_lines(image: &Image) -> Vec<LoadKey> {
    let modules = image.host().iter().filter(|it| it.file.may_have_lines);
    modules.map(|it| it.key).collect()
}

impl Flights {
    /// The process waits meanwhile.
    pub(super) fn copy(
        &mut self,
        moment: Moment,
        standstill: Standstill,
        (image, thread): (&Image, Thread),
        files: &CodeFiles,
    ) {
        let stacks = Stacks::copy(moment, standstill, (image.host(), thread), files);
        self.copied = Some((stacks, loads_with_lines(image)));
    }

    pub(super) fn forget_copy(&mut self) {
        self.copied = None;
    }

    /// For after the hold, and before any other reading.
    pub(super) fn unwind(&mut self, profiles: &mut Profiles) {
        let Some((stacks, loads)) = self.copied.take() else {
            return;
        };
        for (key, flight, file) in stacks.unwind(&loads) {
            (self.files).extend(profiles.ledger().profile_of(key).cloned().zip(file));
            let event = match stacks.moment() {
                Moment::Birth => Event::BornIn(flight),
                Moment::Reading => Event::StoppedIn(flight),
            };
            profiles.apply(key, event);
        }
    }

    /// This can take long, so it is for a process that will come to no more holds.
    pub(super) fn look_up_lines(&mut self, profiles: &mut Profiles) {
        for (name, file) in self.files.drain() {
            profiles
                .update(|ledger| ledger.place_frames(&name, |addresses| file.places(addresses)));
        }
    }
}
