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
    let mut witnessed = Witnessed::default();
    for (received, info) in signals {
        let signal = info.ssi_signo as i32;
        thread::sleep(GRACE.saturating_sub(received.elapsed()));
        // Without a witness, twice is better than never.
        for seen in witness.ask().unwrap_or_default() {
            witnessed.note(seen, Instant::now());
        }
        let went_to_all = witnessed.claim(signal, received);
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

/// For each kind of signal, when the witness last told of one, and which that was until the agent
/// has had it too.
#[derive(Default)]
struct Witnessed(HashMap<i32, (Instant, Option<i32>)>);

impl Witnessed {
    fn kind(signal: i32) -> i32 {
        match JOB_CONTROL.contains(&signal) {
            true => libc::SIGCONT,
            false => signal,
        }
    }

    fn note(&mut self, signal: i32, now: Instant) {
        self.0.insert(Self::kind(signal), (now, Some(signal)));
    }

    /// Whether the witness has had a signal that the agent has `received`. It may have told of it
    /// before the agent read its own copy, and may have had one copy where the agent had two.
    fn claim(&mut self, signal: i32, received: Instant) -> bool {
        let Some((told, unclaimed)) = self.0.get_mut(&Self::kind(signal)) else {
            return false;
        };
        let is_earlier = *told < received;
        unclaimed.take_if(|it| *it == signal || is_earlier) == Some(signal) || !is_earlier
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

#[cfg(test)]
mod tests {
    use libc::{SIGCONT, SIGTSTP};

    use super::*;

    /// Ctrl-Z and `fg`, where the question about the first is answered only after the second.
    #[test]
    fn a_signal_that_the_witness_tells_of_early_is_claimed_once() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut witnessed = Witnessed::default();
        witnessed.note(SIGCONT, at(1));
        assert!(witnessed.claim(SIGTSTP, at(0)) && witnessed.claim(SIGCONT, at(2)));
        assert!(!witnessed.claim(SIGCONT, at(3)));

        witnessed.note(SIGCONT, at(4));
        assert!(!witnessed.claim(SIGTSTP, at(5)) && !witnessed.claim(SIGCONT, at(6)));
    }
}
