//! Keeping a process's ledger up to date with what it has loaded and counted.

mod readings;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use super::armed::Armed;
use super::claim::{Claim, Reader};
use super::context::Context;
use super::flights::Flights;
use super::flushing::Flushing;
use super::gaps::{Gap, Gaps};
use super::recorder::Recorder;
use super::searches::LateSearches;
use crate::counts::{Event, Ledger, LoadKey};
use crate::events::ProcessEvents;
use crate::format::Reason;
use crate::image::{Change, Image};
use crate::process::{AccessError, Process, Thread};
use crate::store::Profiles;

/// An image, with what is kept for as long as it lasts.
pub(super) struct Program {
    pub(super) image: Image,
    pub(super) armed: Armed,
    pub(super) gaps: Gaps,
    /// The daemon's policy has accepted it.
    pub(super) is_admitted: bool,
    pub(super) exec_call: Option<ExecCall>,
}

/// The last call of exec at which an image was read.
pub(super) struct ExecCall {
    pub(super) at: Instant,
    /// What the next image will have as `AT_EXECFN`, if that is known.
    pub(super) path: Option<PathBuf>,
}

pub(super) struct Collector {
    process: Arc<Process>,
    recorder: Recorder,
    program: Option<Program>,
    claim: Claim,
    late_searches: LateSearches,
    flights: Flights,
    flushing: Flushing,
    /// The process was identified for this very job.
    is_identity_fresh: bool,
}

impl Collector {
    pub(super) fn new(context: Arc<Context>, process: Arc<Process>) -> Result<Self, AccessError> {
        let thread = process.live_thread().unwrap_or(process.leader());
        let identity = (context.description().identify(&process, thread))
            .map_err(|it| AccessError::explain(process.pid(), it))?;
        Ok(Self {
            recorder: Recorder::new(context, identity),
            process,
            program: None,
            claim: Claim::new(Reader::Running),
            late_searches: LateSearches::default(),
            flights: Flights::default(),
            flushing: Flushing::default(),
            is_identity_fresh: false,
        })
    }

    pub(super) fn process(&self) -> &Process {
        &self.process
    }

    pub(super) fn context(&self) -> &Context {
        self.recorder.context()
    }

    pub(super) fn set_identity_is_fresh(&mut self, is_fresh: bool) {
        self.is_identity_fresh = is_fresh;
    }

    /// How messages name the process.
    pub(super) fn who(&self) -> String {
        self.profiles().manifest().who()
    }

    pub(super) fn profiles(&self) -> &Profiles {
        self.recorder.profiles()
    }

    pub(super) fn profiles_mut(&mut self) -> &mut Profiles {
        self.recorder.profiles_mut()
    }

    pub(super) fn ledger(&self) -> &Ledger {
        self.profiles().ledger()
    }

    pub(super) fn events_mut(&mut self) -> &mut ProcessEvents {
        self.recorder.events_mut()
    }

    pub(super) fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    pub(super) fn program_mut(&mut self) -> Option<&mut Program> {
        self.program.as_mut()
    }

    pub(super) fn image(&self) -> Option<&Image> {
        Some(&self.program.as_ref()?.image)
    }

    /// For what loads and unloads nothing. Otherwise there is [`Self::update`].
    pub(super) fn image_mut(&mut self) -> Option<&mut Image> {
        Some(&mut self.program.as_mut()?.image)
    }

    pub(super) fn is_of_interest(&self) -> bool {
        self.image().is_some_and(|it| it.host().are_of_interest())
    }

    pub(super) fn apply(&mut self, key: LoadKey, event: Event) {
        self.profiles_mut().apply(key, event);
    }

    pub(super) fn apply_where(
        &mut self,
        is_affected: impl Fn(&LoadKey) -> bool,
        event: impl Fn() -> Event,
    ) {
        for key in self
            .ledger()
            .loads()
            .filter(is_affected)
            .collect::<Vec<_>>()
        {
            self.apply(key, event());
        }
    }

