//! A fork. The child's counters hold what its parent has run, which is not its own.

use super::window::inherit_window;
use crate::counts::{Event, Refusal};
use crate::events::Origin;
use crate::follow::follower::Follower;
use crate::follow::gaps::Gap;
use crate::hold::Hold;
use crate::stacks::Moment;

pub(in crate::follow) fn on_birth(follower: &mut Follower, hold: Hold) {
    let thread = follower.thread_of(&hold);
    let collector = follower.collector();
    let Ok(program) = collector.open_image(thread) else {
        return;
    };
    program.is_admitted = true;
    collector.events_mut().set_origin(Origin::Fork);
    let _ = collector.update_host(thread);
    collector.update(thread, |image| image.disown_code_objects(thread));
    let is_inherited = |key| (collector.image()).is_some_and(|it| it.loads().counts_in_memory(key));
    let copies = collector.copy_where(thread, is_inherited);
    let inherited: Vec<_> = copies.iter().map(|&(key, _)| key).collect();
    for (key, copied) in copies {
        copied.iter().for_each(|it| collector.keep_frame(key, it));
        collector.apply(key, Event::Forked(copied.ok().map(|it| it.counters)));
    }
    if let Some(window) = collector.context().window() {
        inherit_window(collector, &window, thread);
    }
    if let Some(standstill) = hold.standstill().filter(|_| collector.has_lines()) {
        collector.copy_stacks(Moment::Birth, standstill, thread);
    }
    follower.arm_during(thread, Some(&hold));
    let collector = follower.collector();
    if !collector.release(hold, &"its birth") {
        collector.note_gap(Gap::HoldRanOut);
        for key in inherited {
            collector.apply(key, Event::Refused(Refusal::ForkMissed));
        }
    }
}
