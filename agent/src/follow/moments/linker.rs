//! The holds at which the dynamic linker changes what is loaded.

use std::collections::HashSet;

use tracing::debug;

use crate::counts::Taken;
use crate::follow::collector::{Collector, Program};
use crate::follow::flushing::Copies;
use crate::follow::follower::Follower;
use crate::format::Reason;
use crate::hold::{Call, Hold};
use crate::image::{Image, Touched};
use crate::process::{Address, HostMemory, ListState, LoaderList, Thread};

pub(super) fn on_change(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    let (notifier, memory) = (call.address, HostMemory(thread));
    let state = (follower.collector().image())
        .and_then(|image| LoaderList::host_state(&memory, image.host().host_list(notifier)?).ok());
    // The state may then be that of a later change, and an earlier one is unseen.
    if !hold.is_waiting() || follower.arming().may_have_missed() {
        forget_list(follower.collector());
    }
    follower.collector().update(thread, Image::drop_leaving);
    match state {
        Some(ListState::Adding) => {}
        Some(ListState::Deleting) => before_removal(follower, notifier, hold, thread),
        _ => after_change(follower, notifier, hold, thread),
    }
}

/// The linker may be in its next change by now, and may have put the same library at the same place. So
/// nothing is looked at, unless a hold at `munmap` has run out.
pub(in crate::follow) fn after_removal(follower: &mut Follower) {
    // A probe's word can come after the tracer's.
    let runs_on = !follower.has_ended();
    let collector = follower.collector();
    let end_removal = |image: &mut Image| {
        image.drop_leaving();
        image.linker_mut().end_removal()
    };
    let is_settled = collector.update(collector.process().leader(), end_removal);
    if is_settled == Some(false)
        && let Ok(thread) = collector.process().live_thread()
    {
        forget_list(collector);
        collector.look(thread);
    }
    if runs_on {
        resume_counting(collector);
    }
}

fn resume_counting(collector: &mut Collector) {
    (collector.profiles_mut()).update(|ledger| ledger.resume_counting(|key| !key.is_on_device()));
}

fn forget_list(collector: &mut Collector) {
    if let Some(image) = collector.image_mut() {
        image.linker_mut().forget_list();
    }
}

/// Runs an update of a few libraries. Returns false if everything must be looked at.
fn update_some(
    collector: &mut Collector,
    thread: Thread,
    update: impl FnOnce(&mut Image) -> Option<()>,
) -> bool {
    collector.update(thread, update).flatten().is_some()
        && collector.program().is_some_and(|it| !it.armed.is_stale())
}

/// The linker does not say which library is about to go. Unless its `munmap` will, each that could
/// is read.
fn before_removal(follower: &mut Follower, notifier: Address, hold: Hold, thread: Thread) {
    if let Some(program) = follower.collector().program_mut() {
        program.image.linker_mut().begin_removal();
        if program.image.unmaps_at(notifier, program.armed.unmap()) {
            return;
        }
    }
    if !follower.collector().look(thread) || follower.is_turned_down(thread) {
        return;
    }
    let collector = follower.collector();
    debug!("{}: reading each library that could go", collector.who());
    let modules = collector
        .image()
        .into_iter()
        .flat_map(|it| it.host().iter());
    let permanent: HashSet<_> = (modules.filter(|it| it.is_permanent).map(|it| it.key)).collect();
    let copies = collector.copy_where(thread, |key| {
        !key.is_on_device() && !permanent.contains(&key)
    });
    collector.enter_held(copies, hold, Reason::Unload, Taken::HeldInCase);
}

/// The loads stay in the ledger until the removal is over or they are seen to be gone: a look before
/// the call is carried out would take them for new ones.
pub(super) fn on_unmap(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    let [start, len] = call.arguments;
    let range = Address::new(start).range(len);
    let collector = follower.collector();
    let Some(image) = collector.image_mut() else {
        return;
    };
    let state = (image.host().host_list(call.address))
        .and_then(|list| LoaderList::host_state(&HostMemory(thread), list).ok());
    let is_removal = state == Some(ListState::Deleting);
    if is_removal {
        image.linker_mut().begin_removal();
    }
    // The linker also unmaps its cache, and the slack around an aligned library.
    if !image.linker().is_removing() && image.host().within(range.clone()).next().is_none() {
        return;
    }
    let is_known = is_removal && image.knows_library_at(range.start);
    (image.linker_mut()).note_unmap(range.clone(), HostMemory(thread));
    let touched = Touched {
        ranges: Vec::from_iter((!is_known).then(|| range.clone())),
        entries: Vec::new(),
    };
    let is_seen = update_some(collector, thread, |it| it.update_host_in(thread, &touched));
    if !is_seen && !collector.look(thread) || follower.is_turned_down(thread) {
        return;
    }
    let collector = &*follower.collector();
    let Some(Program { image, armed, .. }) = collector.program() else {
        return;
    };
    let modules = || image.host().within(range.clone());
    let copies: Copies = modules()
        .filter(|module| collector.ledger().tally(module.key).is_some())
        .map(|module| (module.key, collector.copy(module.key, thread)))
        .collect();
    if modules().any(|module| armed.depend_on(module, collector.ledger())) {
        follower.renew_linker_steps();
    }
    let collector = follower.collector();
    let taken = if is_removal {
        Taken::Held
    } else {
        Taken::HeldInCase
    };
    if collector.enter_held(copies, hold, Reason::Unload, taken)
        && is_removal
        && let Some(image) = collector.image_mut()
    {
        image.mark_leaving(range);
    }
}

fn after_change(follower: &mut Follower, notifier: Address, hold: Hold, thread: Thread) {
    let collector = follower.collector();
    let unmap = collector.program().and_then(|it| it.armed.unmap());
    let unmapping = |it: &Collector| it.image().map(|image| image.linker().unmapping());
    let unmapping_before = unmapping(collector);
    let is_seen = update_some(collector, thread, |it| {
        it.follow_linker(thread, notifier, unmap)
    });
    if !is_seen && !collector.look(thread) || follower.is_turned_down(thread) {
        return;
    }
    let Some(program) = follower.collector().program_mut() else {
        return;
    };
    if !is_seen {
        let list = program.image.host().host_list(notifier);
        (program.image.linker_mut()).find_end_of_list(list, HostMemory(thread));
    }
    let has_started = program.image.end_start();
    if has_started || !is_seen {
        program.armed.mark_stale();
    }
    follower.arm_if_due(thread, Some(&hold));
    if unmapping(follower.collector()) != unmapping_before {
        follower.renew_linker_steps();
    }
    follower.check_untraced_threads(Some(&hold));
    if !follower.collector().release(hold, &"a library's load") {
        follower.note_late_arming();
        forget_list(follower.collector());
    }
    let collector = follower.collector();
    resume_counting(collector);
    // At the start all is relocated. A daemon cannot afford a copy of the records for each process.
    let also_with_addresses = has_started && !collector.context().is_daemon();
    if let Some(image) = collector.image_mut() {
        (image.loads_mut()).read_frames_ahead(HostMemory(thread), also_with_addresses);
    }
}
