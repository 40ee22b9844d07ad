//! What is done for one process at each moment of its life. A follower works on a thread of its
//! own, one job at a time, so that no process waits for another.

use std::collections::HashSet;
use std::sync::Arc;

use tracing::{debug, warn};

use super::Context;
use super::gaps::LATE;
use super::image::Image;
use super::ledger::Ledger;
use super::load::LoadKey;
use super::untraced::Request;
use crate::events::Origin;
use crate::hold::{Call, Hold, SiteKind, Traps};
use crate::process::{AccessError, Process, Thread};
use crate::store::{End, Manifest, Reason};

pub(super) enum Job {
    Born {
        borrows_memory: bool,
        hold: Hold,
    },
    Exec {
        by_leader: bool,
        hold: Hold,
    },
    LeaderEnding,
    LeakCheck {
        has_probes: bool,
        hold: Hold,
    },
    Call(Call, Hold),
    Ending {
        by_signal: bool,
        hold: Hold,
    },
    Read(Reason),
    /// The agent is about to be suspended, and to let the process go.
    Disarm,
    /// The agent was suspended, and the process ran on without it.
    Unfollowed,
    /// What was postponed has waited long enough.
    Publish,
}

pub(super) struct Follower {
    pub(super) process: Arc<Process>,
    pub(super) ledger: Ledger,
    pub(super) image: Option<Image>,
    pub(super) traps: Option<Box<dyn Traps>>,
    pub(super) is_traced: bool,
    /// It was let go after a last reading, and only its end is awaited.
    pub(super) has_left: bool,
    /// The daemon's policy has turned it down.
    pub(super) is_dismissed: bool,
    /// It is to be traced as soon as it has an instrumented module.
    pub(super) awaits_tracing: bool,
    /// It has called `exit`.
    pub(super) is_exiting: bool,
    pub(super) request: Option<Request>,
    /// Its memory is still its parent's, or the agent's own, so it has no counts until it execs.
    pub(super) is_borrower: bool,
    /// A merge may pass unseen.
    pub(super) is_unguarded: bool,
    pub(super) warned_of: HashSet<&'static str>,
    awaits_reminder: bool,
}

fn is_loaders(site: SiteKind) -> bool {
    use SiteKind::{DeviceLoader, HostLoader, HsaFreeze, Unmap};
    matches!(site, HostLoader | Unmap | DeviceLoader | HsaFreeze)
}

impl Follower {
    pub(super) fn new(
        context: Arc<Context>,
        process: Arc<Process>,
        traps: Option<Box<dyn Traps>>,
        is_traced: bool,
    ) -> Result<Self, AccessError> {
        let thread = process.live_thread().unwrap_or(process.leader());
        let identity = process
            .identity(thread)
            .map_err(|cause| AccessError::explain(process.pid(), cause))?;
        Ok(Self {
            ledger: Ledger::new(context, identity),
            process,
            image: None,
            traps,
            is_traced,
            has_left: false,
            is_dismissed: false,
            awaits_tracing: false,
            is_exiting: false,
            request: None,
            is_borrower: false,
            is_unguarded: false,
            warned_of: HashSet::new(),
            awaits_reminder: false,
        })
    }

    pub(super) fn work(&mut self, job: Job) {
        if self.has_left {
            return;
        }
        // It must not go on before the tracer has heard what arming has found.
        let hold = match &job {
            Job::Born { hold, .. } | Job::Exec { hold, .. } => Some(hold.clone()),
            _ => None,
        };
        let site = match &job {
            Job::Call(call, _) => Some(call.kind),
            _ => None,
        };
        let is_near_end = matches!(job, Job::Ending { .. }) || site == Some(SiteKind::Exit);
        match job {
            Job::Born {
                borrows_memory,
                hold,
            } => self.on_birth(borrows_memory, hold),
            Job::Exec { by_leader, hold } => self.on_exec(by_leader, hold),
            Job::LeaderEnding => self
                .traps
                .iter_mut()
                .for_each(|traps| traps.note_leader_gone()),
            Job::LeakCheck { has_probes, hold } => {
                self.on_leak_check(self.thread_of(&hold), hold, has_probes);
            }
            Job::Call(call, hold) => self.on_call(call, hold),
            Job::Ending { by_signal, hold } => self.on_ending(by_signal, hold),
            Job::Disarm => self.traps.iter_mut().for_each(|traps| traps.disarm()),
            Job::Unfollowed => self.note_gap("it ran on while profdrain was suspended"),
            Job::Publish => self.awaits_reminder = false,
            Job::Read(reason) => {
                // It may have come to its exec while the agent was suspended.
                self.is_borrower = self.is_borrower && self.process.is_unexeced_fork();
                match (!self.is_borrower)
                    .then(|| self.read_running(reason))
                    .flatten()
                {
                    Some(thread) if reason == Reason::Interval => self.arm_if_stale(thread),
                    Some(thread) => self.arm(thread),
                    None => {}
                }
            }
        }
        match &mut self.request {
            Some(Request::Watch(kept)) => *kept = hold,
            _ => drop(hold),
        }
        self.ask_for_tracer_if_due();
        if self.has_left {
            self.disarm();
        }
        // The next hold of a removal is only microseconds away.
        let is_removing = self.image.as_ref().is_some_and(|it| it.linker.is_removing);
        if site.is_some_and(is_loaders) && (self.ledger.postpone_publishing() || is_removing) {
            return;
        }
        self.ledger.may_park = self.ledger.context.parks_readings(self.is_traced);
        self.ledger.publish(!is_near_end);
        if !is_near_end {
            self.prepare_buffers();
        }
    }

