//! The holds at which the HSA runtime changes what is loaded.

use crate::counts::{LoadKey, Taken};
use crate::follow::collector::Collector;
use crate::follow::follower::Follower;
use crate::follow::gaps::Gap;
use crate::format::Reason;
use crate::hold::{Call, Hold, SiteKind};
use crate::process::{HostMemory, ListState, LoaderList, Thread};

/// The runtime frees a code object only after it has told of the list without it. So the one that
/// goes is known by then, and the others need not be read.
pub(super) fn on_change(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    let collector = follower.collector();
    if !hold.is_waiting() {
        collector.note_gap(Gap::HoldRanOut);
    }
    let Some(image) = collector.image_mut() else {
        return;
    };
    let change = (image.host().device_lists())
        .filter_map(|list| Some(LoaderList::read(&HostMemory(thread), list).ok()?.state))
        .find(|&state| state != ListState::Consistent);
    let notifiers = image.code_objects().notifiers().len();
    let has_started = notifiers == image.host().device_lists().count();
    if let Some(change) = change.filter(|_| has_started) {
        image.begin_device_change(change);
        // One that could not be read when it came may be about to go.
        if image.code_objects().has_unread() {
            let gone = collector.update_code_objects(thread);
            collector.unload(gone, Reason::Unload);
        }
        return;
    }
    if call.kind == SiteKind::HsaFreeze && has_started || collector.end_device_addition(thread) {
        return;
    }
    let gone = collector.update_code_objects(thread);
    if (collector.image()).is_some_and(|it| it.code_objects().notifiers().len() != notifiers) {
        follower.arm(thread);
        if !hold.is_waiting() {
            follower.collector().note_gap(Gap::HoldRanOut);
        }
    }
    let collector = follower.collector();
    let copies = collector.copy_these(gone.clone(), thread);
    collector.enter_held(copies, hold, Reason::Unload, Taken::Held);
    collector.unload(gone, Reason::Unload);
}

pub(super) fn on_shut_down(collector: &mut Collector, hold: Hold, thread: Thread) {
    collector.events_mut().runtime_shuts_down();
    collector.look(thread);
    let copies = collector.copy_where(thread, LoadKey::is_on_device);
    collector.enter_held(copies, hold, Reason::HsaShutDown, Taken::Held);
}
