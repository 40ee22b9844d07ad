//! What the daemon needs of the collector beyond `attach`: it takes processes on in the middle of
//! their start, traces only instrumented ones, and leaves those that exec something else.

use std::fs::File;
use std::sync::Arc;

use collector_common::watch::{EVENT_SOURCE, GPU_RUNTIME, INSTRUMENTED};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::Context;
use super::dispatch::{Collector, Happening};
use super::follower::{Follower, Job};
use super::image::Image;
use super::untraced::Request;
use super::worker::Order;
use crate::hold::{Hold, Mechanism, ProcessKey};
use crate::module::HostFile;
use crate::process::{AccessError, Process, Thread};
use crate::store::{Folder, Manifest, Reason, Store};

/// Whether a process with these kinds of file is to be followed.
pub(super) type Policy = Box<dyn Fn(Thread, u32) -> bool + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tracing {
    Never,
    Now,
    /// For a GPU runtime, which may never load an instrumented code object.
    OnceInstrumented,
}

pub(crate) struct Admission {
    pub(crate) tracing: Tracing,
    /// The process waits, and has yet to run the file that it was sighted for.
    pub(crate) hold: Option<Hold>,
    /// That file's inode.
    pub(crate) inode: Option<u64>,
    /// That file is its executable.
    pub(crate) is_starting: bool,
}

/// A followed process, as `status` shows it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub(crate) traced: bool,
    /// Also one that changed no file, which the manifest does not record.
    pub(crate) last_reading: Option<LastReading>,
    #[serde(flatten)]
    pub(crate) manifest: Manifest,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastReading {
    pub(crate) at: String,
    pub(crate) reason: Reason,
}

fn bit(is_set: bool, bit: u32) -> u32 {
    if is_set { bit } else { 0 }
}

fn kind_of(file: &HostFile) -> u32 {
    bit(file.layout.is_some(), INSTRUMENTED) | bit(file.device_list.is_some(), GPU_RUNTIME)
}

impl Context {
    /// From now on a process is left when `policy` turns down its next image.
    pub(crate) fn follow_only(&self, policy: impl Fn(Thread, u32) -> bool + Send + Sync + 'static) {
        self.policy.get_or_init(|| Box::new(policy));
    }

    /// `None` if the file cannot be read.
    pub(crate) fn kind_of_file(&self, file: &File) -> Option<u32> {
        let Some(analysed) = self.files.get(file).ok()? else {
            return Some(0);
        };
        let has_events = self
            .events
            .get()
            .is_some_and(|events| events.concern_file(file));
        Some(kind_of(&analysed) | bit(has_events, EVENT_SOURCE))
    }

    fn kinds_of(&self, image: &Image, thread: Thread) -> u32 {
        let of_files = image.host.iter().map(|module| kind_of(&module.file));
        of_files.fold(
            bit(self.has_events(image, thread), EVENT_SOURCE),
            |kinds, kind| kinds | kind,
        )
    }

    pub(crate) fn kinds_in(&self, process: &Process) -> Result<u32, AccessError> {
        let (image, thread) = self.glance_at(process)?;
        Ok(self.kinds_of(&image, thread))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// A daemon that writes to `folder` knows what a snapshot cannot see: the counts that a process
    /// was forked with, and those of the modules that it has unloaded.
    pub(crate) fn consult(&self, folder: Folder) {
        self.daemon_folder.get_or_init(|| Arc::new(folder));
    }
}

impl Collector {
    /// Like [`Self::attach`]. A process that a debugger holds is followed with probes alone.
    pub(crate) fn admit(
        &mut self,
        process: Process,
        mut admission: Admission,
    ) -> Result<(), AccessError> {
        let pid = process.pid();
        // Probes that are slow to link would hold up every other process meanwhile.
        let wants_tracer = match admission.tracing {
            Tracing::OnceInstrumented => self.choice.main != Mechanism::Probes,
            tracing => tracing == Tracing::Now,
        };
        let is_traced = wants_tracer && self.try_tracing(&process)?;
        let is_young = admission.inode.is_some();
        let mut pause = None;
        // No patch can be written while a thread waits in the kernel, so the tracer takes over.
        if is_traced && is_young && self.choice.has_patches() {
            let deadline = Instant::now() + self.settings.holds.hold_timeout;
            pause = Some(self.tracer.hold_all(pid, deadline));
            let has_waited = admission.hold.take().is_some_and(Hold::release);
            admission.hold = pause.clone().filter(|_| has_waited);
            admission.is_starting &= has_waited;
        }
        let worker = self.hire(process, is_traced, is_young).clone();
        if let Some(hold) = &admission.hold {
            self.stalls.watch(hold, &worker.process);
        }
        worker.post(Order::Admit(admission, pause));
        if !is_traced {
            self.watch_for_end(self.key_of[&pid]);
        }
        Ok(())
    }