    /// Whether a [`Job::Publish`] must now be arranged.
    pub(super) fn asks_for_reminder(&mut self) -> bool {
        self.ledger.postponed > 0 && !std::mem::replace(&mut self.awaits_reminder, true)
    }

    /// The last job. A process that has not ended is read as it runs, for `reason`.
    pub(super) fn finish(mut self, end: Option<End>, reason: Reason) -> Manifest {
        self.traps = self.traps.take().filter(|_| end.is_none());
        let was_read = end.is_none()
            && !self.is_borrower
            && !self.has_left
            && self.read_running(reason).is_some();
        self.disarm();
        if reason != Reason::Snapshot {
            self.report_gaps();
        }
        if !self.is_traced && !self.has_left && matches!(end, Some(End::Signaled { .. })) {
            self.ledger.resume_counting(|_| true);
        }
        self.ledger.end =
            end.or_else(|| (!was_read && self.process.has_ended()).then_some(End::Unknown));
        if let Some(why) = self.image.as_ref().and_then(Image::why_no_code_objects) {
            debug!("{}: no device profile: {why}", self.ledger.who());
        }
        if !was_read {
            if matches!(end, Some(End::Signaled { .. })) {
                self.ledger.met_late.clear();
            }
            self.close_image(Reason::End);
        }
        if let Some(end) = self.ledger.end {
            debug!("{} {end}", self.ledger.who());
        }
        self.ledger.watch.finish(self.ledger.end);
        self.ledger.publish_finally();
        self.ledger.manifest()
    }

    fn disarm(&mut self) {
        if let Some(mut traps) = self.traps.take() {
            traps.disarm();
        }
    }

    fn thread_of(&self, hold: &Hold) -> Thread {
        hold.thread()
            .or_else(|| self.process.live_thread().ok())
            .unwrap_or(self.process.leader())
    }

    fn on_birth(&mut self, borrows_memory: bool, hold: Hold) {
        self.is_borrower = borrows_memory;
        let thread = self.thread_of(&hold);
        let Some(image) = Image::open(thread).ok().filter(|_| !borrows_memory) else {
            return;
        };
        self.ledger.watch.origin = Origin::Fork;
        let image = self.image.insert(image);
        image.is_admitted = true;
        let _ = image.update_host(thread, &mut self.ledger);
        image.disown_code_objects(thread);
        let copies = self.copy_where(thread, |key| {
            self.ledger
                .load(key)
                .is_some_and(|load| load.place.counters.is_none())
        });
        let mut unread = Vec::new();
        let inherited: Vec<_> = copies.iter().map(|(key, _)| *key).collect();
        for (key, copied) in copies {
            let account = self.ledger.account_mut(key).expect("it was just copied");
            account.is_inherited = true;
            let load = &mut account.loads[&key];
            match copied {
                Ok(copied) => {
                    load.frame = Some(copied.frame);
                    load.tally
                        .start_from(Arc::new(copied.counters), &load.layout);
                }
                Err(_) => unread.push(key),
            }
        }
        self.arm(thread);
        let was_held = self.release(hold, &"its birth");
        if !was_held {
            self.note_gap(LATE);
        }
        for key in if was_held { unread } else { inherited } {
            self.ledger.spoil(
                key,
                "the counts that it was forked with could not be read before it ran",
            );
        }
    }

