//! A thread that waits in a probe until its ticket is taken out of the kernel's map.

use std::sync::{Arc, Mutex, OnceLock};

use aya::maps::{HashMap, MapData};
use collector_common::{Ticket, WAIT_HAS_BEGUN};
use nix::unistd::Pid;

use super::lock;
use super::truce::{Activity, Announced};
use crate::hold::Hold;
use crate::hold::waiting::Waiting;
use crate::process::{Process, Thread, is_in_first_pid_namespace};
use crate::sys::Plain;

/// The waits under way.
pub(super) type Tickets = Arc<Mutex<HashMap<MapData, Plain<Ticket>, u8>>>;

pub(super) struct InProbe {
    tickets: Tickets,
    ticket: Plain<Ticket>,
    /// The thread's id in its own pid namespace, if the probe has told it.
    own_tid: Option<i32>,
    /// It can keep a perf event from being opened.
    blocks_links: bool,
    /// What has held the thread since it was let out of the probe.
    successor: OnceLock<Hold>,
    _announced: Option<Announced>,
}

impl InProbe {
    pub(super) fn new(
        tickets: &Tickets,
        ticket: Ticket,
        own_tid: Option<i32>,
        links_are_cheap: bool,
    ) -> Self {
        Self {
            tickets: tickets.clone(),
            ticket: Plain(ticket),
            own_tid,
            blocks_links: !links_are_cheap,
            successor: OnceLock::new(),
            _announced: (!links_are_cheap)
                .then(|| Activity::Holding.announce())
                .flatten(),
        }
    }

    pub(super) fn blocks_links(&self) -> bool {
        self.blocks_links
    }

    /// A sighted thread has its ticket before it waits. Stopping it then could interrupt a system
    /// call of its own.
    pub(super) fn is_in_probe(&self) -> bool {
        (lock(&self.tickets).get(&self.ticket, 0)).is_ok_and(|stage| stage == WAIT_HAS_BEGUN)
    }

    /// Lets the thread out of the probe and into `successor`, which must catch it before it runs on.
    pub(super) fn hand_over(&self, successor: Hold) {
        let mut tickets = lock(&self.tickets);
        if tickets.remove(&self.ticket).is_ok() {
            self.successor.get_or_init(|| successor);
        }
    }

    /// The ticket has the ids of the process and the thread, in the first pid namespace.
    fn is_leader(&self) -> bool {
        self.ticket.0.thread >> 32 == u64::from(self.ticket.0.thread as u32)
    }

    /// The waiting thread, among those of `process`.
    pub(super) fn thread_in(&self, process: &Process) -> Option<Thread> {
        if self.is_leader() {
            return Some(process.leader());
        }
        if is_in_first_pid_namespace() {
            return Some(Thread(Pid::from_raw(self.ticket.0.thread as i32)));
        }
        let own_tid = self.own_tid?;
        let is_it = |thread: &Thread| {
            let ids = thread.status().ok().and_then(|status| status.nspid);
            ids.is_some_and(|ids| ids.last() == Some(&own_tid))
        };
        process.threads().ok()?.into_iter().find(is_it)
    }
}

/// The thread of `process` that `hold` keeps in a probe. Finding it can take a look at each thread.
pub(crate) fn thread_in_probe(hold: &Hold, process: &Process) -> Option<Thread> {
    hold.downcast::<InProbe>()?.thread_in(process)
}

/// Whether `hold` keeps a process's first thread in a probe, or has kept it.
pub(crate) fn is_leader_in_probe(hold: &Hold) -> bool {
    hold.downcast::<InProbe>().is_some_and(|it| it.is_leader())
}

impl Waiting for InProbe {
    fn is_waiting(&self) -> bool {
        // The probe takes its ticket out before it returns.
        let has_ticket = lock(&self.tickets).get(&self.ticket, 0).is_ok();
        has_ticket || self.successor.get().is_some_and(Hold::is_waiting)
    }

    fn thread(&self) -> Option<Thread> {
        None
    }
}

impl Drop for InProbe {
    fn drop(&mut self) {
        // It is gone already if the probe gave up.
        let _ = lock(&self.tickets).remove(&self.ticket);
    }
}
