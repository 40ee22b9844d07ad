//! From folders to the modules that they hold profiles of.

use std::collections::{BTreeMap, HashSet};
use std::path::{self, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::notes::Notes;
use crate::format::{HOST, ModuleEntry, NON_ATOMIC, Name, ProfileEntry, VersionWord};
use crate::store::Listing;
use crate::text::Text;

/// One build of an executable, library or code object.
pub(super) struct Module {
    pub(super) entry: ModuleEntry,
    pub(super) version: VersionWord,
    /// Its profiles have counters alone, and `llvm-profdata` takes the rest from the binary.
    pub(super) is_correlated: bool,
    pub(super) profiles: Vec<PathBuf>,
    /// Saved copies, and the URIs that it was loaded from.
    pub(super) copies: IndexSet<PathBuf>,
    pub(super) uris: IndexSet<String>,
}

/// The host, or one kind of GPU.
pub(super) struct Target {
    pub(super) name: String,
    pub(super) modules: Vec<Module>,
    pub(super) processes: usize,
}

impl Module {
    pub(super) fn name(&self) -> String {
        name_of(&self.entry)
    }
}

fn name_of(module: &ModuleEntry) -> String {
    let place = Text::of(module.path.as_ref().unwrap_or(&module.uri));
    match module.target.as_str() {
        HOST => place.to_string(),
        gpu => format!("the {} code object of {place}", Text::of(gpu)),
    }
}

struct Listed {
    folder: PathBuf,
    entry: Arc<ProfileEntry>,
}

/// The targets that `is_wanted` accepts, the host first.
pub(super) fn gather(
    folders: &[PathBuf],
    is_wanted: impl Fn(&str) -> bool,
    notes: &mut Notes,
) -> Vec<Target> {
    let mut by_file = IndexMap::<String, Vec<Listed>>::new();
    let mut processes = BTreeMap::<String, HashSet<String>>::new();
    for folder in folders {
        let listing = match Listing::read(folder) {
            Ok(listing) => listing,
            Err(cause) => {
                notes.problem(cause);
                continue;
            }
        };
        listing.problems.iter().for_each(|it| notes.problem(it));
        if listing.manifests.iter().any(|it| it.sampling.is_some()) {
            notes.remark(format!(
                "the sample profiles in {} are for -fprofile-sample-use, and are not part of a report",
                Text::of(folder)
            ));
        }
        // No tool can take an absolute path for an option.
        let folder = path::absolute(listing.folder.path()).unwrap_or_else(|_| folder.clone());
        for manifest in listing.manifests {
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
            for entry in (manifest.profiles.into_iter()).filter(|it| is_wanted(&it.module.target)) {
                let of_target = processes.entry(entry.module.target.clone()).or_default();
                of_target.insert(manifest.process.id.clone());
                let folder = folder.clone();
                (by_file.entry(entry.file.clone()).or_default()).push(Listed { folder, entry });
            }
        }
    }
    let mut modules = IndexMap::new();
    for readings in by_file.into_values() {
        for listed in without_overlap(readings, notes) {
            add(&mut modules, listed, notes);
        }
    }
    let mut targets: Vec<_> = (processes.into_iter())
        .map(|(name, processes)| Target {
            modules: (modules.extract_if(.., |(target, _), _| *target == name))
                .map(|(_, module)| module)
                .collect(),
            processes: processes.len(),
            name,
        })
        .filter(|target| !target.modules.is_empty())
        .collect();
    targets.sort_by_key(|target| target.name != HOST);
    targets
}

/// Files of one name are readings of the same counters, so their sum could count twice.
fn without_overlap(mut readings: Vec<Listed>, notes: &mut Notes) -> Vec<Listed> {
    readings.sort_by(|a, b| b.entry.read_at.cmp(&a.entry.read_at));
    let mut kept: Vec<Listed> = Vec::new();
    for earlier in readings {
        match kept.last() {
            _ if kept.iter().any(|later| later.folder == earlier.folder) => {}
            Some(later) if later.entry.since.as_ref() < Some(&earlier.entry.read_at) => {
                notes.remark(format!(
                    "{} and {} hold overlapping readings of one process; only the later one counts",
                    Text::of(&earlier.folder),
                    Text::of(&later.folder)
                ));
            }
            _ => kept.push(earlier),
        }
    }
    kept
}

fn add(modules: &mut IndexMap<(String, String), Module>, listed: Listed, notes: &mut Notes) {
    let Listed { folder, entry } = listed;
    let (file, target) = (folder.join(&entry.file), &entry.module.target);
    // The target names files and folders of the report.
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    let version = match entry.version_word.parse::<VersionWord>() {
        Ok(version) if !target.is_empty() && target.chars().all(is_plain) => version,
        Ok(_) => return notes.problem(format!("{} has no valid target", Text::of(&file))),
        Err(cause) => return notes.problem(format!("cannot use {}: {cause}", Text::of(&file))),
    };
    if let Some(cause) = &entry.incomplete {
        let (file, cause) = (Text::of(&file), Text::of(cause));
        notes.remark(format!("{file} lacks its last counts: {cause}"));
    }
    if entry.module.non_atomic {
        notes.remark(format!("{}: {NON_ATOMIC}", name_of(&entry.module)));
    }
    let key = (target.clone(), entry.module.digest.clone());
    let module = modules.entry(key).or_insert_with(|| Module {
        entry: entry.module.clone(),
        version,
        is_correlated: entry.functions == 0 || version.has_debug_info_correlation(),
        profiles: Vec::new(),
        copies: IndexSet::new(),
        uris: IndexSet::new(),
    });
    module.profiles.push(file);
    let copy = entry.module.object.as_deref().and_then(Name::parse);
    (module.copies).extend(copy.map(|copy| folder.join(copy.to_string())));
    module.uris.insert(entry.module.uri.clone());
}
