//! The process that is sampled, and the signals that the agent gets meanwhile.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::process::{Inherited, Process};
use crate::store::End;

const ENDING: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

pub(crate) struct Target {
    pub(crate) process: Process,
    pub(crate) end: Option<End>,
    /// The agent's child is passed the signals; for any other process they end the sampling.
    is_child: bool,
    mask: SigSet,
    signals: SignalFd,
}

impl Target {
    pub(crate) fn running(process: Process) -> Result<Self> {
        Self::new(process, false, &[])
    }

    /// Call this before the child can end.
    pub(crate) fn child(process: Process) -> Result<Self> {
        // SAFETY: no handler is installed. Were the signal left ignored, the status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Self::new(
            process,
            true,
            &[Signal::SIGCHLD, Signal::SIGUSR1, Signal::SIGUSR2],
        )
    }

    fn new(process: Process, is_child: bool, also: &[Signal]) -> Result<Self> {
        // A script's `&` leaves SIGINT ignored, and its `kill -INT` must still end the sampling.
        let heeded = |&signal: &Signal| {
            !Inherited::get().ignores(signal as i32) || !is_child && signal != Signal::SIGHUP
        };
        let mask: SigSet = (ENDING
            .into_iter()
            .filter(heeded)
            .chain(also.iter().copied()))
        .collect();
        mask.thread_block()?;
        Ok(Self {
            process,
            end: None,
            is_child,
            mask,
            signals: SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// These become readable when [`Self::is_over`] is worth asking.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.process
            .pidfd()
            .into_iter()
            .chain([self.signals.as_fd()])
    }

    /// Whether the process has ended, or the user has had enough.
    pub(super) fn is_over(&mut self) -> bool {
        let mut is_interrupted = false;
        while let Ok(Some(received)) = self.signals.read_signal() {
            // What a terminal sends has reached the child too.
            if !self.is_child {
                is_interrupted = true;
            } else if received.ssi_code <= libc::SI_USER && self.end.is_none() {
                let _ = kill(
                    self.process.pid(),
                    Signal::try_from(received.ssi_signo as i32).ok(),
                );
            }
        }
        if self.end.is_none() {
            self.end = self.find_end();
        }
        let is_over = is_interrupted || self.end.is_some();
        if is_over && !self.is_child {
            // A second interrupt need not wait for the profiles.
            let _ = self.mask.thread_unblock();
        }
        is_over
    }

    fn find_end(&self) -> Option<End> {
        if !self.is_child {
            return self.process.has_ended().then_some(End::Unknown);
        }
        let mut status = 0;
        // SAFETY: the call writes only to `status`.
        match unsafe { libc::waitpid(self.process.pid().as_raw(), &raw mut status, libc::WNOHANG) }
        {
            0 => None,
            -1 => Some(End::Unknown),
            _ => Some(End::of_status(status)),
        }
    }

    /// Waits for a child that outlasts the sampling.
    pub(crate) fn wait(&mut self) -> Result<()> {
        while self.is_child && !self.is_over() {
            let signals = PollFd::new(self.signals.as_fd(), PollFlags::POLLIN);
            match poll(&mut [signals], PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}
