//! A reading that no hold asks for: at an interval, or as the agent comes or goes.

use crate::follow::follower::Follower;
use crate::follow::life::{Life, Step};
use crate::format::Reason;

pub(in crate::follow) fn read(follower: &mut Follower, moment: Reason) {
    // It may have come to its exec while the agent was suspended.
    if follower.life() == Life::Borrowing && !follower.process().is_unexeced_fork() {
        follower.take_step(Step::Exec);
    }
    match follower.read_running(moment) {
        Some(thread) if moment == Reason::Interval => follower.arm_if_due(thread, None),
        Some(thread) => follower.arm(thread),
        None => {}
    }
}
