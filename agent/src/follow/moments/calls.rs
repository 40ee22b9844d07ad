//! Which moment each kind of site stands for.

use std::time::Instant;

use super::{exec, exit, hsa, linker, pools};
use crate::counts::Event;
use crate::follow::follower::Follower;
use crate::follow::life::Life;
use crate::hold::{Call, Hold, SiteKind};

pub(in crate::follow) fn on_call(follower: &mut Follower, call: Call, hold: Hold) {
    let thread = follower.thread_of(&hold);
    match call.kind {
        SiteKind::Exec | SiteKind::ExecDescriptor => {
            exec::on_exec_call(follower, call, hold, thread);
        }
        // The tracer goes on to the system call, and tells of that.
        SiteKind::RawExec => {}
        // The tracer has taken the thread, and will tell of the child.
        SiteKind::Spawn | SiteKind::Clone => {}
        _ if follower.life() == Life::Borrowing => {}
        SiteKind::HostLoader => linker::on_change(follower, call, hold, thread),
        SiteKind::Unmap => linker::on_unmap(follower, call, hold, thread),
        SiteKind::DeviceLoader | SiteKind::HsaFreeze => {
            hsa::on_change(follower, call, hold, thread);
        }
        SiteKind::HsaShutDown => hsa::on_shut_down(follower.collector(), hold, thread),
        SiteKind::Exit | SiteKind::ImmediateExit | SiteKind::LeakCheck => {
            exit::on_exit_call(follower, call, hold, thread);
        }
        SiteKind::PoolOpen | SiteKind::Merge => pools::on_merge(follower, call, hold, thread),
        SiteKind::Sandbox => follower.note_sandbox(thread),
        SiteKind::Reset => {
            let collector = follower.collector();
            if let Some(module) = collector.image().and_then(|it| it.host().at(call.address)) {
                collector.apply(module.key, Event::Resetting(Instant::now()));
            }
        }
    }
}