    fn on_exec(&mut self, by_leader: bool, hold: Hold) {
        if let Some(traps) = &mut self.traps {
            if !by_leader {
                traps.note_leader_gone();
            }
            traps.note_exec();
        }
        self.is_borrower = false;
        let thread = self.thread_of(&hold);
        // The old memory lives on if a child of `vfork` still has it.
        self.report_gaps();
        self.image
            .take_if(|image| thread.image_id().is_ok_and(|id| id != image.id));
        self.look(thread);
        if self.is_turned_down(thread) {
            self.request = Some(Request::LetGo(hold));
            return;
        }
        if let Some(image) = &mut self.image {
            image.is_starting = true;
        }
        self.arm(thread);
        if !self.release(hold, &Reason::Exec) {
            self.is_unguarded = true;
            self.note_gap(LATE);
        }
        self.report_lost_privileges(thread);
    }

    fn on_call(&mut self, call: Call, hold: Hold) {
        let thread = self.thread_of(&hold);
        match call.kind {
            SiteKind::Exec | SiteKind::ExecDescriptor => self.on_exec_call(call, hold, thread),
            _ if self.is_borrower => {}
            SiteKind::HostLoader => self.on_host_change(call, hold, thread),
            SiteKind::Unmap => self.on_unmap(call, hold, thread),
            SiteKind::DeviceLoader | SiteKind::HsaFreeze => {
                self.on_device_change(call.kind, hold, thread);
            }
            SiteKind::HsaShutDown => {
                self.ledger.watch.runtime_shuts_down();
                self.look(thread);
                let copies = self.copy_where(thread, LoadKey::is_on_device);
                self.enter_held(copies, hold, Reason::HsaShutDown, true);
            }
            SiteKind::Exit | SiteKind::ImmediateExit | SiteKind::LeakCheck => {
                self.on_exit_call(call, hold, thread);
            }
            SiteKind::PoolOpen | SiteKind::Merge => {
                self.on_merge(call, hold, thread);
            }
            SiteKind::Sandbox => self.on_sandbox(thread),
            SiteKind::Reset => {
                let module = self
                    .image
                    .as_ref()
                    .and_then(|image| image.host.at(call.address));
                if let Some(load) = module.and_then(|module| self.ledger.load_mut(module.key)) {
                    load.tally.expect_reset();
                    self.ledger.state_is_stale = true;
                }
            }
        }
    }

    pub(super) fn read_all(&mut self, hold: Hold, thread: Thread, moment: Reason) {
        if self.look(thread) && self.is_turned_down(thread) {
            return;
        }
        let copies = self.copy_where(thread, |_| true);
        self.enter_held(copies, hold, moment, true);
        self.check_for_misses();
    }

    fn on_ending(&mut self, by_signal: bool, hold: Hold) {
        if self.is_borrower {
            return;
        }
        let thread = self.thread_of(&hold);
        // A runtime merges as the process exits, and before that only if the program asks it to.
        let may_have_merged = self.is_unguarded && !by_signal;
        self.read_all(hold, thread, Reason::End);
        if may_have_merged {
            self.spoil_merging_loads();
        } else if self.is_unguarded
            && self
                .image
                .iter()
                .flat_map(Image::merging_loads)
                .next()
                .is_some()
        {
            warn!(
                "{}: no merge could be seen, so if it wrote its own profile to a pool (%m), the pool's counts are included",
                self.ledger.who()
            );
        }
    }

    /// Brings the ledger's loads up to date. Returns false if the process cannot be seen.
    pub(super) fn look(&mut self, thread: Thread) -> bool {
        if self
            .image
            .as_ref()
            .is_none_or(|image| image.memory.is_gone())
        {
            let (Ok(image), Ok(identity)) = (Image::open(thread), self.process.identity(thread))
            else {
                return false;
            };
            if image.memory.is_gone() || !self.process.has_thread(thread) {
                return false;
            }
            self.report_gaps();
            self.close_image(Reason::Exec);
            self.image = Some(image);
            self.ledger.process = identity;
            self.is_unguarded = self.traps.is_none();
        }
        let image = self.image.as_mut().expect("it was just opened");
        if image.update_host(thread, &mut self.ledger).is_err() {
            return false;
        }
        for key in image.update_code_objects(thread, &mut self.ledger) {
            self.ledger.close(key, Reason::Unload);
        }
        true
    }

    fn close_image(&mut self, reason: Reason) {
        for key in self.ledger.loads().map(|(key, _)| key).collect::<Vec<_>>() {
            self.ledger.close(key, reason);
        }
    }
}
