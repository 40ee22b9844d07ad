//! A thread that waits in a probe yields its core, but a real-time one yields to no ordinary
//! thread. So a sentinel at the highest priority, which only looks, lifts the agent's threads above
//! such a thread for as long as it waits.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread;
use std::time::Duration;

use aya::maps::{HashMap, Map, MapData};
use collector_common::{MAX_WAITING, Ticket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpid, gettid};

use crate::process::{Process, Thread};
use crate::sys::Plain;
use crate::sys::tasks::{priority_of, set_priority};

const HIGHEST: i32 = 99;
/// Most holds are over by then.
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// The thread ends when this is dropped.
pub(super) struct Sentinel {
    _end: PipeWriter,
}

impl Sentinel {
    pub(super) fn start(arrivals: BorrowedFd<'_>, waiting: BorrowedFd<'_>) -> anyhow::Result<Self> {
        let arrivals = arrivals.try_clone_to_owned()?;
        let waiting = Map::HashMap(MapData::from_fd(waiting.try_clone_to_owned()?)?).try_into()?;
        let agent = Process::open(getpid())?;
        let (ended, _end) = io::pipe()?;
        let keep_watch = move || {
            let own = Thread(gettid());
            // An agent that was given a priority keeps it.
            let is_ordinary = own.stat().is_ok_and(|stat| stat.policy == Some(0));
            if SigSet::all().thread_block().is_ok() && is_ordinary && set_priority(own.0, HIGHEST) {
                watch(&agent, &arrivals, &waiting, &ended);
            }
        };
        thread::Builder::new()
            .name("sentinel".into())
            .spawn(keep_watch)?;
        Ok(Self { _end })
    }
}

fn watch(
    agent: &Process,
    arrivals: &OwnedFd,
    waiting: &HashMap<MapData, Plain<Ticket>, u8>,
    ended: &PipeReader,
) {
    let set_others = |level| {
        let threads = agent.threads().unwrap_or_default();
        for thread in threads.into_iter().filter(|thread| thread.0 != gettid()) {
            set_priority(thread.0, level);
        }
    };
    let highest_waiting = || {
        let tickets = waiting
            .keys()
            .map_while(Result::ok)
            .take(MAX_WAITING as usize);
        let threads = tickets.map(|Plain(ticket)| Pid::from_raw(ticket.thread as i32));
        threads.map(priority_of).max().filter(|&level| level > 0)
    };
    let mut ready = [arrivals.as_fd(), ended.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
    while poll(&mut ready, PollTimeout::NONE).is_ok() && ready[1].any() == Some(false) {
        thread::sleep(LOOK_EVERY);
        let mut is_lifted = false;
        while let Some(level) = highest_waiting() {
            set_others((level + 1).min(HIGHEST - 1));
            is_lifted = true;
            thread::sleep(LOOK_EVERY);
        }
        if is_lifted {
            set_others(0);
        }
    }
}
