//! What a follower can be given to do.

use std::path::PathBuf;

use super::follower::Follower;
use super::gaps::Gap;
use super::life::Tracing;
use super::moments::{self, Admission};
use crate::format::Reason;
use crate::hold::{Call, Hold, SiteKind};

pub(crate) enum Job {
    /// A first job: the process was running before the agent came.
    Attach,
    /// A first job: the process is the agent's child, and has yet to exec one of these.
    AwaitExec(Vec<PathBuf>),
    /// A first job: the daemon takes it on. With what holds all its threads meanwhile.
    Admit(Admission, Option<Hold>),
    /// A first job: a followed process has made this one.
    Born {
        borrows_memory: bool,
        hold: Hold,
    },
    /// The answer to a request to be traced.
    SetTracing(Tracing),
    Exec {
        by_leader: bool,
        hold: Hold,
    },
    /// A thread is at a site.
    Call(Call, Hold),
    /// Its first thread is ending, and others go on.
    LeaderEnding,
    /// The tracer has let it go, for LeakSanitizer to trace it.
    LeakCheck {
        has_probes: bool,
        hold: Hold,
    },
    /// No thread will run again, but the memory is still there.
    Ending {
        by_signal: bool,
        hold: Hold,
    },
    /// Read it as it runs.
    Read(Reason),
    /// The agent is about to be suspended, and to let the process go.
    Disarm,
    /// The agent was suspended, and the process ran on without it.
    Unfollowed,
    /// What was postponed has waited long enough.
    Publish,
}

impl Job {
    /// Only a first job can fail, and the process is then not followed.
    pub(crate) fn run(self, follower: &mut Follower) -> anyhow::Result<()> {
        if !follower.life().is_followed() {
            return Ok(());
        }
        let mut is_near_end = false;
        let mut may_postpone = false;
        match self {
            Self::Attach => {
                moments::attach(follower, None)?;
                moments::read(follower, Reason::Attach);
            }
            Self::AwaitExec(candidates) => {
                moments::await_exec(follower, candidates);
                return Ok(());
            }
            Self::Admit(admission, pause) => {
                if !moments::admit(follower, admission, pause)? {
                    return Ok(());
                }
            }
            Self::SetTracing(tracing) => follower.set_tracing(tracing),
            Self::Born {
                borrows_memory,
                hold,
            } => {
                moments::on_birth(follower, borrows_memory, hold.clone());
                follower.keep_for_request(hold);
            }
            Self::Exec { by_leader, hold } => {
                moments::on_exec(follower, by_leader, hold.clone());
                follower.keep_for_request(hold);
            }
            Self::Call(call, hold) => {
                use SiteKind::{DeviceLoader, Exit, HostLoader, HsaFreeze, Unmap};
                is_near_end = call.kind == Exit;
                may_postpone = matches!(call.kind, HostLoader | Unmap | DeviceLoader | HsaFreeze);
                moments::on_call(follower, call, hold);
            }
            Self::LeaderEnding => _ = follower.arming().with_traps(|it| it.note_leader_gone()),
            Self::LeakCheck { has_probes, hold } => {
                moments::on_leak_check(follower, has_probes, hold);
            }
            Self::Ending { by_signal, hold } => {
                is_near_end = true;
                moments::on_ending(follower, by_signal, hold);
            }
            Self::Read(moment) => moments::read(follower, moment),
            Self::Disarm => _ = follower.arming().with_traps(|it| it.disarm()),
            Self::Unfollowed => follower.collector().note_gap(Gap::Suspended),
            Self::Publish => {}
        }
        follower.settle();
        if !(may_postpone && follower.postpone_publishing()) {
            follower.publish(is_near_end);
        }
        Ok(())
    }
}
