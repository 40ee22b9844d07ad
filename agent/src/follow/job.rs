//! What a follower can be given to do.

use std::path::PathBuf;

use super::claim::Reader;
use super::follower::Follower;
use super::gaps::{Doubt, Gap};
use super::life::{Step, Tracing};
use super::moments::{self, Admission};
use super::publication::When;
use crate::counts::Ledger;
use crate::format::{End, Manifest, Reason};
use crate::hold::{Call, Ending, Hold, SiteKind};
use crate::image::Image;
use crate::process::shortage;

pub(crate) enum Job {
    /// A first job: the process was running before the agent came.
    Attach,
    /// A first job: the process is the agent's child, and has yet to exec one of these.
    AwaitExec(Vec<PathBuf>),
    /// A first job: the daemon takes it on. With what holds all its threads meanwhile.
    Admit(Admission, Option<Hold>),
    /// A first job: a followed process has made this one.
    Born(Hold),
    /// The same, but it runs in that one's memory. This comes only with the next job.
    Borrow,
    /// The answer to a request to be traced.
    SetTracing(Tracing),
    Exec {
        by_leader: bool,
        hold: Hold,
    },
    /// A thread is at a site.
    Call(Call, Hold),
    /// The dynamic linker has finished a removal, and its thread has gone on.
    AfterRemoval,
    /// Its threads often stop for the tracer, and for nothing.
    StopsOften,
    /// Its only thread has forked once more.
    ForksOften(Hold),
    /// Its first thread is ending, and others go on.
    LeaderEnding,
    /// The tracer has let it go, for LeakSanitizer to trace it.
    LeakCheck {
        has_probes: bool,
        hold: Hold,
    },
    /// Another thread has ended the held one, perhaps for an exec.
    EndedBySibling(Hold),
    Ending(Ending),
    /// A thread is to wait until the jobs before this one are done.
    Release(Hold),
    /// Read it as it runs.
    Read(Reason),
    /// The agent is about to be suspended, and to let the process go.
    Disarm,
    /// The agent was suspended, and the process ran on without it.
    Unfollowed,
    /// The agent goes on after a suspension, in which no probe reported anything.
    Resumed,
    /// What was postponed has waited long enough.
    Publish,
}

impl Follower {
    /// The last job. A process that has not ended is read as it runs, for `moment`.
    pub(crate) fn finish(mut self, end: Option<End>, moment: Reason) -> Manifest {
        let window = self.collector().context().window();
        self.finish_with(end, moment, |follower| match window {
            Some(window) => moments::close_window(follower, &window),
            None => follower.read_running(moment).is_some(),
        })
    }
}

impl Job {
    /// Only a first job can fail, and the process is then not followed.
    pub(crate) fn run(self, follower: &mut Follower) -> anyhow::Result<()> {
        if !follower.life().is_followed() {
            return Ok(());
        }
        let (doubt, publishing) = (self.doubt(), self.publishing());
        let keeps_identity = matches!(self, Self::Borrow);
        follower.collector().read_for(self.reader());
        let (is_settling, shortage) = shortage::during(|| self.work(follower));
        if let Some(shortage) = shortage.filter(|_| doubt != Doubt::None) {
            follower.note_shortage(shortage, doubt);
        }
        if is_settling? {
            follower.settle();
            follower.publish(publishing);
            if !follower.collector().is_on_trial() {
                follower.collector().offer_mappings();
            }
        }
        follower.collector().read_for(Reader::Running);
        follower.collector().set_identity_is_fresh(keeps_identity);
        Ok(())
    }

    /// Whether a target waits for it as a rule, now or at its next hold.
    pub(crate) fn is_awaited(&self) -> bool {
        match self {
            Self::Attach | Self::Read(_) | Self::Publish => false,
            Self::Admit(admission, _) => admission.inode.is_some(),
            _ => true,
        }
    }

