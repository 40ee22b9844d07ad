//! The end of a process: its call of `exit`, a leak check, and the tracer's last stop.

use tracing::{debug, warn};

use crate::counts::{Event, Incomplete, Ledger, Refusal};
use crate::follow::follower::Follower;
use crate::follow::gaps::Gap;
use crate::follow::life::{Life, Step, Tracing};
use crate::follow::untraced::{Others, await_others};
use crate::format::Reason;
use crate::hold::{Call, Ending, Hold, SiteKind};
use crate::process::Thread;

pub(super) fn on_exit_call(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    // In a static program this is the first hold since an exec that no tracer told of.
    if !follower.is_traced() && follower.collector().look(thread) {
        follower.arm(thread);
    }
    let module = (follower.collector().image()).and_then(|it| it.host().at(call.address));
    if module.is_some_and(|module| module.defines(SiteKind::Exit)) {
        follower.take_step(Step::Exit);
    }
    // The runtimes merge after this call, and before `_exit`.
    if call.kind == SiteKind::Exit {
        (follower.collector().profiles_mut()).update(Ledger::rule_out_earlier_merges);
    }
    follower.read_held(hold, Some(call), thread, Reason::Exit);
}

/// The tracer has let the process go, for LeakSanitizer to trace it. Probes go on working.
pub(in crate::follow) fn on_leak_check(follower: &mut Follower, has_probes: bool, hold: Hold) {
    let thread = follower.thread_of(&hold);
    debug!(
        "{} is let go for its leak check",
        follower.collector().who()
    );
    follower.set_tracing(Tracing::Off);
    follower.arming().with_traps(|traps| traps.note_untraced());
    if has_probes {
        follower.arm(thread);
    }
    follower.read_held(hold, None, thread, Reason::Exit);
    if has_probes {
        return;
    }
    if follower.life() != Life::Exiting {
        follower.collector().note_gap(Gap::LeakCheck);
        (follower.collector()).apply_where(|_| true, || Event::Lost(Incomplete::LetGoForLeakCheck));
    }
    follower.take_step(Step::LetGo);
}

pub(in crate::follow) fn on_ending(follower: &mut Follower, ending: Ending) {
    let Ending {
        by_signal,
        has_forked,
        has_untraced,
        hold,
    } = ending;
    if follower.life() == Life::Borrowing {
        return;
    }
    let thread = follower.thread_of(&hold);
    match has_untraced.then(|| await_others(follower.process(), thread, !by_signal)) {
        Some(Others::InExec) => return on_unseen_exec(follower, hold, thread),
        Some(Others::StillThere) => follower.report(Gap::ThreadRanOn),
        Some(Others::Gone) | None => {}
    }
    follower.note_end();
    if !has_forked {
        follower.check_for_missed_children(thread);
    }
    // A runtime merges as the process exits, and before that only if the program asks it to.
    let may_have_merged = follower.may_miss_merges() && !by_signal;
    if by_signal {
        follower.collector().note_killed();
    }
    follower.read_held(hold, None, thread, Reason::End);
    let may_miss_merges = follower.may_miss_merges();
    let collector = follower.collector();
    if may_have_merged {
        collector.apply_to_merging_loads(|| Event::Refused(Refusal::MergeMissed));
    } else if may_miss_merges
        && (collector.image()).is_some_and(|it| it.merging_loads().next().is_some())
    {
        warn!(
            "{}: no merge could be seen, so if it wrote its own profile to a pool (%m), the pool's counts are included",
            collector.who()
        );
    }
}

/// The new image will run in a thread that is not traced. A daemon sees it as it sees any other.
fn on_unseen_exec(follower: &mut Follower, hold: Hold, thread: Thread) {
    follower.report(Gap::UnseenExec);
    follower.ask_to_let_go(hold.clone());
    follower.read_held(hold, None, thread, Reason::Exec);
    follower.take_step(Step::Dismiss);
}
