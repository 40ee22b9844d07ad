//! Taking processes on, letting them go, and counting what becomes of them.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use collector_common::watch::INSTRUMENTED;
use nix::unistd::Pid;
use tracing::{debug, error, info};

use super::control::{Answer, Reply};
use super::misses::Misses;
use super::status::Totals;
use super::survey::Turn;
use crate::follow::{Admission, Tracing};
use crate::format::Manifest;
use crate::hold::{Hold, Sighted};
use crate::process::{AccessError, Process};
use crate::store::Failures;
use crate::supervisor::Supervisor;
use crate::text::Text;

/// How the daemon came to know a process.
pub(super) enum Found {
    Sighted(Sighted),
    Surveyed(Turn),
}

#[derive(Default)]
pub(super) struct Roster {
    /// Admitted processes of which something can still be missed. One from a survey keeps its turn.
    attaching: HashMap<Pid, Option<Turn>>,
    /// Sightings of followed processes, held until their followers have answered.
    checking_in: HashMap<Pid, VecDeque<Sighted>>,
    released: HashMap<Pid, Process>,
    releasing: HashMap<Pid, Vec<Reply>>,
    misses: Misses,
    totals: Totals,
}

impl Roster {
    pub(super) fn totals(&self) -> Totals {
        Totals {
            missed: self.misses.certain(),
            perhaps_missed: self.misses.in_doubt(),
            ..self.totals.clone()
        }
    }

    pub(super) fn misses(&mut self) -> &mut Misses {
        &mut self.misses
    }

    /// Counts what the writer has logged since the last call.
    pub(super) fn note_failures(&mut self, failures: Failures) {
        self.totals.errors += failures.count - failures.latest.len() as u64;
        (failures.latest.into_iter()).for_each(|it| self.totals.note_error(it));
    }

    pub(super) fn admit(
        &mut self,
        supervisor: &mut Supervisor,
        process: Process,
        kinds: u32,
        may_trace: bool,
        found: Found,
    ) {
        let pid = process.pid();
        self.released.retain(|_, process| !process.has_ended());
        if self.released.contains_key(&pid) {
            return;
        }
        let tracing = match (may_trace, kinds & INSTRUMENTED != 0) {
            (false, _) => Tracing::Off,
            (true, true) => Tracing::On,
            (true, false) => Tracing::OnceInstrumented,
        };
        let (admission, turn) = match found {
            Found::Surveyed(turn) => (Admission::default(), Some(turn)),
            Found::Sighted(sighted) => {
                let is_held = sighted.hold.as_ref().is_some_and(Hold::is_waiting);
                let admission = Admission {
                    is_starting: sighted.descriptor.is_none() && is_held,
                    inode: Some(sighted.file.inode),
                    hold: sighted.hold,
                    is_read_later: false,
                };
                (admission, None)
            }
        };
        match supervisor.admit(process, tracing, admission) {
            Ok(()) => drop(self.attaching.insert(pid, turn)),
            Err(cause) if !cause.has_vanished() => self.fail(cause.into()),
            Err(_) if turn.is_none() => self.misses.note(pid),
            Err(_) => {}
        }
    }

    pub(super) fn on_attached(&mut self, pid: Pid) {
        self.attaching.remove(&pid);
    }

    pub(super) fn is_attaching_surveyed(&self) -> bool {
        self.attaching.values().any(Option::is_some)
    }

    /// Keeps a sighting, and its thread, until the follower of its process has answered.
    pub(super) fn await_check_in(&mut self, sighted: Sighted) {
        (self.checking_in.entry(sighted.pid).or_default()).push_back(sighted);
    }

    pub(super) fn on_checked_in(&mut self, pid: Pid) {
        if let Some(sightings) = self.checking_in.get_mut(&pid) {
            sightings.pop_front();
            if sightings.is_empty() {
                self.checking_in.remove(&pid);
            }
        }
    }

    /// Returns the sightings that waited for its follower, which are to be judged again.
    pub(super) fn on_finished(
        &mut self,
        pid: Pid,
        outcome: anyhow::Result<Option<Box<Manifest>>>,
    ) -> VecDeque<Sighted> {
        let was_only_sighted = matches!(self.attaching.remove(&pid), Some(None));
        match outcome {
            Ok(Some(manifest)) => self.note_finished(&manifest),
            Err(cause) if !cause.downcast_ref().is_some_and(AccessError::has_vanished) => {
                self.fail(cause);
            }
            _ if was_only_sighted => self.misses.note(pid),
            _ => {}
        }
        for reply in self.releasing.remove(&pid).unwrap_or_default() {
            tokio::spawn(answer_once_detached(pid, reply));
        }
        self.checking_in.remove(&pid).unwrap_or_default()
    }

    fn note_finished(&mut self, manifest: &Manifest) {
        if manifest.is_empty() {
            return;
        }
        self.totals.finished += 1;
        let process = &manifest.process;
        let who = format!("{} (pid {})", Text::of(&process.name), process.pid);
        let refusals = manifest.refused.iter().map(|refused| &refused.cause);
        for cause in refusals.chain(manifest.profiles.iter().flat_map(|it| &it.incomplete)) {
            self.totals.note_error(format!("{who}: {cause}"));
        }
        debug!("{who} is followed no more");
    }

    pub(super) fn fail(&mut self, cause: anyhow::Error) {
        let message = format!("{cause:#}");
        error!("{message}");
        self.totals.note_error(message);
    }

    /// Lets a process go for the rest of its life.
    pub(super) fn release(&mut self, supervisor: &mut Supervisor, pid: Pid, reply: Reply) {
        match Process::open(pid) {
            Ok(process) if supervisor.is_following(pid) => {
                info!("letting pid {pid} go, as asked");
                self.released.insert(pid, process);
                self.releasing.entry(pid).or_default().push(reply);
                supervisor.let_go(pid);
            }
            _ => drop(reply.send(Err(format!(
                "the daemon does not follow process {pid}; `profdrain status` lists those that it does"
            )))),
        }
    }
}

/// Each thread is detached only when it has come to a stop.
async fn answer_once_detached(pid: Pid, reply: Reply) {
    let own = std::process::id() as i32;
    let is_traced = || {
        let threads = Process::open(pid).ok().and_then(|it| it.threads().ok());
        (threads.into_iter().flatten()).any(|thread| {
            (thread.status()).is_ok_and(|it| it.tracerpid == own && it.vmsize.is_some())
        })
    };
    while is_traced() && !reply.is_closed() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let _ = reply.send(Ok(Answer::Done));
}
