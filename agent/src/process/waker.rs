//! Continues a stopped agent when a thread needs it. The agent stops when its command does, but
//! the command may be continued, or killed, by itself.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use super::Thread;
use crate::sys::companion;

const POLL_MILLISECONDS: u8 = 20;

/// Watches until it is dropped.
pub(crate) struct Waker(Child);

impl Waker {
    /// The agent gets SIGCONT when one of these threads is no longer as it is now.
    pub(crate) fn start(threads: &[Thread]) -> io::Result<Self> {
        companion("profdrain", "wake-agent")
            .args(threads.iter().map(|&thread| condition(thread)))
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()
            .map(Self)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        // It is an unreaped child, so neither call can fail.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A traced thread that is continued stops again at once, which only its switches show.
fn condition(thread: Thread) -> String {
    let status = thread.status().ok();
    let state = status.map(|status| match status.state.as_bytes().first() {
        Some(b't') => format!("t{}", status.voluntary_ctxt_switches.unwrap_or(0)),
        Some(b'T' | b'Z') => status.state,
        _ => "running".into(),
    });
    format!("{}={}", thread.0, state.unwrap_or_default())
}

/// The waker's main function.
pub(crate) fn wake_agent(conditions: &[String]) -> io::Result<()> {
    let agent = getppid();
    let holds = |expected: &String| {
        let tid = expected.split('=').next().and_then(|tid| tid.parse().ok());
        tid.is_some_and(|tid| condition(Thread(Pid::from_raw(tid))) == *expected)
    };
    let input = io::stdin();
    let mut end = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    while poll(&mut end, POLL_MILLISECONDS)? == 0 {
        // The first may come before the agent has stopped.
        if !conditions.iter().all(holds) && getppid() == agent {
            kill(agent, Signal::SIGCONT)?;
        }
    }
    Ok(())
}
