//! Taking samples while a target runs.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use tracing::{debug, warn};

use super::events::{EventError, Events, Start};
use super::record::Record;
use super::tally::Tally;
use super::target::Target;
use crate::format::Clock;
use crate::process::{AccessError, Process, Thread};

/// How long a new binary may go unopened, and so how long its file must last.
const TICK: Duration = Duration::from_millis(50);
/// A process that starts threads all the time never gives a search that finds none.
const MOST_SEARCHES: usize = 4;

pub(crate) struct Recorder {
    events: Events,
    frequency: u32,
    /// Records from after the last drain began, which may lack their predecessors.
    early: Vec<Record>,
    tally: Tally,
}

pub(crate) struct Recording {
    pub(super) clock: Clock,
    pub(super) frequency: u32,
    pub(super) started: SystemTime,
    pub(super) duration: Duration,
    pub(super) tally: Tally,
}

impl Recorder {
    pub(crate) fn new(frequency: u32) -> Result<Self> {
        Ok(Self {
            events: Events::new(frequency)?,
            frequency,
            early: Vec::new(),
            tally: Tally::default(),
        })
    }

    pub(crate) fn clock(&self) -> Clock {
        self.events.clock
    }

    /// Samples a child from its exec on.
    pub(crate) fn follow_command(&mut self, child: Pid) -> Result<()> {
        Ok((self.events.follow(child, Start::AtExec)).map_err(EventError::explain)?)
    }

    /// Samples a running process and its descendants.
    pub(crate) fn follow_running(&mut self, target: &Process) -> Result<()> {
        let mut followed = HashSet::new();
        for _ in 0..MOST_SEARCHES {
            let before = followed.len();
            self.follow_threads(target, &mut followed)?;
            for pid in target.descendants() {
                let result = Process::open(pid).map_err(Into::into);
                let result = result.and_then(|child| self.follow_threads(&child, &mut followed));
                match result.map_err(anyhow::Error::downcast) {
                    Ok(()) | Err(Ok(AccessError::NoProcess(_) | AccessError::NoMemory(_))) => {}
                    Err(Ok(cause)) if followed.insert(Thread(pid)) => {
                        warn!("a child is left out: {cause}");
                    }
                    Err(Ok(_)) => {}
                    Err(Err(cause)) => return Err(cause),
                }
            }
            if followed.len() == before {
                break;
            }
        }
        debug!("sampling {} threads and those they start", followed.len());
        Ok(())
    }

    fn follow_threads(&mut self, process: &Process, followed: &mut HashSet<Thread>) -> Result<()> {
        let pid = process.pid();
        let denied = |cause| AccessError::explain(pid, cause);
        let mut threads = process.threads().map_err(denied)?;
        threads.retain(|thread| !followed.contains(thread));
        if threads.is_empty() {
            return Ok(());
        }
        // This takes the same rights as sampling, and its failure is easier to explain.
        let live = process.live_thread().map_err(denied)?;
        for thread in threads {
            followed.insert(thread);
            match self.events.follow(thread.0, Start::Now) {
                Ok(()) => self.tally.add_thread(pid.as_raw(), thread.0.as_raw()),
                Err(Errno::ESRCH) => {}
                Err(Errno::EACCES) => return Err(denied(Errno::EACCES.into()).into()),
                Err(cause) => return Err(EventError::explain(cause).into()),
            }
        }
        // The events report what is mapped from now on, so the two leave no gap.
        for mapping in live.mappings().map_err(denied)? {
            if mapping.executable {
                self.tally.add_mapping(pid.as_raw(), live, &mapping);
            }
        }
        Ok(())
    }

    pub(crate) fn record(
        mut self,
        target: &mut Target,
        longest: Option<Duration>,
    ) -> Result<Recording> {
        let (started, start) = (SystemTime::now(), Instant::now());
        let left = || longest.map_or(TICK, |longest| longest.saturating_sub(start.elapsed()));
        while !target.is_over() && !left().is_zero() {
            let mut awaited: Vec<_> = (self.events.descriptors().chain(target.descriptors()))
                .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
                .collect();
            match poll(&mut awaited, left().min(TICK).as_millis() as u16 + 1) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return Err(cause.into()),
            }
            let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
            self.replay_before(now.as_nanos() as u64);
        }
        let (lost, duration) = (self.events.stop(), start.elapsed());
        self.replay_before(u64::MAX);
        self.tally.lost = self.tally.lost.max(lost);
        Ok(Recording {
            clock: self.events.clock,
            frequency: self.frequency,
            started,
            duration,
            tally: self.tally,
        })
    }

    /// A mapping or birth is recorded before any code runs because of it. So if the rings are
    /// drained after `time`, every record that an earlier sample depends on is at hand.
    fn replay_before(&mut self, time: u64) {
        self.events.drain(&mut self.early);
        self.early.sort_by_key(|record| record.time);
        let ripe = self.early.partition_point(|record| record.time < time);
        for record in self.early.drain(..ripe) {
            self.tally.replay(record);
        }
    }
}
