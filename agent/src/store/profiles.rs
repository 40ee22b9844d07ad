//! One process's profiles: its ledger, and the files and messages that follow from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::Folder;
use super::claims::Claim;
use super::process_manifest::ProcessManifest;
use super::publisher::{Publisher, Publishing};
use super::resume;
use super::saved::Saved;
use super::writer::{Content, Store};
use crate::counts::{Event, Incomplete, Ledger, LoadKey, Notice};
use crate::format::{
    End, Identity, Layout, Manifest, ModuleEntry, NON_ATOMIC, Name, short_hash, timestamp,
};

/// The manifest and the state name every module, so each load or unload pays for this many.
const MODULES_A_CHANGE: usize = 16;
/// Once so many loads and unloads have come without a lull, the writer would only be in their way.
const BURST: usize = 16;
const LULL: Duration = Duration::from_millis(10);

pub(crate) struct Profiles {
    ledger: Ledger,
    manifest: ProcessManifest,
    publisher: Publisher,
    /// By the module's digest.
    /// Each with the name of its coverage mapping.
    names_of_digest: HashMap<String, Vec<(Option<String>, Name)>>,
    /// How many loads and unloads wait to be published.
    postponed: usize,
    /// When the last one came, and how many have without a lull.
    burst: (Instant, usize),
    since: Option<String>,
    claim: Arc<Claim>,
}

impl Profiles {
    /// `since` is the start of the window, if there is one.
    pub(crate) fn new(store: Arc<Store>, process: Identity, since: Option<String>) -> Self {
        let mut ledger = Ledger::default();
        if since.is_some() {
            ledger.open_window();
        }
        Self {
            ledger,
            since,
            claim: store.claims().claim(Name::manifest(&process)),
            manifest: ProcessManifest::new(process),
            publisher: Publisher::new(store),
            names_of_digest: HashMap::new(),
            postponed: 0,
            burst: (Instant::now(), 0),
        }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn manifest(&self) -> &ProcessManifest {
        &self.manifest
    }

    pub(crate) fn manifest_mut(&mut self) -> &mut ProcessManifest {
        &mut self.manifest
    }

    pub(crate) fn module_of(&self, key: LoadKey) -> Option<&ModuleEntry> {
        Some(self.publisher.file(self.ledger.profile_of(key)?).module())
    }

    pub(crate) fn apply(&mut self, key: LoadKey, event: Event) {
        self.update(|ledger| ledger.apply(key, event));
    }

    /// Changes the ledger, and tells the user what comes of it.
    pub(crate) fn update<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = change(&mut self.ledger);
        self.report();
        result
    }

    fn report(&mut self) {
        for notice in self.ledger.take_notices() {
            let which = |name| self.manifest.which(self.publisher.file(name).module());
            match &notice {
                Notice::Refused(name, refusal) => {
                    (self.manifest).refuse(self.publisher.file(name).module(), refusal);
                }
                Notice::Incomplete(name, cause) => {
                    let kept = match self
                        .ledger
                        .account(name)
                        .and_then(|it| it.history().last_read)
                    {
                        Some((_, time)) => {
                            format!("its file has the reading of {}", timestamp(time))
                        }
                        None => "what it ran is lost".into(),
                    };
                    warn!("{}: {cause}; {kept}", which(name));
                }
                Notice::UnloadedUnfollowed(name) => {
                    warn!("{}: {}", which(name), Incomplete::UnloadedUnfollowed);
                }
                Notice::NoReading(moment, cause) => {
                    debug!("{}: no reading at {moment}: {cause}", self.manifest.who());
                }
            }
        }
    }

    /// The profile for a module that this process alone counts in. One build may be loaded from
    /// several places, and has one profile all the same.
    ///
    /// Without a build id, one digest may stand for several sources. They are kept apart if
    /// `is_told_by_mapping`.
    pub(crate) fn name_for(
        &mut self,
        module: &ModuleEntry,
        label: &[u8],
        is_told_by_mapping: bool,
    ) -> Name {
        let namesakes = self
            .names_of_digest
            .entry(module.digest.clone())
            .or_default();
        let is_same = |(mapping, _): &&(Option<String>, Name)| *mapping == module.mapping;
        let may_be_same =
            |(mapping, _): &&(Option<String>, Name)| !is_told_by_mapping || mapping.is_none();
        if let Some((_, name)) = namesakes
            .iter()
            .find(is_same)
            .or(namesakes.iter().find(may_be_same))
        {
            return name.clone();
        }
        let process = self.manifest.process();
        let mut parts = vec![process.id.as_bytes(), module.digest.as_bytes()];
        parts.extend(
            (module.mapping.as_ref().map(String::as_bytes)).filter(|_| !namesakes.is_empty()),
        );
        let name = Name::profile(&module.target, label, process.pid, &short_hash(&parts));
        namesakes.push((module.mapping.clone(), name.clone()));
        name
    }

