//! When to read. Probes, patches or breakpoints catch what a program does, and the tracer what is
//! done to it. Each gives the collector a [`Hold`].

mod breakpoints;
mod mechanism;
mod patches;
mod probes;
mod tracer;

use std::fs::File;
use std::io;
use std::sync::{Arc, LazyLock};

pub(crate) use breakpoints::check_breakpoints;
pub(crate) use collector_common::SiteKind;
pub(crate) use mechanism::{Choice, Mechanism, Wishes, remedy_for};
pub(crate) use patches::{TrialError, try_patches};
pub(crate) use probes::events::{EventLinks, EventProbes, Passages};
pub(crate) use probes::lookout::{Holding, Lookout, Obstacle, Sighted, StartHold};
pub(crate) use probes::stalls::Stalls;
pub(crate) use probes::starts::{StartFile, StartProbes, Unprobed};
pub(crate) use probes::{Probes, ProbesError, keep_links};
pub(crate) use tracer::{Traced, Tracer, Watch};

use crate::process::{FileId, Thread, may_trace_anything};

/// Whether a set-user-id program would run without its privileges under this agent's tracer.
pub(crate) fn tracing_drops_privileges() -> bool {
    static MAY_TRACE_ANYTHING: LazyLock<bool> = LazyLock::new(may_trace_anything);
    !*MAY_TRACE_ANYTHING
}

/// Names a followed process. Unlike a pid, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessKey(pub(crate) u64);

/// A thread that waits for the agent. It goes on when this and its clones are dropped, or when its
/// time is up.
#[derive(Clone)]
pub(crate) struct Hold(Arc<dyn Waiting>);

trait Waiting: Send + Sync {
    /// Whether the thread has waited all the time until now.
    fn is_waiting(&self) -> bool;

    fn thread(&self) -> Option<Thread>;

    /// Itself, if its thread waits where it can keep a probe from being linked.
    fn blocking_links(self: Arc<Self>) -> Option<Arc<probes::wait::InProbe>> {
        None
    }
}

impl Hold {
    fn new(waiting: impl Waiting + 'static) -> Self {
        Self(Arc::new(waiting))
    }

    /// The held thread, if its id in the agent's namespace is known.
    pub(crate) fn thread(&self) -> Option<Thread> {
        self.0.thread()
    }

    /// Whether the thread has waited all the time until now.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_waiting()
    }

    /// Lets the thread go. False means that it had gone on already, so that what was read since
    /// the hold began cannot be trusted.
    pub(crate) fn release(self) -> bool {
        self.0.is_waiting()
    }
}

/// A thread at the first instruction of a site.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) kind: SiteKind,
    pub(crate) address: u64,
    pub(crate) stack: u64,
    pub(crate) arguments: [u64; 2],
}

/// The start of a function, in a process and in the file that it was mapped from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub(crate) kind: SiteKind,
    pub(crate) address: u64,
    pub(crate) file: FileId,
    pub(crate) offset: u64,
    /// Counts would be lost or wrong without it, so a lack of it is reported.
    pub(crate) needed: bool,
}

/// What makes the threads of one process wait at sites. Once it is disarmed and dropped, they
/// hold nobody.
pub(crate) trait Traps: Send {
    /// Arms `wanted`, which is all that is wanted now, most important first. Returns the sites
    /// that could not be armed, each with the cause.
    fn arm(
        &mut self,
        wanted: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> Vec<(Site, String)>;

    /// Takes out of a process that runs on what dropping this would leave there. It may be armed
    /// again.
    fn disarm(&mut self) {}

    /// Whether it must hear of [`SiteKind::Sandbox`].
    fn minds_sandbox(&self) -> bool {
        false
    }

    /// The process is about to restrict its own system calls. The next arming allows for that.
    fn note_sandbox(&mut self) {}

    /// The tracer has let the process go. The next arming allows for that.
    fn note_untraced(&mut self) {}

    /// The process has a new image, and only the thread that called exec.
    fn note_exec(&mut self);

    /// The first thread has ended, or is about to, while others go on.
    fn note_leader_gone(&mut self);

    /// Whether a thread may have passed an armed site unreported.
    fn may_have_missed(&self) -> bool;
}