    fn reader(&self) -> Reader {
        match self {
            Self::Ending(ending) => Reader::Ending(ending.hold.downgrade()),
            Self::Born(hold)
            | Self::Exec { hold, .. }
            | Self::Call(_, hold)
            | Self::EndedBySibling(hold)
            | Self::LeakCheck { hold, .. } => Reader::Held(hold.downgrade()),
            _ => Reader::Running,
        }
    }

    /// What is in doubt if the agent runs short in it.
    fn doubt(&self) -> Doubt {
        match self {
            Self::Attach | Self::Admit(..) | Self::Born(_) => Doubt::Everything,
            // The next reading makes up for it.
            Self::Read(Reason::Interval) => Doubt::None,
            _ => Doubt::Merges,
        }
    }

    fn publishing(&self) -> When {
        use SiteKind::{DeviceLoader, Exit, HostLoader, HsaFreeze, Unmap};
        match self {
            Self::Call(call, _) => match call.kind {
                HostLoader | Unmap | DeviceLoader | HsaFreeze => When::MayWait,
                Exit => When::Soon { is_near_end: true },
                _ => When::Now,
            },
            Self::AfterRemoval => When::MayWait,
            Self::Born(_) => When::Soon { is_near_end: false },
            Self::Ending(_) => When::Soon { is_near_end: true },
            Self::Publish => When::Overdue,
            _ => When::Now,
        }
    }

    /// Returns false if nothing has been read, so that there is nothing to publish.
    fn work(self, follower: &mut Follower) -> anyhow::Result<bool> {
        match self {
            Self::Attach => {
                follower.watch_children_from_now();
                let window = follower.collector().context().window();
                if window.is_some() {
                    (follower.collector().profiles_mut()).update(Ledger::await_window);
                }
                moments::attach(follower, None)?;
                if let Some(window) = window {
                    moments::open_window(follower, &window);
                }
                moments::read(follower, Reason::Attach);
            }
            Self::AwaitExec(candidates) => {
                follower.children().watch_from_birth();
                moments::await_exec(follower, candidates);
                return Ok(false);
            }
            Self::Admit(admission, pause) => {
                follower.watch_children_from_now();
                return moments::admit(follower, admission, pause);
            }
            Self::SetTracing(tracing) => follower.set_tracing(tracing),
            Self::Borrow => {
                follower.children().watch_from_birth();
                follower.take_step(Step::Borrow);
                return Ok(false);
            }
            Self::Born(hold) => {
                follower.children().watch_from_birth();
                moments::on_birth(follower, hold.clone());
                follower.keep_for_request(hold);
            }
            Self::Exec { by_leader, hold } => {
                moments::on_exec(follower, by_leader, hold.clone());
                follower.keep_for_request(hold);
            }
            Self::Call(call, hold) => moments::on_call(follower, call, hold),
            Self::AfterRemoval => moments::after_removal(follower),
            Self::StopsOften => {
                follower.try_to_untrace_threads();
                return Ok(false);
            }
            Self::ForksOften(hold) => follower.arm_for_children(&hold),
            Self::LeaderEnding => _ = follower.arming().with_traps(|it| it.note_leader_gone()),
            Self::LeakCheck { has_probes, hold } => {
                moments::on_leak_check(follower, has_probes, hold);
            }
            Self::EndedBySibling(hold) => moments::on_ended_by_sibling(follower, hold),
            Self::Ending(ending) => moments::on_ending(follower, ending),
            Self::Release(hold) => {
                drop(hold);
                return Ok(false);
            }
            Self::Read(moment) => moments::read(follower, moment),
            Self::Disarm => _ = follower.arming().with_traps(|it| it.disarm()),
            Self::Unfollowed => {
                follower.children().stop_watching();
                follower.collector().note_gap(Gap::Suspended);
                follower.collector().note_missed_processes(&Gap::Suspended);
            }
            Self::Resumed => {
                (follower.collector().image_mut().into_iter()).for_each(Image::doubt_removal);
                return Ok(false);
            }
            Self::Publish => {}
        }
        Ok(true)
    }
}
