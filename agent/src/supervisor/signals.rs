//! The agent's own signals, as events of its loop.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sys::{tasks, when_readable};

/// Signals that keep their default action: faults of the agent's own.
const LEFT_ALONE: [Signal; 6] = [
    Signal::SIGABRT,
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGSEGV,
    Signal::SIGPIPE,
];

pub(crate) struct Signals(AsyncFd<SignalFd>);

impl Signals {
    /// Call this before starting any thread that does not block every signal.
    pub(crate) fn take_over() -> io::Result<Self> {
        let mut taken = SigSet::all();
        LEFT_ALONE
            .into_iter()
            .for_each(|signal| taken.remove(signal));
        taken.thread_block()?;
        // With SIGCHLD ignored, as the agent's parent may have left it, no stop would be announced.
        tasks::restore_default_action(Signal::SIGCHLD)?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        when_readable(SignalFd::with_flags(&taken, flags)?).map(Self)
    }

    pub(super) async fn next(&mut self) -> siginfo {
        let read = |descriptor: &SignalFd| {
            descriptor
                .read_signal()?
                .ok_or_else(|| io::ErrorKind::WouldBlock.into())
        };
        self.0
            .async_io(Interest::READABLE, read)
            .await
            .expect("a signalfd can always be read")
    }
}
