//! Passing the agent's signals on to its command, each once.
//!
//! A signal does not say whether it went to the agent alone, or to the command too, as it does from
//! a terminal, `timeout` or a job scheduler. So a witness sits in the same process group and
//! control group, and what it gets as well is not passed on.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Process, companion};

/// For a sender that goes through the processes one by one.
const GRACE: Duration = Duration::from_millis(50);
const WITNESS_PATIENCE: Duration = Duration::from_millis(200);
/// Signals that the kernel sends the agent for what the agent does.
const OWN: [i32; 2] = [libc::SIGXCPU, libc::SIGXFSZ];
/// A pending one of these is discarded when another kind is sent, so they count as one.
const JOB_CONTROL: [i32; 4] = [libc::SIGCONT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub(crate) struct Relay(UnboundedSender<(Instant, siginfo)>);

impl Relay {
    pub(crate) fn start(command: Process) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // Under another name, it is spared by a `pkill` that is meant for the agent.
        let witness = companion("signal-witness", "witness-signals")
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        socket.set_nonblocking(true)?;
        let witness = Witness {
            process: Process::open(Pid::from_raw(witness.id() as i32)).map_err(io::Error::other)?,
            socket: tokio::net::UnixStream::from_std(socket)?,
        };
        let (sender, signals) = unbounded_channel();
        tokio::spawn(pass_on(signals, witness, command));
        Ok(Self(sender))
    }

    pub(crate) fn pass(&self, signal: &siginfo) {
        let number = signal.ssi_signo as i32;
        let is_own = signal.ssi_pid == std::process::id()
            || OWN.contains(&number) && signal.ssi_code == libc::SI_KERNEL;
        if !is_own {
            // The task lasts as long as this does.
            let _ = self.0.send((Instant::now(), *signal));
        }
    }
}

async fn pass_on(
    mut signals: UnboundedReceiver<(Instant, siginfo)>,
    mut witness: Witness,
    command: Process,
) {
    let kind = |signal| match JOB_CONTROL.contains(&signal) {
        true => libc::SIGCONT,
        false => signal,
    };
    let mut witnessed = HashMap::new();
    while let Some((received, info)) = signals.recv().await {
        let signal = info.ssi_signo as i32;
        sleep_until(received + GRACE).await;
        // Without a witness, twice is better than never.
        for seen in witness.ask().await.unwrap_or_default() {
            witnessed.insert(kind(seen), Instant::now());
        }
        // The agent may have had two copies where the witness had one.
        let went_to_all = witnessed
            .get(&kind(signal))
            .is_some_and(|&time| time >= received);
        if info.ssi_pid as i32 == command.pid().as_raw() {
            // It was meant for the command's parent, as a sign of readiness is.
            if let (false, Ok(parent)) = (went_to_all, Process::open(getppid())) {
                parent.signal(signal);
            }
        } else if !went_to_all || getpgid(Some(command.pid())) != Ok(getpgrp()) {
            command.signal(signal);
        }
    }
}

struct Witness {
    process: Process,
    socket: tokio::net::UnixStream,
}

impl Witness {
    async fn ask(&mut self) -> io::Result<Vec<i32>> {
        self.socket.write_u8(0).await?;
        let mut seen = Vec::new();
        loop {
            match timeout(WITNESS_PATIENCE, self.socket.read_u8()).await {
                // SIGSTOP may have gone to the whole group, and SIGCONT to the agent alone.
                Err(_) => self.process.signal(libc::SIGCONT),
                Ok(Ok(0)) => return Ok(seen),
                Ok(signal) => seen.push(signal?.into()),
            }
        }
    }
}

/// The witness's main function. To each byte it answers with the signals since the last, then 0.
pub(crate) fn witness_signals() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    loop {
        if socket.read(&mut [0])? == 0 {
            return Ok(());
        }
        let mut seen = Vec::new();
        while let Some(signal) = signals.read_signal()? {
            if signal.ssi_pid as i32 != getppid().as_raw() {
                seen.push(signal.ssi_signo as u8);
            }
        }
        seen.push(0);
        socket.write_all(&seen)?;
    }
}
