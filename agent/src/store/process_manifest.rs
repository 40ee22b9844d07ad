//! A followed process's manifest, as it grows.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexMap;
use tracing::warn;

use crate::format::{
    End, HOST, Identity, Manifest, ModuleEntry, Name, ProfileEntry, RefusedModule,
};
use crate::text::Text;

pub(crate) struct ProcessManifest {
    process: Identity,
    end: Option<End>,
    /// The profiles that are in the folder, those of an earlier agent included.
    listed: IndexMap<Name, Arc<ProfileEntry>>,
    /// By the module's digest.
    refused: IndexMap<String, RefusedModule>,
    /// The same for those that an earlier agent refused, and that this one has yet to see loaded.
    refused_earlier: IndexMap<String, RefusedModule>,
    /// Why code objects may have come and gone unseen.
    device_loss: Option<String>,
    has_changed: bool,
}

impl ProcessManifest {
    pub(super) fn new(process: Identity) -> Self {
        Self {
            process,
            end: None,
            listed: IndexMap::new(),
            refused: IndexMap::new(),
            refused_earlier: IndexMap::new(),
            device_loss: None,
            has_changed: false,
        }
    }

    pub(crate) fn process(&self) -> &Identity {
        &self.process
    }

    /// An exec changes its name.
    pub(crate) fn set_process(&mut self, process: Identity) {
        self.process = process;
    }

    pub(super) fn set_end(&mut self, end: Option<End>) {
        (self.end, self.has_changed) = (end, true);
    }

    /// How messages name the process.
    pub(crate) fn who(&self) -> String {
        format!(
            "{} (pid {})",
            Text::of(&self.process.name),
            self.process.pid
        )
    }

    /// How messages name one of its modules.
    pub(super) fn which(&self, module: &ModuleEntry) -> String {
        let place = Text::of(module.path.as_ref().unwrap_or(&module.uri));
        format!("{}: {} module {place}", self.who(), module.target)
    }

    pub(super) fn entry(&self, name: &Name) -> Option<&ProfileEntry> {
        self.listed.get(name).map(Arc::as_ref)
    }

    pub(super) fn lists_profiles(&self) -> bool {
        !self.listed.is_empty()
    }

    pub(super) fn list(&mut self, name: Name, entry: ProfileEntry) {
        self.listed.insert(name, entry.into());
        self.has_changed = true;
    }

    /// Goes on from what an earlier agent has listed, and has `refused` of modules that are gone.
    pub(super) fn take_over(
        &mut self,
        listed: IndexMap<Name, Arc<ProfileEntry>>,
        refused: IndexMap<String, RefusedModule>,
    ) {
        self.listed = listed;
        self.refused_earlier = refused;
    }

    /// For a module that is loaded again. Returns whether an earlier agent had refused it.
    pub(super) fn lift_earlier_refusal(&mut self, module: &ModuleEntry) -> bool {
        let was_refused = self.refused_earlier.shift_remove(&module.digest).is_some();
        self.has_changed |= was_refused;
        was_refused
    }

    /// Returns whether it was listed.
    pub(super) fn unlist(&mut self, name: &Name) -> bool {
        let was_listed = self.listed.shift_remove(name).is_some();
        self.has_changed |= was_listed;
        was_listed
    }

    /// For a profile that stays as it is on disk.
    pub(super) fn mark_incomplete(&mut self, name: &Name, cause: &dyn Display) {
        if let Some(listed) = self.listed.get_mut(name) {
            Arc::make_mut(listed).incomplete = Some(cause.to_string());
            self.has_changed = true;
        }
    }

    /// Says, once for each build, that a module gets no profile.
    pub(crate) fn refuse(&mut self, module: &ModuleEntry, cause: &dyn Display) {
        if self.refuse_quietly(module, cause) {
            warn!("{} gets no profile: {cause}", self.which(module));
        }
    }

    /// Returns whether that is news.
    pub(super) fn refuse_quietly(&mut self, module: &ModuleEntry, cause: &dyn Display) -> bool {
        let is_news = !self.refused.contains_key(&module.digest);
        if is_news {
            let (module, cause) = (module.clone(), cause.to_string());
            (self.refused).insert(module.digest.clone(), RefusedModule { module, cause });
            self.has_changed = true;
        }
        is_news
    }

    /// The first cause stands.
    pub(crate) fn note_device_loss(&mut self, cause: &dyn Display) {
        self.device_loss.get_or_insert_with(|| cause.to_string());
        self.has_changed = true;
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// The manifest, if it has changed since the last call and has anything to say.
    pub(super) fn take_if_changed(&mut self) -> Option<Manifest> {
        let changed = std::mem::take(&mut self.has_changed).then(|| self.to_manifest());
        changed.filter(|manifest| !manifest.is_empty())
    }

    pub(crate) fn to_manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(self.process.clone());
        manifest.end = self.end;
        manifest.profiles = self.listed.values().cloned().collect();
        let mut refused = self.refused_earlier.clone();
        refused.extend(self.refused.clone());
        manifest.refused = refused.into_values().collect();
        let short =
            (manifest.profiles.iter()).filter_map(|it| Some((&it.module, it.incomplete.as_ref()?)));
        let refused = manifest.refused.iter().map(|it| (&it.module, &it.cause));
        let known = (short.chain(refused)).find(|(module, _)| module.target != HOST);
        manifest.device_loss = (self.device_loss.as_ref().or(known.map(|it| it.1))).cloned();
        manifest
    }
}
