//! From profiles to the modules that they are of.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::folders::{Folders, Profile, without_overlap};
use super::notes::Notes;
use super::processes::processes;
use crate::format::{
    HOST, Manifest, ModuleEntry, ModuleMapping, NON_ATOMIC, Name, PackedMapping, VersionWord,
};
use crate::text::Text;

/// One build of an executable, library or code object.
pub(super) struct Module {
    pub(super) entry: ModuleEntry,
    pub(super) version: VersionWord,
    /// Its profiles have counters alone, and its binary has the function records.
    pub(super) is_correlated: bool,
    /// None if it is a code object that was never launched.
    pub(super) profiles: Vec<Profile>,
    pub(super) stored: Option<Arc<PackedMapping>>,
    /// Saved copies, and the URIs that it was loaded from.
    pub(super) copies: IndexSet<PathBuf>,
    pub(super) uris: IndexSet<String>,
}

/// The host, or one kind of GPU.
pub(super) struct Target {
    pub(super) name: String,
    pub(super) processes: u64,
    pub(super) modules: Vec<Module>,
}

impl Module {
    pub(super) fn new(entry: ModuleEntry, version: VersionWord, is_correlated: bool) -> Self {
        Self {
            entry,
            version,
            is_correlated,
            profiles: Vec::new(),
            stored: None,
            copies: IndexSet::new(),
            uris: IndexSet::new(),
        }
    }

    pub(super) fn name(&self) -> String {
        name_of(&self.entry)
    }

    /// Whether `mapping` has all that a report wants, which that of a stripped file has not.
    pub(super) fn is_described_by(&self, mapping: &ModuleMapping) -> bool {
        (mapping.has_regions() || self.version.is_ir_level())
            && !(self.is_correlated && mapping.places.is_empty())
    }
}

/// A target names files and folders of the report.
pub(super) fn is_valid_target(target: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    !target.is_empty() && target.chars().all(is_plain)
}

fn name_of(module: &ModuleEntry) -> String {
    let place = Text::of(module.path.as_ref().unwrap_or(&module.uri));
    match module.target.as_str() {
        HOST => place.to_string(),
        gpu => format!("the {} code object of {place}", Text::of(gpu)),
    }
}

/// Sorts the profiles by target and build. Only what concerns a target that `is_wanted` is noted.
pub(super) fn targets(
    folders: &mut Folders,
    is_wanted: impl Fn(&str) -> bool,
    notes: &mut Notes,
) -> Vec<Target> {
    let (mut targets, mut unheard) = (BTreeMap::<_, IndexMap<_, _>>::new(), Notes::default());
    for readings in folders.take_readings() {
        let notes = match is_wanted(&readings[0].entry.module.target) {
            true => &mut *notes,
            false => &mut unheard,
        };
        for profile in without_overlap(readings, notes) {
            let target = profile.entry.module.target.clone();
            add(
                targets.entry((target != HOST, target)).or_default(),
                profile,
                notes,
            );
        }
    }
    let targets = targets.into_iter().map(|((_, name), mut modules)| {
        // The order of an export's records must not depend on pids, or on how a bucket lists.
        modules.sort_keys();
        let profiles = modules.values().flat_map(|it: &Module| &it.profiles);
        Target {
            processes: processes(&name, profiles, &folders.manifests),
            name,
            modules: modules.into_values().collect(),
        }
    });
    targets.filter(|it| !it.modules.is_empty()).collect()
}

pub(super) fn note_losses(
    manifest: &Manifest,
    is_wanted: impl Fn(&str) -> bool,
    notes: &mut Notes,
) {
    if let Some(cause) = &manifest.device_loss {
        let (name, cause) = (Text::of(&manifest.process.name), Text::of(cause));
        notes.remark(format!(
            "device counts of {name} may have been lost: {cause}"
        ));
    }
    for refused in (manifest.refused.iter()).filter(|it| is_wanted(&it.module.target)) {
        let (name, cause) = (name_of(&refused.module), Text::of(&refused.cause));
        notes.problem(format!("{name} was not collected: {cause}"));
    }
}

/// `modules` are by their digests and mappings.
fn add(
    modules: &mut IndexMap<(String, Option<String>), Module>,
    profile: Profile,
    notes: &mut Notes,
) {
    let (file, entry) = (Text::of(&profile.file), &profile.entry);
    let version = match entry.version_word.parse::<VersionWord>() {
        Ok(version) if is_valid_target(&entry.module.target) => version,
        Ok(_) => return notes.problem(format!("{file} has no valid target")),
        Err(cause) => return notes.problem(format!("cannot use {file}: {cause}")),
    };
    if let Some(cause) = &entry.incomplete {
        let (name, cause) = (name_of(&entry.module), Text::of(cause));
        notes.remark(match profile.manifest.merged {
            Some(_) => format!("a run of {name} lacks its last counts: {cause}"),
            None => format!("{file} lacks its last counts: {cause}"),
        });
    }
    if entry.module.non_atomic {
        notes.remark(format!("{}: {NON_ATOMIC}", name_of(&entry.module)));
    }
    let is_correlated = entry.functions == 0 || version.has_debug_info_correlation();
    let key = (entry.module.digest.clone(), entry.module.mapping.clone());
    let module = (modules.entry(key))
        .or_insert_with(|| Module::new(entry.module.clone(), version, is_correlated));
    let copy = entry.module.object.as_deref().and_then(Name::parse);
    (module.copies).extend(copy.map(|copy| profile.folder().join(copy.to_string())));
    module.uris.insert(entry.module.uri.clone());
    module.profiles.push(profile);
}
