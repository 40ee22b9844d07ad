//! The mappings that folders have stored, which also tell of the code objects that never ran.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::binaries;
use super::folders::Profile;
use super::inputs::{Module, Target, is_valid_target};
use super::notes::Notes;
use crate::format::{HOST, ModuleEntry, Name, PackedMapping};
use crate::store::Folder;
use crate::text::Text;

/// A target and a digest.
type BuildKey = (String, String);

/// One file of `mappings/`.
struct Stored {
    /// Of a module that names it.
    entry: ModuleEntry,
    parts: IndexMap<BuildKey, Arc<PackedMapping>>,
}

fn key_of(entry: &ModuleEntry) -> BuildKey {
    (entry.target.clone(), entry.digest.clone())
}

/// Gives each module its stored mapping, and adds the code objects that were never launched. `given`
/// are the files of `--object`.
///
/// A program is often built for several kinds of GPU, and tested on one. So of the kinds that it
/// embeds, those count that have run anything or that `is_named`, and all if none has run.
pub(super) fn attach(
    targets: &mut Vec<Target>,
    given: &[PathBuf],
    is_named: impl Fn(&str) -> bool,
    notes: &mut Notes,
) {
    let files = read_all(targets, given, notes);
    // A code object that was loaded from memory names no file, and any that embeds it will do.
    let mut embedded = HashMap::new();
    for (key, part) in files.values().flat_map(|it| &it.parts) {
        embedded.entry(key).or_insert(part);
    }
    let mut seen = HashSet::new();
    for module in targets.iter_mut().flat_map(|it| &mut it.modules) {
        let key = key_of(&module.entry);
        let part = match &module.entry.mapping {
            Some(name) => files.get(name).and_then(|it| it.parts.get(&key)),
            None if module.entry.target == HOST && module.entry.build_id.is_none() => None,
            None => embedded.get(&key).copied(),
        };
        module.stored = part.cloned();
        seen.insert(key);
    }

    let mut places: HashMap<_, _> = (targets.iter().map(|it| it.name.clone()).zip(0..)).collect();
    let has_run: HashSet<_> = places.keys().cloned().collect();
    for file in files.values() {
        let objects = || file.parts.iter().filter(|it| it.1.target != HOST);
        let any_has_run = objects().any(|it| has_run.contains(&it.1.target));
        for (key, part) in objects().filter(|it| is_valid_target(&it.1.target)) {
            let counts = !any_has_run || has_run.contains(&part.target) || is_named(&part.target);
            if counts && seen.insert(key.clone()) {
                let index = *places.entry(part.target.clone()).or_insert(targets.len());
                if index == targets.len() {
                    let (name, modules) = (part.target.clone(), Vec::new());
                    targets.push(Target {
                        name,
                        processes: 0,
                        modules,
                    });
                }
                targets[index].modules.push(unlaunched(&file.entry, part));
            }
        }
    }
}

/// By their names, those of the latest readings first.
fn read_all(targets: &[Target], given: &[PathBuf], notes: &mut Notes) -> IndexMap<String, Stored> {
    let mut modules: Vec<_> = targets.iter().flat_map(|it| &it.modules).collect();
    modules.sort_by_cached_key(|it| Reverse(it.profiles.iter().map(|it| &it.entry.read_at).max()));
    let mut users = IndexMap::<_, Vec<_>>::new();
    for module in modules {
        let name = module.entry.mapping.as_deref().and_then(Name::parse);
        if let Some(name) = name.filter(Name::is_mapping) {
            users.entry(name).or_default().push(module);
        }
    }
    let files = users.into_iter().filter_map(|(name, modules)| {
        let parts = read(&name, &modules, notes)
            .or_else(|| (modules.iter()).find_map(|it| binaries::pack(it, &name, given)))?;
        let keyed = |it: PackedMapping| ((it.target.clone(), it.digest.clone()), Arc::new(it));
        let stored = Stored {
            entry: modules[0].entry.clone(),
            parts: parts.into_iter().map(keyed).collect(),
        };
        Some((name.to_string(), stored))
    });
    files.collect()
}

/// From the first of the modules' folders that has it whole.
pub(super) fn read(
    name: &Name,
    modules: &[&Module],
    notes: &mut Notes,
) -> Option<Vec<PackedMapping>> {
    let profiles = modules.iter().flat_map(|it| &it.profiles);
    let folders: IndexSet<_> = profiles.map(Profile::folder).collect();
    folders.into_iter().find_map(|path| {
        let read = || {
            let bytes = Folder::open(path)?.read(name)?;
            anyhow::Ok(bytes.map(|it| PackedMapping::parse_file(&it)).transpose()?)
        };
        let note = |cause| {
            notes.problem(format!(
                "cannot read {}: {cause}; copy it again, or delete it",
                Text::of(&path.join(name.to_string()))
            ));
        };
        read().map_err(note).ok()?
    })
}

fn unlaunched(embedder: &ModuleEntry, object: &Arc<PackedMapping>) -> Module {
    let entry = ModuleEntry {
        target: object.target.clone(),
        digest: object.digest.clone(),
        build_id: None,
        object: None,
        ..embedder.clone()
    };
    let mut module = Module::new(entry, object.version, false);
    module.stored = Some(object.clone());
    module
}
