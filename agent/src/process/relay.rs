//! Passing the agent's signals on to its command, each once.
//!
//! A signal does not say whether it went to the agent alone, or to the command too, as it does from
//! a terminal, `timeout` or a job scheduler. So a witness sits in the same process group and
//! control group, and what it gets as well is not passed on.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};

use super::Process;
use crate::sys::companion;

/// For a sender that goes through the processes one by one.
const GRACE: Duration = Duration::from_millis(50);
const WITNESS_PATIENCE: Duration = Duration::from_millis(200);
/// Signals that the kernel sends the agent for what the agent does.
const OWN: [i32; 2] = [libc::SIGXCPU, libc::SIGXFSZ];
/// A pending one of these is discarded when another kind is sent, so they count as one.
const JOB_CONTROL: [i32; 4] = [libc::SIGCONT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub(crate) struct Relay(Sender<(Instant, siginfo)>);

impl Relay {
    /// Call it once the signals that are to be passed on are blocked, which its thread inherits.
    pub(crate) fn start(command: Process) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // Under another name, it is spared by a `pkill` that is meant for the agent.
        let witness = companion("signal-witness", "witness-signals")
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        socket.set_read_timeout(Some(WITNESS_PATIENCE))?;
        let witness = Witness {
            process: Process::open(Pid::from_raw(witness.id() as i32)).map_err(io::Error::other)?,
            socket,
        };
        let (sender, signals) = channel();
        let relay = thread::Builder::new().name("signal-relay".into());
        relay.spawn(move || pass_on(signals, witness, command))?;
        Ok(Self(sender))
    }

    pub(crate) fn pass(&self, signal: &siginfo) {
        let number = signal.ssi_signo as i32;
        let is_own = signal.ssi_pid == std::process::id()
            || OWN.contains(&number) && signal.ssi_code == libc::SI_KERNEL;
        if !is_own {
            // The thread lasts as long as this does.
            let _ = self.0.send((Instant::now(), *signal));
        }
    }
}

fn pass_on(signals: Receiver<(Instant, siginfo)>, mut witness: Witness, command: Process) {
    let kind = |signal| match JOB_CONTROL.contains(&signal) {
        true => libc::SIGCONT,
        false => signal,
    };
    let mut witnessed = HashMap::new();
    for (received, info) in signals {
        let signal = info.ssi_signo as i32;
        thread::sleep(GRACE.saturating_sub(received.elapsed()));
        // Without a witness, twice is better than never.
        for seen in witness.ask().unwrap_or_default() {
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
    socket: UnixStream,
}

impl Witness {
    fn ask(&mut self) -> io::Result<Vec<i32>> {
        self.socket.write_all(&[0])?;
        let (mut seen, mut signal) = (Vec::new(), [0]);
        loop {
            match self.socket.read_exact(&mut signal) {
                // SIGSTOP may have gone to the whole group, and SIGCONT to the agent alone.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    self.process.signal(libc::SIGCONT);
                }
                Err(cause) => return Err(cause),
                Ok(()) if signal == [0] => return Ok(seen),
                Ok(()) => seen.push(signal[0].into()),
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
