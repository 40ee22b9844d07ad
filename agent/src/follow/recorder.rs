//! Telling a process's ledger, and its events, what has been loaded and unloaded.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::offers::Offers;
use crate::counts::{Event, Incomplete, Ledger, LoadKey, Refusal};
use crate::events::ProcessEvents;
use crate::format::{HOST, Identity, Name, Reason, short_hash};
use crate::image::{Change, HostModule, Image, ListedObject};
use crate::process::{HostMemory, Mapping, Process, Thread};
use crate::store::Profiles;

pub(super) struct Recorder {
    context: Arc<Context>,
    profiles: Profiles,
    events: ProcessEvents,
    offers: Offers,
}

impl Recorder {
    pub(super) fn new(context: Arc<Context>, process: Identity) -> Self {
        let since = context.window().map(|it| it.since().into());
        let events = ProcessEvents::new(context.events(), process.pid);
        let mut profiles = Profiles::new(context.store().clone(), process, since);
        if context.counts_through_resets() {
            profiles.update(Ledger::open_window);
        }
        Self {
            events,
            profiles,
            offers: Offers::default(),
            context,
        }
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(super) fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    pub(super) fn profiles_mut(&mut self) -> &mut Profiles {
        &mut self.profiles
    }

    pub(super) fn events_mut(&mut self) -> &mut ProcessEvents {
        &mut self.events
    }

    pub(super) fn offer_mappings(&mut self, process: &Process, image: Option<&Image>) {
        self.offers.make(&self.context, process, image);
    }

    pub(super) fn withdraw_offers(&mut self) {
        self.offers.withdraw();
    }

    /// It has been looked at for the first time, or once more.
    pub(super) fn see_image(&mut self, image: &Image) {
        let process = self.profiles.manifest().process();
        // One that cannot be analysed is no module.
        if let Some(executable) = &process.executable {
            self.context.note_file_run(executable.as_ref());
        }
        self.events.see_image(image.id(), process);
    }

    pub(super) fn record(&mut self, change: Change, image: &mut Image, thread: Thread) {
        match change {
            Change::FileLoaded(module) => self.add_file(&module),
            Change::FileUnloaded(module) => self.unload(module.key, Reason::Unload),

            Change::NewNotifiers => {}
            Change::CountsInFile {
                module,
                mapping,
                is_own,
            } => {
                self.share(&module, &mapping, is_own, image, thread);
            }
            Change::SecondFile(key) => {
                (self.profiles).apply(key, Event::Refused(Refusal::SecondFile));
            }
            Change::Overwritten(key) => {
                (self.profiles).apply(key, Event::Lost(Incomplete::Overwritten));
                self.unload(key, Reason::End);
            }
        }
    }

    /// A load is gone for `reason`. What it had counted stays.
    pub(super) fn unload(&mut self, key: LoadKey, reason: Reason) {
        if let Some(module) = self
            .profiles
            .module_of(key)
            .filter(|_| reason == Reason::Unload)
        {
            self.events.module_unloaded(module);
        }
        let at = Instant::now();
        self.profiles.apply(key, Event::Unloaded { reason, at });
    }

    fn add_file(&mut self, module: &HostModule) {
        self.offers.note_loaded(module);
        match &module.file.layout {
            Some(Ok(layout)) => {
                let entry = module.entry();
                let is_exact = module.file.mapping.as_ref().is_some_and(|it| it.is_exact);
                let name = self.profiles.name_for(&entry, module.file_name(), is_exact);
                self.events.module_loaded(&entry);
                (self.profiles).add_load(&name, entry, module.key, layout.clone());
            }
            Some(Err(cause)) => self.profiles.manifest_mut().refuse(&module.entry(), cause),
            None => self.context.note_file_run(&module.mapping.path),
        }
    }

    pub(super) fn add_code_object(&mut self, key: LoadKey, listed: ListedObject) {
        let (mut entry, path) = (listed.entry(), listed.path());
        let layout = match listed.object.layout {
            Ok(layout) => layout,
            Err(cause) => return self.profiles.manifest_mut().refuse(&entry, &cause),
        };
        if let Some(path) = path.as_ref().filter(|_| !layout.version.is_ir_level()) {
            entry.mapping = self.offers.want_embedder(path).map(Name::to_string);
        }
        let label = path.as_ref().and_then(|path| path.file_name());
        let label = label.map_or(b"memory".as_slice(), |name| name.as_bytes());
        let name = self.profiles.name_for(&entry, label, false);
        self.events.module_loaded(&entry);
        let is_first = self.profiles.add_load(&name, entry, key, layout);
        (self.profiles).save_code_object(&name, is_first, listed.object.file);
    }

    /// Moves a load to the one profile of all the processes that count in `mapping`.
    fn share(
        &mut self,
        module: &HostModule,
        mapping: &Mapping,
        is_own: bool,
        image: &mut Image,
        thread: Thread,
    ) {
        let (key, layout) = (module.key, module.layout().expect("it has counters"));
        if self.profiles.module_of(key).is_none() {
            return;
        }
        let pool = self.context.pools().of(mapping);
        let is_pool = pool.is_some();
        let (id, before) = match (pool, HostMemory(thread).image_seed()) {
            (Some(pool), _) => (pool.id, pool.before),
            // Forks have the same seed and the same address, and nobody else has.
            (None, Ok(seed)) if is_own => {
                image.check_header(key, mapping.start);
                (
                    short_hash(&[&seed, &mapping.start.get().to_le_bytes()]),
                    None,
                )
            }
            _ => return (self.profiles).apply(key, Event::Refused(Refusal::SharedWithOtherRuns)),
        };
        let name = Name::profile(HOST, module.file_name(), "shared", &id);
        if is_pool {
            self.context.store().claims().keep_for_good(&name);
        }
        self.profiles.apply(key, Event::Withdrawn);
        (self.profiles).add_load(&name, module.entry(), key, layout.clone());
        self.profiles.apply(key, Event::Shared { before });
    }
}
