//! What the tracer reports.

use std::sync::LazyLock;

use crate::hold::{Hold, Trapped};
use crate::process::may_trace_anything;

/// What happened to a process.
pub(crate) enum Traced {
    /// A followed process made this one, which has not run yet.
    Born {
        borrows_memory: bool,
        hold: Hold,
    },
    /// It has a new image, which has not run yet.
    Exec {
        by_leader: bool,
        hold: Hold,
    },
    /// A thread has come to a patch, a breakpoint, or a watched system call.
    Trapped(Trapped),
    /// It is about to trace itself, so it is being let go.
    LeakCheck(Hold),
    /// Every thread has stopped for this signal. Children of the agent are reported even if not
    /// traced.
    Stopped(i32),
    /// Its other threads stop often, for signals and for new threads. Answer with
    /// [`Tracer::keep_leader_alone`](super::Tracer::keep_leader_alone) if they can be let go.
    StopsOften,
    /// Its only thread has just forked, as often as makes it worth preparing for more. The children would inherit its patches.
    ForksOften(Hold),
    /// Its first thread is ending, and others go on.
    LeaderEnding,
    /// Another thread has ended this one, perhaps for an exec. The old memory is still there.
    EndedBySibling(Hold),
    Ending(Ending),
    /// After [`Self::Ending`] by a signal, its first thread has come to its end too. The GPU's driver
    /// finds a process only while that thread has its memory.
    LeaderKilled(Hold),
    /// It is gone, with this status. Children of the agent are reported even if not traced.
    Ended(i32),
}

/// No thread of a process will run again, but its memory is still there.
pub(crate) struct Ending {
    pub(crate) by_signal: bool,
    /// The tracer has seen it make a process.
    pub(crate) has_forked: bool,
    /// Threads that are not traced may have yet to end, and one of them may be calling exec.
    pub(crate) has_untraced: bool,
    pub(crate) hold: Hold,
}

/// Whether a set-user-id program would run without its privileges under this agent's tracer.
pub(crate) fn tracing_drops_privileges() -> bool {
    static MAY_TRACE_ANYTHING: LazyLock<bool> = LazyLock::new(may_trace_anything);
    !*MAY_TRACE_ANYTHING
}
