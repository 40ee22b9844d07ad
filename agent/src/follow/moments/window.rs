//! The start and the end of a window, and what is done differently in one. The counts from before it
//! are foreign, like those that a child is forked with.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use crate::counts::{Event, Incomplete, Ledger, LoadKey, RESET_TIME, Reading, Refusal, Taken};
use crate::follow::collector::Collector;
use crate::follow::flushing::Copies;
use crate::follow::follower::Follower;
use crate::follow::window::{Start, Window};
use crate::format::Reason;
use crate::hold::Hold;
use crate::process::Thread;
use crate::reading::ReadError;
use crate::stacks::Moment;

/// A copy fails if the process calls exec meanwhile.
const ATTEMPTS: usize = 3;

/// For a process that was there before the window. Its sites are armed, so that no merge, reset or
/// unload can come unseen after its counters are read.
pub(in crate::follow) fn open_window(follower: &mut Follower, window: &Window) {
    let has_counts = follower.life().has_counts();
    let mut attempts = (0..ATTEMPTS).take_while(|_| has_counts);
    let copied = attempts.find_map(|_| copy_at_rest(follower, window, Moment::Birth));
    let collector = follower.collector();
    match copied {
        Some((copies, _)) => {
            for (key, copied) in copies {
                window.note_earlier(key);
                start_from(collector, window, key, copied);
                refuse_if_unsubtractable(collector, key);
            }
        }
        None if collector.process().live_thread().is_err() => collector.withdraw_all(),
        None => collector.apply_where(|_| true, || Event::Refused(Refusal::StartMissed)),
    }
    collector.profiles_mut().update(Ledger::open_window);
}

/// For a child that is forked in the window. Its own counters are dealt with as at any fork.
pub(super) fn inherit_window(collector: &mut Collector, window: &Window, thread: Thread) {
    // Until then its parent may have yet to say what was there before.
    let is_ready = window.is_ready();
    for key in collector.ledger().loads().collect::<Vec<_>>() {
        if !is_ready {
            window.note_earlier(key);
        }
        if is_shared(collector, key) {
            match (collector.ledger().profile_of(key)).and_then(|it| window.shared_start(it)) {
                Some(start) => apply_start(collector, key, start, false),
                None if is_ready => {}
                None => start_from(collector, window, key, collector.copy(key, thread)),
            }
        }
        if window.is_earlier(key) {
            refuse_if_unsubtractable(collector, key);
        }
    }
}

/// Takes the last reading of a process that runs on. Returns false if it cannot be seen.
pub(in crate::follow) fn close_window(follower: &mut Follower, window: &Window) -> bool {
    let ledger = follower.collector().ledger();
    let is_resetting = |key| (ledger.tally(key)).is_some_and(|it| it.is_resetting(Instant::now()));
    if ledger.loads().any(is_resetting) {
        sleep(RESET_TIME);
    }
    let Some((copies, taken)) = copy_at_rest(follower, window, Moment::Reading) else {
        return false;
    };
    follower.enter_copies(copies, Reason::Detach, taken);
    follower.collector().unwind_stacks();
    true
}

/// The program is about to clear counters that have a part of the window.
pub(super) fn keep_before_reset(
    collector: &mut Collector,
    key: LoadKey,
    hold: Hold,
    thread: Thread,
) {
    let reading = match (collector.copy(key, thread), hold.release()) {
        (Ok(reading), true) => Ok(reading),
        (Ok(_), false) => Err(Incomplete::HoldRanOut),
        (Err(cause), _) => Err(Incomplete::Unreadable(cause.to_string())),
    };
    collector.apply(key, Event::KeptBeforeReset(reading));
}

/// Where a report could show lines, the threads are stopped for this and their stacks are copied too.
fn copy_at_rest(
    follower: &mut Follower,
    window: &Window,
    moment: Moment,
) -> Option<(Copies, Taken)> {
    let is_traced = follower.is_traced();
    let collector = follower.collector();
    // A thread that waits in a probe cannot stop, and its own hold must not run out meanwhile.
    let patience = collector.context().hold_timeout()? / 4;
    let pause = (is_traced && collector.has_lines())
        .then(|| window.pause(collector.process().pid(), patience))
        .flatten();
    let (thread, copies) = collector.copy_running()?;
    if let Some(pause) = pause
        && let Some(mut standstill) = pause.standstill()
    {
        let threads = collector.process().threads().map(|it| it.len());
        standstill.is_partial |= threads.ok() != Some(standstill.threads.len());
        collector.copy_stacks(moment, standstill, thread);
        if pause.release() {
            return Some((copies, Taken::Held));
        }
        collector.forget_stacks();
    }
    Some((copies, Taken::Running))
}

fn is_shared(collector: &Collector, key: LoadKey) -> bool {
    let ledger = collector.ledger();
    (ledger.profile_of(key).and_then(|it| ledger.account(it))).is_some_and(|it| it.is_shared())
}

fn start_from(
    collector: &mut Collector,
    window: &Window,
    key: LoadKey,
    copied: Result<Reading, ReadError>,
) {
    let Some(profile) = collector.ledger().profile_of(key).cloned() else {
        return;
    };
    copied.iter().for_each(|it| collector.keep_frame(key, it));
    let is_flushed = copied.as_ref().is_ok_and(|it| it.is_flushed);
    let mut start = match copied {
        Ok(reading) => Ok(Arc::new(reading.counters)),
        Err(ReadError::Refused(refusal)) => Err(refusal),
        Err(_) => Err(Refusal::StartMissed),
    };
    if is_shared(collector, key) {
        // Other processes than these may have left it there.
        if collector.context().store().folder().contains(&profile) {
            start = Err(Refusal::ProfileIsTaken);
        }
        start = window.share_start(profile, start);
    }
    apply_start(collector, key, start, is_flushed);
}

fn apply_start(collector: &mut Collector, key: LoadKey, start: Start, is_flushed: bool) {
    let opened = |counters| Event::WindowOpened {
        counters,
        is_flushed,
    };
    collector.apply(key, start.map_or_else(Event::Refused, opened));
}

fn refuse_if_unsubtractable(collector: &mut Collector, key: LoadKey) {
    let layout = collector.image().and_then(|it| it.loads().layout(key));
    if let Some(what) = layout.and_then(|it| it.unsubtractable()) {
        collector.apply(key, Event::Refused(Refusal::NotForWindows(what)));
    }
}