    /// Returns whether it is the first load of its profile.
    pub(crate) fn add_load(
        &mut self,
        name: &Name,
        module: ModuleEntry,
        key: LoadKey,
        layout: Arc<Layout>,
    ) -> bool {
        let is_first = self.ledger.account(name).is_none();
        let was_refused = is_first && self.manifest.lift_earlier_refusal(&module);
        if is_first {
            debug!(
                "{}: raw version {}, {} functions, {} counters",
                self.manifest.which(&module),
                layout.version.raw_version(),
                layout.functions(),
                layout.counters()
            );
            if module.non_atomic {
                warn!("{}: {NON_ATOMIC}", self.manifest.which(&module));
            }
            let shared = name.is_shared_profile().then(|| name.to_string());
            (self.claim).add(shared.into_iter().chain(module.mapping.clone()));
            self.publisher.add(name.clone(), module);
            if let Some(since) = &self.since {
                self.publisher.file_mut(name).set_since(since.clone());
            }
        }
        self.ledger.load(key, name.clone(), layout);
        // The loads that an earlier agent read are gone, so its profile is what they ran.
        if let Some(entry) = self.manifest.entry(name).filter(|_| is_first) {
            let (file, folder) = (self.publisher.file(name), self.publisher.store().folder());
            if let Some(total) = resume::read_total(name, file, &folder, &mut self.ledger) {
                self.ledger.account_mut(name).add_unloaded(total);
                (self.ledger.account_mut(name)).restore_flight(&entry.flight, false);
            }
        }
        if was_refused {
            self.apply(key, Event::Lost(Incomplete::EarlierLoadRefused));
        }
        is_first
    }

    /// Saves a copy of the code object that a profile is of, for llvm-cov.
    pub(crate) fn save_code_object(&mut self, name: &Name, is_first: bool, bytes: Option<Vec<u8>>) {
        let (module, store) = (self.publisher.file(name).module(), self.publisher.store());
        let copy = Name::code_object(&module.target, &module.digest);
        self.claim.add([copy.to_string()]);
        match bytes {
            Some(bytes) if is_first || module.object.is_none() => {
                store.put_if_missing(copy.clone(), Content::Bytes(bytes.into()));
            }
            None if is_first && store.folder().contains(&copy) => {}
            None if is_first => {
                return warn!(
                    "{}: the file or buffer that it was loaded from is gone, so give llvm-cov your own copy",
                    self.manifest.which(module)
                );
            }
            _ => return,
        }
        self.publisher.file_mut(name).set_object(&copy);
    }

    /// What a folder has of the process. The profiles take over the names that they have there.
    pub(crate) fn saved_in(&mut self, folder: Arc<Folder>) -> anyhow::Result<Saved> {
        let process = self.manifest.process();
        // This agent may have followed the process until a moment ago.
        self.publisher.store().settle(&Name::manifest(process));
        let saved = Saved::read(folder, process)?;
        let entries = saved.entries.iter().flatten();
        let own = entries.filter(|(name, _)| name.is_profile_of(process.pid));
        for (name, entry) in own {
            let ModuleEntry {
                digest, mapping, ..
            } = entry.module.clone();
            // The folder that is read last has its way.
            (self.names_of_digest.entry(digest).or_default()).insert(0, (mapping, name.clone()));
        }
        Ok(saved)
    }

    /// A snapshot with `--since` replaces all that the output folder has of the process.
    pub(crate) fn remove_earlier_files(&mut self) -> anyhow::Result<()> {
        let Ok(saved) = self.saved_in(self.publisher.store().folder()) else {
            return Ok(());
        };
        saved.ensure_no_window(&self.manifest.who())?;
        for (name, _) in saved.entries.into_iter().flatten() {
            self.publisher.store().put(name, Content::Nothing);
        }
        Ok(())
    }

    /// Goes on where an earlier agent stopped, or with `as_baseline` takes its counts off.
    pub(crate) fn resume(&mut self, saved: Saved, as_baseline: bool) {
        let (publisher, manifest) = (&mut self.publisher, &mut self.manifest);
        resume::resume(saved, as_baseline, &mut self.ledger, publisher, manifest);
        self.report();
    }

    /// Takes from a daemon's folder what only following a process can tell.
    pub(crate) fn consult(&mut self, saved: Saved) {
        self.update(|ledger| resume::consult(saved, ledger));
    }

    /// A child that is not followed may go on with the counters that it shares. If an agent meets that
    /// child later, it must find how much of them has been uploaded.
    pub(crate) fn keep_shared_for_good(&self) {
        for (name, _) in self.ledger.accounts().filter(|(_, it)| it.is_shared()) {
            self.publisher.store().claims().keep_for_good(name);
        }
    }

    /// After a load or an unload, whether publishing had better wait for more of them.
    pub(crate) fn postpone_publishing(&mut self) -> bool {
        let has_news = self.ledger.has_changed() || self.manifest.has_changed();
        self.postponed += usize::from(has_news);
        if has_news {
            let (last, count) = self.burst;
            self.burst = (
                Instant::now(),
                if last.elapsed() < LULL { count + 1 } else { 1 },
            );
        }
        !has_news
            || self.burst.1 > BURST
            || self.postponed * MODULES_A_CHANGE < self.ledger.accounts().len()
    }

    pub(crate) fn has_postponed(&self) -> bool {
        self.postponed > 0
    }

    /// Writes what has changed.
    pub(crate) fn publish(&mut self, publishing: Publishing) {
        self.postponed = 0;
        (self.publisher).publish(&mut self.ledger, &mut self.manifest, publishing);
        self.report();
        if let Some(manifest) = self.manifest.take_if_changed() {
            let name = Name::manifest(&manifest.process);
            (self.publisher.store()).put(name, Content::Manifest(manifest.into()));
        }
    }

    /// Writes everything for the last time. With no `end`, the process is left running.
    pub(crate) fn finish(&mut self, end: Option<End>) -> Manifest {
        (self.publisher).publish_last(&mut self.ledger, &mut self.manifest);
        self.manifest.set_end(end);
        if end.is_none() {
            self.keep_shared_for_good();
        }
        self.publish(Publishing {
            is_near_end: end.is_some(),
            may_evict: false,
        });
        if end.is_some() {
            self.publisher.remove_state(self.manifest.process());
        }
        self.manifest.to_manifest()
    }
}
