//! Which moment each kind of site stands for.

use std::time::Instant;

use super::{exec, exit, hsa, linker, pools, window};
use crate::counts::Event;
use crate::follow::follower::Follower;
use crate::follow::life::Life;
use crate::hold::{Call, Hold, SiteKind};
use crate::process::Thread;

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
        SiteKind::Reset => on_reset(follower, call, hold, thread),
    }
}

fn on_reset(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    let is_repeated = follower.is_reset_repeated(call, &hold);
    let collector = follower.collector();
    let Some((image, module)) =
        (collector.image()).and_then(|it| Some((it, it.host().at(call.address)?)))
    else {
        return;
    };
    let key = module.key;
    // A parent that forks often has this site only for its children.
    if image.forks_often() && !collector.ledger().minds_reset(key) {
        return;
    }
    // The runtime clears its section, and not the file (`%c`) that has taken its place.
    if !image.loads().counts_in_memory(key) {
        return;
    }
    if collector.context().counts_through_resets() && !is_repeated {
        window::keep_before_reset(collector, key, hold, thread);
    }
    collector.apply(key, Event::Resetting(Instant::now()));
}