    /// For the first image of a process. It knows of no module until it is updated.
    pub(super) fn open_image(&mut self, thread: Thread) -> io::Result<&mut Program> {
        let image = Image::open(thread, self.context().files())?;
        Ok(self.set_image(image))
    }

    fn set_image(&mut self, image: Image) -> &mut Program {
        self.program.insert(Program {
            image,
            armed: Armed::default(),
            gaps: Gaps::default(),
            is_admitted: false,
            exec_call: None,
        })
    }

    /// For an exec. The old memory lives on if a child of `vfork` still has it.
    pub(super) fn forget_image_unless_of(&mut self, thread: Thread) {
        self.report_gaps();
        (self.program).take_if(|it| thread.image_id().is_ok_and(|id| id != it.image.id()));
    }

    /// Runs an update of the image, and records what it has found.
    pub(super) fn update<T>(
        &mut self,
        thread: Thread,
        update: impl FnOnce(&mut Image) -> T,
    ) -> Option<T> {
        let result = update(self.image_mut()?);
        self.record_changes(thread);
        Some(result)
    }

    fn record_changes(&mut self, thread: Thread) {
        let Some(Program { image, armed, .. }) = &mut self.program else {
            return;
        };
        let changes = image.take_changes();
        if !changes.is_empty() {
            self.recorder.see_image(image);
        }
        let loaded = changes.iter().filter_map(|change| match change {
            Change::FileLoaded(module) => Some(module),
            _ => None,
        });
        // What a process will do later does not matter to a snapshot.
        let unanswered = (self.recorder.context().hold_timeout())
            .map(|timeout| self.late_searches.search(loaded, thread, timeout));
        for change in changes {
            armed.note(&change, self.recorder.profiles().ledger());
            self.recorder.record(change, image, thread);
        }
        for (key, file) in unanswered.into_iter().flatten() {
            if let Some(profile) = self.recorder.profiles().ledger().profile_of(key) {
                self.late_searches.add(profile.clone(), file);
            }
        }
    }

    /// Nothing may be published meanwhile.
    pub(super) fn awaits_searches(&self) -> bool {
        self.late_searches.are_open()
    }

    pub(super) fn hear_searches(&mut self) {
        for (profile, refusal) in self.late_searches.take_refusals() {
            (self.profiles_mut()).update(|ledger| ledger.refuse(&profile, refusal));
        }
    }

    pub(super) fn finish_searches(&mut self) {
        self.late_searches.wait();
        self.hear_searches();
    }

    pub(super) fn update_host(&mut self, thread: Thread) -> io::Result<()> {
        let updated = self.update(thread, |image| image.update_host(thread));
        updated.unwrap_or(Err(nix::Error::ESRCH.into()))?;
        (self.program.iter()).for_each(|program| self.recorder.see_image(&program.image));
        Ok(())
    }

    /// Returns the loads that have left the list. They can be read until [`Self::unload`].
    pub(super) fn update_code_objects(&mut self, thread: Thread) -> Vec<LoadKey> {
        let Some(Program { image, .. }) = &mut self.program else {
            return Vec::new();
        };
        let gone = image.update_code_objects(thread, &mut |key, it| {
            self.recorder.add_code_object(key, it);
        });
        self.record_changes(thread);
        gone.unwrap_or_else(|cause| {
            debug!(
                "{}: cannot read the list of code objects: {cause}",
                self.who()
            );
            Vec::new()
        })
    }

    /// Takes in an addition that the HSA runtime has announced. Returns false if its whole list must
    /// be looked at.
    pub(super) fn end_device_addition(&mut self, thread: Thread) -> bool {
        let add = &mut |key, listed| self.recorder.add_code_object(key, listed);
        (self.program.as_mut()).is_some_and(|it| it.image.end_device_addition(thread, add))
    }

    /// Whether a daemon may yet turn the program down.
    pub(super) fn is_on_trial(&self) -> bool {
        self.context().is_daemon() && !self.program().is_some_and(|it| it.is_admitted)
    }

    pub(super) fn offer_mappings(&mut self) {
        let image = self.program.as_ref().map(|it| &it.image);
        self.recorder.offer_mappings(&self.process, image);
    }