    fn try_tracing(&mut self, process: &Process) -> Result<bool, AccessError> {
        match self.tracer.seize(process) {
            Err(AccessError::Traced { pid, name, .. }) => {
                let consequence = match self.has_probes() {
                    true => "it is followed with probes alone",
                    false => "it is read only at intervals, and its end is lost",
                };
                warn!("{name} traces pid {pid}, so {consequence}");
                Ok(false)
            }
            seized => seized.map(|()| true),
        }
    }

    pub(super) fn start_tracing(&mut self, key: ProcessKey) -> Option<()> {
        let worker = self.workers.get(&key)?.clone();
        self.try_tracing(&worker.process)
            .ok()
            .filter(|&is_traced| is_traced)?;
        worker.post(Order::NoteTracing);
        self.end_watchers
            .remove(&key)
            .map(|watcher| watcher.abort())
    }

    /// Asks a process's follower to answer, with `CheckedIn` or else `Finished`, once it has done
    /// what it was doing. `hold` waits for that. Returns false if the process is not followed.
    pub(crate) fn check_in(&mut self, pid: Pid, hold: Option<&Hold>) -> bool {
        let Some(worker) = self.key_of.get(&pid).and_then(|key| self.workers.get(key)) else {
            return false;
        };
        if let Some(hold) = hold {
            self.stalls.watch(hold, &worker.process);
        }
        worker.post(Order::CheckIn);
        if self.tracer.is_pausing(pid) {
            self.on_pausing(pid);
        }
        true
    }

    /// A thread that waits in the kernel for the follower's answer would never stop for its pause.
    pub(super) fn on_pausing(&mut self, pid: Pid) -> Option<Happening> {
        self.workers.get(self.key_of.get(&pid)?)?.check_in_now();
        None
    }

    pub(crate) fn has_probes(&self) -> bool {
        self.choice.probes.is_some()
    }

    pub(crate) fn has_lost_its_probes(&self) -> bool {
        self.choice
            .probes
            .as_ref()
            .is_some_and(|probes| probes.are_gone())
    }

    /// Each comes with its description once its follower has looked at it.
    pub(crate) fn followed(&self) -> impl Iterator<Item = (Pid, Option<Followed>)> {
        self.key_of.iter().map(|(&pid, key)| {
            (
                pid,
                self.workers
                    .get(key)
                    .and_then(|worker| worker.description()),
            )
        })
    }
}

impl Follower {
    pub(super) fn admit(
        &mut self,
        admission: Admission,
        pause: Option<Hold>,
    ) -> anyhow::Result<()> {
        self.awaits_tracing = admission.tracing == Tracing::OnceInstrumented && !self.is_traced;
        self.meet(None)?;
        if let Some(image) = &mut self.image {
            image.is_starting = admission.is_starting;
        }
        drop(pause);
        if !admission.hold.is_some_and(Hold::release) {
            let is_young = admission.inode.is_some();
            if is_young {
                self.suspect_earlier_merges();
            }
            // It has run on, perhaps into another program, perhaps only halfway through a load.
            let thread = self.process.live_thread().unwrap_or(self.process.leader());
            let is_loading = |inode| {
                thread
                    .mappings()
                    .is_ok_and(|all| all.iter().any(|mapping| mapping.file.inode == inode))
            };
            if admission.inode.is_some_and(is_loading) || !self.is_turned_down(thread) {
                self.work(Job::Read(Reason::Attach));
            }
            if is_young {
                self.suspect_earlier_merges();
            }
        }
        Ok(())
    }

    /// Puts an image to the daemon's policy once it has loaded what it was admitted for, or at its
    /// exec. If a library that it has yet to load is instrumented, the daemon will see it again.
    pub(super) fn is_turned_down(&mut self, thread: Thread) -> bool {
        let (Some(policy), Some(image)) = (self.ledger.context.policy.get(), &mut self.image)
        else {
            return false;
        };
        image.is_admitted =
            image.is_admitted || policy(thread, self.ledger.context.kinds_of(image, thread));
        if !image.is_admitted {
            debug!(
                "{} runs a program that is not to be followed",
                self.ledger.who()
            );
            // That program's modules are not this agent's to read.
            for key in self.ledger.loads().map(|(key, _)| key).collect::<Vec<_>>() {
                self.ledger.withdraw(key);
            }
            (self.has_left, self.is_dismissed) = (true, true);
        }
        self.is_dismissed
    }

    pub(super) fn ask_for_tracer_if_due(&mut self) {
        if self.awaits_tracing && self.request.is_none() && self.ledger.loads().next().is_some() {
            self.awaits_tracing = false;
            self.request = Some(Request::Trace);
        }
    }

    pub(super) fn description(&self) -> Followed {
        let read = self
            .ledger
            .accounts
            .values()
            .filter(|account| account.last_read.is_some());
        Followed {
            traced: self.is_traced,
            last_reading: read
                .max_by_key(|account| account.last_read)
                .map(|account| LastReading {
                    at: account.entry.read_at.clone(),
                    reason: account.entry.reason,
                }),
            manifest: self.ledger.manifest(),
        }
    }
}
