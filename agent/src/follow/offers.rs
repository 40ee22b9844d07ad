//! Offering the store the files whose coverage mappings a process's profiles need.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::context::Context;
use crate::format::Name;
use crate::image::{HostModule, Image};
use crate::process::Process;
use crate::store::Offer;

/// Someone may empty the folder while a process runs, and its next profiles need the mappings again.
const OFFER_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Offers {
    /// The loaded files that embed code objects.
    embedders: HashMap<PathBuf, HostModule>,
    wanted: HashSet<Name>,
    due: Vec<HostModule>,
    offered_at: Option<Instant>,
}

impl Offers {
    pub(super) fn note_loaded(&mut self, module: &HostModule) {
        let Some(key) = &module.file.mapping else {
            return;
        };
        if key.has_code_objects {
            (self.embedders).insert(module.mapping.path.clone(), module.clone());
        }
        if key.is_for_host && self.wanted.insert(key.name.clone()) {
            self.due.push(module.clone());
        }
    }

    /// For a code object that was loaded from `path`. Its file need not be instrumented itself.
    pub(super) fn want_embedder(&mut self, path: &Path) -> Option<&Name> {
        let module = self.embedders.get(path)?;
        let name = &module.file.mapping.as_ref()?.name;
        if self.wanted.insert(name.clone()) {
            self.due.push(module.clone());
        }
        Some(name)
    }

    /// For a program that is not to be followed.
    pub(super) fn withdraw(&mut self) {
        *self = Self::default();
    }

    /// This opens files, so it is for after a hold.
    pub(super) fn make(&mut self, context: &Context, process: &Process, image: Option<&Image>) {
        if self.offered_at.get_or_insert_with(Instant::now).elapsed() >= OFFER_AGAIN_AFTER {
            self.offered_at = Some(Instant::now());
            let is_wanted = |it: &&HostModule| {
                (it.file.mapping.as_ref()).is_some_and(|key| self.wanted.contains(&key.name))
            };
            let loaded = image.into_iter().flat_map(|it| it.host().iter());
            self.due.extend(loaded.filter(is_wanted).cloned());
        }
        if self.due.is_empty() {
            return;
        }
        let thread = process.live_thread().unwrap_or(process.leader());
        for module in std::mem::take(&mut self.due) {
            let Some(key) = &module.file.mapping else {
                continue;
            };
            let offer = Offer {
                name: key.name.clone(),
                path: module.mapping.path.clone(),
                inode: module.mapping.file.inode,
                file: None,
                files: context.files().clone(),
            };
            (context.store().mappings()).offer(offer, || thread.open_mapped(&module.mapping).ok());
        }
    }
}
