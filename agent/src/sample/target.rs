//! The process that is sampled, and the signals that the agent gets meanwhile.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{WaitOptions, waitpid};

use crate::format::End;
use crate::process::{Process, Relay};
use crate::sys::Inherited;
use crate::sys::tasks::restore_default_action;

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
    relay: Option<Relay>,
    mask: SigSet,
    signals: SignalFd,
}

impl Target {
    pub(crate) fn running(process: Process) -> Result<Self> {
        Self::new(process, false, &[])
    }

    /// Call this before the child can end.
    pub(crate) fn child(process: Process) -> Result<Self> {
        // Were the signal left ignored, the status would be lost.
        restore_default_action(Signal::SIGCHLD)?;
        let also = [Signal::SIGCHLD, Signal::SIGUSR1, Signal::SIGUSR2];
        let mut target = Self::new(process, true, &also)?;
        target.relay = Some(Relay::start(Process::open(target.process.pid())?)?);
        Ok(target)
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
            relay: None,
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
            match &self.relay {
                Some(_) if received.ssi_signo == libc::SIGCHLD as u32 => {}
                Some(relay) => relay.pass(&received),
                None => is_interrupted = true,
            }
        }
        if self.end.is_none() {
            self.end = self.find_end();
        }
        let is_over = is_interrupted || self.end.is_some();
        if is_over && self.relay.is_none() {
            // A second interrupt need not wait for the profiles.
            let _ = self.mask.thread_unblock();
        }
        is_over
    }

    fn find_end(&self) -> Option<End> {
        if self.relay.is_none() {
            return self.process.has_ended().then_some(End::Unknown);
        }
        let pid = rustix::process::Pid::from_raw(self.process.pid().as_raw());
        match waitpid(pid, WaitOptions::NOHANG) {
            Ok(ended) => ended.map(|(_, status)| End::of_status(status.as_raw())),
            Err(_) => Some(End::Unknown),
        }
    }

    /// Waits for a child that outlasts the sampling.
    pub(crate) fn wait(&mut self) -> Result<()> {
        while self.relay.is_some() && !self.is_over() {
            let signals = PollFd::new(self.signals.as_fd(), PollFlags::POLLIN);
            match poll(&mut [signals], PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}