    /// Takes every load out, with all that it has counted.
    pub(super) fn withdraw_all(&mut self) {
        self.apply_where(|_| true, || Event::Withdrawn);
        self.recorder.withdraw_offers();
        if let Some(image) = self.image_mut() {
            image.loads_mut().clear();
        }
    }

    pub(super) fn unload(&mut self, keys: Vec<LoadKey>, reason: Reason) {
        for key in keys {
            self.image_mut()
                .into_iter()
                .for_each(|it| it.loads_mut().remove(key));
            self.recorder.unload(key, reason);
        }
    }

    pub(super) fn unload_all(&mut self, reason: Reason) {
        self.unload(self.ledger().loads().collect(), reason);
    }

    /// Brings the ledger's loads up to date. Returns false if the process cannot be seen.
    pub(super) fn look(&mut self, thread: Thread) -> bool {
        if self.image().is_none_or(|it| it.is_gone_for(thread)) {
            let image = Image::open(thread, self.context().files());
            let identity = match self.is_identity_fresh {
                true => Ok(self.profiles().manifest().process().clone()),
                false => self.context().description().identify(&self.process, thread),
            };
            let (Ok(image), Ok(identity)) = (image, identity) else {
                return false;
            };
            if image.is_gone() || !self.process.has_thread(thread) {
                return false;
            }
            self.report_gaps();
            self.unload_all(Reason::Exec);
            self.set_image(image);
            self.profiles_mut().manifest_mut().set_process(identity);
        }
        if self.update_host(thread).is_err() {
            return false;
        }
        let gone = self.update_code_objects(thread);
        self.unload(gone, Reason::Unload);
        true
    }

    /// Arms the event probes in the libraries that have come.
    pub(super) fn arm_events(&mut self, thread: Thread) {
        if let Some(program) = &self.program {
            (self.recorder.events_mut()).see_files(thread, program.image.host());
        }
    }

    /// Those of the loads that merge a pool whose counters the merge changes.
    pub(super) fn apply_to_merging_loads(&mut self, event: impl Fn() -> Event) {
        let Some(image) = self.image() else {
            return;
        };
        let merging = (image.merging_loads()).filter(|&key| image.loads().counts_in_memory(key));
        for key in merging.collect::<Vec<_>>() {
            self.apply(key, event());
        }
    }

    /// Frees the records that the image has of readings which the ledger does not keep.
    pub(super) fn free_unused_frames(&mut self) {
        let ledger = self.recorder.profiles().ledger();
        let is_unused = |key| ledger.tally(key).is_some_and(|it| !it.keeps_reading());
        (self.program.iter_mut()).for_each(|it| it.image.loads_mut().free_frames(is_unused));
    }

    pub(super) fn note_gap(&mut self, gap: Gap) {
        if let Some(program) = &mut self.program {
            program.gaps.note(gap);
        }
    }

    /// For a gap in which it may have had children.
    pub(super) fn note_missed_processes(&self, gap: &Gap) {
        if let Some(window) = self.context().window() {
            window.note_loss(|| format!("{}: {gap}", self.who()));
        }
    }

    /// For an image that is looked at no more.
    pub(super) fn report_unread_code_objects(&mut self) {
        if let Some(cause) = self.image_mut().and_then(Image::take_unread_code_object) {
            let loss = format!("a code object could not be read: {cause}");
            self.profiles_mut().manifest_mut().note_device_loss(&loss);
        }
    }

    /// For an image that is followed no more, since only then is it known what it has loaded.
    pub(super) fn report_gaps(&mut self) {
        self.report_unread_code_objects();
        let program = self.program.as_mut();
        let Some(Program { image, gaps, .. }) =
            program.filter(|it| it.image.host().are_of_interest())
        else {
            return;
        };
        if let Some(gap) = gaps
            .take_first_for_devices()
            .filter(|_| image.host().has_gpu_runtime())
        {
            (self.recorder.profiles_mut().manifest_mut()).note_device_loss(&gap);
        }
        if let Some(gap) = gaps.take_first() {
            self.context().note_gap(|| format!("{}: {gap}", self.who()));
        }
    }
}
