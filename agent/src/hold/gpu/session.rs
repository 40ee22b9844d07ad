//! The time in which the agent is a process's GPU debugger. If the agent dies in it, the driver ends
//! it and resumes the queues.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::errno::Errno;

use super::FlushError;
use crate::process::Process;
use crate::sys::kfd::{Kfd, RuntimeState};

const FIRST_WITH_DEBUGGER: [u32; 2] = [1, 13];
/// A shutdown of the runtime, and a new start.
const RUNTIME_CHANGES: usize = 2;
/// A queue may be destroyed or replaced between its listing and its suspension.
const ATTEMPTS: usize = 4;

/// A driver that has the debugger interface.
pub(super) struct Driver {
    kfd: Kfd,
    notifier: File,
}

impl Driver {
    pub(super) fn open() -> Result<Self, FlushError> {
        let kfd = Kfd::open().map_err(FlushError::NoDevice)?;
        let version @ [major, minor] = kfd.version()?;
        if major != FIRST_WITH_DEBUGGER[0] || version < FIRST_WITH_DEBUGGER {
            return Err(FlushError::OldDriver(major, minor));
        }
        let notifier = File::options().write(true).open("/dev/null");
        let notifier = notifier.map_err(FlushError::Agent)?;
        Ok(Self { kfd, notifier })
    }
}

/// The queues that the process had at its beginning are suspended until this is dropped, which any
/// thread may do.
pub(super) struct Session {
    kfd: Kfd,
    process: Arc<Process>,
}

impl Session {
    /// Only for the thread that traces the process's leader.
    pub(super) fn begin(driver: Driver, process: Arc<Process>) -> Result<Self, FlushError> {
        let (Driver { kfd, notifier }, pid) = (driver, process.pid());
        // An enable that is refused for another debugger still makes the driver forget that one, whose
        // death would then resume nothing.
        let enabled = match kfd.has_debugger(pid) {
            Ok(false) => kfd.enable(pid, notifier.as_fd()),
            Ok(true) => Err(Errno::EALREADY),
            Err(errno) => Err(errno),
        };
        let state = enabled.map_err(|errno| match errno {
            Errno::EALREADY => FlushError::OtherDebugger,
            Errno::EBUSY => FlushError::Busy,
            Errno::ESRCH if process.live_thread().is_ok_and(|it| it.0 != pid) => {
                FlushError::NoLeader
            }
            Errno::ESRCH => FlushError::NoRuntime,
            errno => errno.into(),
        })?;
        let session = Self { kfd, process };
        // A runtime that shuts down or starts in a session waits for the debugger's answer, and goes
        // on waiting after the session. So it gets its answers first, while the agent surely lives.
        for _ in 0..RUNTIME_CHANGES {
            session.kfd.answer_runtime(pid)?;
        }
        match state {
            RuntimeState::Enabled => session.suspend_queues().map(|()| session),
            RuntimeState::Disabled => Err(FlushError::NoRuntime),
            RuntimeState::Busy => Err(FlushError::Busy),
            RuntimeState::Failed => Err(Errno::EIO.into()),
        }
    }

    /// A queue that is gone was taken off the GPU in the same way.
    fn suspend_queues(&self) -> Result<(), FlushError> {
        let pid = self.process.pid();
        for _ in 0..ATTEMPTS {
            let queues = self.kfd.queues(pid)?.into_iter();
            let ids: Vec<_> = queues
                .filter(|it| it.runs_kernels())
                .map(|it| it.id)
                .collect();
            let wanted = ids.len();
            if wanted == 0 || self.kfd.suspend(pid, ids)? == wanted {
                return Ok(());
            }
        }
        Err(FlushError::NotSuspended)
    }
}

impl Drop for Session {
    /// The driver finds a process by the memory of the thread that is named, and the leader may have
    /// ended meanwhile. Once no thread has that memory, the driver ends the session by itself.
    fn drop(&mut self) {
        let is_over = |thread| self.kfd.disable(thread) != Err(Errno::ESRCH);
        if !self.process.has_ended() && !is_over(self.process.pid()) {
            let threads = self.process.threads().unwrap_or_default();
            threads.into_iter().any(|thread| is_over(thread.0));
        }
    }
}
