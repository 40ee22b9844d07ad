//! Taking processes on, and letting them go.

use std::sync::Arc;
use std::time::Duration;

use collector_common::watch::INSTRUMENTED;
use nix::unistd::Pid;
use tokio::sync::{Semaphore, oneshot};
use tracing::{debug, error, info, warn};

use super::control::{Answer, Reply};
use super::judge::{self, Judgement};
use super::{Daemon, Finding, SurveyTurn, Unmet};
use crate::collector::{Admission, Tracing};
use crate::hold::{Hold, Sighted};
use crate::process::{AccessError, Process};
use crate::store::Manifest;
use crate::text::Text;

/// Each takes a worker while its probes are linked, and holds need the others.
const SURVEYED_AT_ONCE: usize = 8;
/// A server that is not traced can have a new child in every listing.
const MAX_LISTINGS: u8 = 3;
const SURVEY_PATIENCE: Duration = Duration::from_secs(10);
/// Files whose processes have all ended before the daemon could look at them.
const MAX_UNJUDGED: usize = 4096;

impl Daemon<'_> {
    pub(super) fn on_sighted(&mut self, sighted: Sighted) {
        let (context, filter, findings) =
            (self.context.clone(), self.filter(), self.findings.clone());
        let probes = self.lookout.start_probes();
        tokio::task::spawn_blocking(move || {
            let (judgement, unprobed) = judge::judge(sighted, &context, &filter, probes.as_deref());
            let _ = findings.send(Finding::Judged(judgement));
            if let Some((probes, unprobed)) = probes.zip(unprobed) {
                probes.place(unprobed);
            }
        });
    }

    /// Looks at every process and takes it on, a few at a time. One whose files hang loses its turn.
    pub(super) fn survey(&mut self) {
        self.listed.clear();
        self.listings = 0;
        self.survey_unlisted();
    }

    fn survey_unlisted(&mut self) {
        self.listings += 1;
        let turns = Arc::new(Semaphore::new(SURVEYED_AT_ONCE));
        for pid in judge::all_pids() {
            if !self.listed.insert(pid) {
                continue;
            }
            self.surveys += 1;
            let (context, filter, findings, turns) = (
                self.context.clone(),
                self.filter(),
                self.findings.clone(),
                turns.clone(),
            );
            let probes = self.lookout.start_probes();
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                let look = tokio::task::spawn_blocking(move || {
                    let admitted = judge::admitted(pid, &context, &filter);
                    if let Some(probes) = probes {
                        judge::probe_start_file(pid, &probes, admitted.is_some());
                    }
                    admitted
                });
                let admitted = tokio::time::timeout(SURVEY_PATIENCE, look).await;
                let admitted = admitted
                    .inspect_err(|_| warn!("pid {pid} is left out, since its files do not answer"));
                let admitted = admitted.ok().and_then(Result::ok).flatten();
                let (turn, is_over) = oneshot::channel();
                let _ = findings.send(Finding::Surveyed(pid, admitted, turn));
                let _ = tokio::time::timeout(SURVEY_PATIENCE, is_over).await;
            });
        }
    }

    pub(super) fn on_surveyed(
        &mut self,
        pid: Pid,
        admitted: Option<(Process, u32)>,
        turn: SurveyTurn,
    ) {
        self.surveys -= 1;
        match admitted {
            Some((process, kinds)) if !self.collector.is_following(pid) => {
                self.admit(process, kinds, None);
                self.unmet
                    .entry(pid)
                    .and_modify(|it| *it = Unmet::Surveyed { _turn: turn });
                self.has_admitted |= self.collector.is_following(pid);
            }
            None if self.before_reload.remove(&pid) => self.collector.let_go(pid),
            _ => {}
        }
        // A child that was forked while its parent awaited its turn is in no list and no sighting.
        if self.surveys == 0
            && std::mem::take(&mut self.has_admitted)
            && self.listings < MAX_LISTINGS
        {
            self.survey_unlisted();
        }
    }

    pub(super) fn on_judged(&mut self, judgement: Judgement) {
        let Judgement {
            sighted,
            process,
            kind,
            objections,
            lasting,
        } = judgement;
        if let (None, Some(kind)) = (sighted.kind, kind) {
            self.lookout.remember_file(sighted.file, kind);
            let earlier = self.unjudged.remove(&sighted.file).unwrap_or(0);
            if earlier > 0 && kind & self.filter().wanted() != 0 && !objections.any() {
                self.totals.missed += earlier;
                warn!(
                    "missed {earlier} earlier runs of the file that pid {} runs",
                    sighted.pid
                );
            }
        }
        if kind.is_none() && process.is_none() {
            if self.unjudged.len() == MAX_UNJUDGED {
                self.unjudged.clear();
            }
            *self.unjudged.entry(sighted.file).or_default() += 1;
        }
        if lasting.executable {
            self.lookout.pass_over_program(sighted.program);
        }
        if lasting.cgroup {
            self.lookout.pass_over_cgroup(sighted.cgroup);
        }
        let kind = kind.unwrap_or(0);
        if kind & self.filter().wanted() == 0 || objections.any() {
            return;
        }
        match process {
            // Its follower may be about to leave it, and is asked.
            Some(_) if self.collector.check_in(sighted.pid, sighted.hold.as_ref()) => self
                .awaiting
                .entry(sighted.pid)
                .or_default()
                .push_back(sighted),
            Some(process) => self.admit(process, kind, Some(sighted)),
            None if self.collector.is_following(sighted.pid) => {}
            None => self.note_miss(sighted.pid),
        }
    }

    fn admit(&mut self, process: Process, kinds: u32, sighted: Option<Sighted>) {
        let pid = process.pid();
        self.released.retain(|_, process| !process.has_ended());
        if self.released.contains_key(&pid) {
            return;
        }
        let tracing = match (self.config.trace.unwrap_or(true), kinds & INSTRUMENTED != 0) {
            (false, _) => Tracing::Never,
            (true, true) => Tracing::Now,
            (true, false) => Tracing::OnceInstrumented,
        };
        let is_new = sighted.is_some();
        let admission = Admission {
            tracing,
            is_starting: sighted.as_ref().is_some_and(|sighted| {
                sighted.descriptor.is_none() && sighted.hold.as_ref().is_some_and(Hold::is_waiting)
            }),
            inode: sighted.as_ref().map(|sighted| sighted.file.inode),
            hold: sighted.and_then(|sighted| sighted.hold),
        };
        match self.collector.admit(process, admission) {
            Ok(()) => drop(self.unmet.insert(pid, Unmet::Sighted)),
            Err(AccessError::NoProcess(_) | AccessError::NoMemory(_)) if is_new => {
                self.note_miss(pid);
            }
            Err(AccessError::NoProcess(_) | AccessError::NoMemory(_)) => {}
            Err(cause) => self.fail(cause.into()),
        }
    }

    pub(super) fn on_finished(&mut self, pid: Pid, result: anyhow::Result<Option<Box<Manifest>>>) {
        let was_unmet = self.unmet.remove(&pid);
        let has_vanished = |cause: &anyhow::Error| {
            matches!(
                cause.downcast_ref(),
                Some(AccessError::NoProcess(_) | AccessError::NoMemory(_))
            )
        };
        match result {
            Ok(Some(manifest)) => self.note_finished(&manifest),
            Err(cause) if !has_vanished(&cause) => self.fail(cause),
            _ if matches!(was_unmet, Some(Unmet::Sighted)) => self.note_miss(pid),
            _ => {}
        }
        for sighted in self.awaiting.remove(&pid).unwrap_or_default() {
            self.on_sighted(sighted);
        }
        for reply in self.releasing.remove(&pid).unwrap_or_default() {
            tokio::spawn(answer_once_detached(pid, reply));
        }
    }

    fn note_finished(&mut self, manifest: &Manifest) {
        if manifest.is_empty() {
            return;
        }
        self.totals.finished += 1;
        let who = format!(
            "{} (pid {})",
            Text::of(&manifest.process.name),
            manifest.process.pid
        );
        let refusals = manifest.refused.iter().map(|refused| &refused.cause);
        for cause in refusals.chain(
            manifest
                .profiles
                .iter()
                .flat_map(|profile| &profile.incomplete),
        ) {
            self.totals.note_error(format!("{who}: {cause}"));
        }
        debug!("{who} is followed no more");
    }

    fn note_miss(&mut self, pid: Pid) {
        // A process is sighted once for each of its instrumented files.
        if self.last_missed.replace(pid) != Some(pid) {
            self.totals.missed += 1;
            warn!(
                "missed pid {pid}, which ended before it could be held ({} so far)",
                self.totals.missed
            );
        }
    }

    pub(super) fn fail(&mut self, cause: anyhow::Error) {
        let message = format!("{cause:#}");
        error!("{message}");
        self.totals.note_error(message);
    }

    /// Lets a process go for the rest of its life.
    pub(super) fn release(&mut self, pid: Pid, reply: Reply) {
        match Process::open(pid) {
            Ok(process) if self.collector.is_following(pid) => {
                info!("letting pid {pid} go, as asked");
                self.released.insert(pid, process);
                self.releasing.entry(pid).or_default().push(reply);
                self.collector.let_go(pid);
            }
            _ => drop(reply.send(Err(format!("the daemon does not follow process {pid}; `profdrain status` lists those that it does")))),
        }
    }
}

/// Each thread is detached only when it has come to a stop.
async fn answer_once_detached(pid: Pid, reply: Reply) {
    let own = std::process::id() as i32;
    let is_traced = || {
        let threads = Process::open(pid)
            .ok()
            .and_then(|process| process.threads().ok())
            .unwrap_or_default();
        threads.iter().any(|thread| {
            thread
                .status()
                .is_ok_and(|status| status.tracerpid == own && status.vmsize.is_some())
        })
    };
    while is_traced() && !reply.is_closed() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let _ = reply.send(Ok(Answer::Done));
}
