//! Leaving the other ranks' agents their time when Open MPI ends a job early.
//!
//! `mpirun` sends each rank's process group SIGCONT, SIGTERM and SIGKILL, and sleeps for a quarter
//! of a second between them. But the end of any child cuts that sleep short, so the first agent to
//! exit would have all the others killed before they have written.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signalfd::siginfo;
use nix::unistd::getppid;

/// Longer than both sleeps.
const UNTIL_KILLED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct JobAbort {
    last_sign: Cell<Option<Instant>>,
}

impl JobAbort {
    pub(super) fn note(&self, signal: &siginfo) {
        if matches!(signal.ssi_signo as i32, libc::SIGCONT | libc::SIGTERM)
            && signal.ssi_pid as i32 == getppid().as_raw()
            && env::var_os("OMPI_COMM_WORLD_RANK").is_some()
        {
            self.last_sign.set(Some(Instant::now()));
        }
    }

    /// Call it last, since the agent is likely to be killed in it.
    pub(super) fn sit_out(&self) {
        if let Some(last_sign) = self.last_sign.get() {
            thread::sleep(UNTIL_KILLED.saturating_sub(last_sign.elapsed()));
        }
    }
}
