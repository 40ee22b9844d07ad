//! The holds at which the HSA runtime changes what is loaded.

use super::follower::Follower;
use super::gaps::LATE;
use crate::hold::{Hold, SiteKind};
use crate::process::{HostMemory, ListState, LoaderList, Thread};
use crate::store::Reason;

impl Follower {
    /// The runtime frees a code object only after it has told of the list without it. So the one
    /// that goes is known by then, and the others need not be read.
    pub(super) fn on_device_change(&mut self, kind: SiteKind, hold: Hold, thread: Thread) {
        if !hold.is_waiting() {
            self.note_gap(LATE);
        }
        let Some(image) = &mut self.image else {
            return;
        };
        let memory = HostMemory(thread);
        let change = (image.device_lists())
            .filter_map(|list| Some(LoaderList::read(&memory, list).ok()?.state))
            .find(|&state| state != ListState::Consistent);
        let has_started = image.devices.notifiers.len() == image.device_lists().count();
        if change.is_some() && has_started {
            image.devices.is_adding = change == Some(ListState::Adding);
            return;
        }
        if kind == SiteKind::HsaFreeze && has_started
            || std::mem::take(&mut image.devices.is_adding)
                && image.append_code_objects(thread, &mut self.ledger)
        {
            return;
        }
        let had_notifiers = image.devices.notifiers.len();
        let went = image.update_code_objects(thread, &mut self.ledger);
        if image.devices.notifiers.len() != had_notifiers {
            self.arm(thread);
            if !hold.is_waiting() {
                self.note_gap(LATE);
            }
        }
        let copies = went
            .iter()
            .map(|&key| (key, self.copy(key, thread)))
            .collect();
        self.enter_held(copies, hold, Reason::Unload, true);
        went.into_iter()
            .for_each(|key| self.ledger.close(key, Reason::Unload));
    }
}
