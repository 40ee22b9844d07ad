//! How many processes the profiles of one compilation target come from.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::folders::Profile;
use crate::format::{Manifest, Summands};

pub(super) fn processes<'a>(
    target: &str,
    profiles: impl Iterator<Item = &'a Profile>,
    manifests: &[Arc<Manifest>],
) -> u64 {
    let (mut ids, mut programs) = (
        HashSet::<&String>::new(),
        HashMap::<_, HashMap<_, u64>>::new(),
    );
    for Profile {
        manifest,
        entry,
        processes,
        ..
    } in profiles
    {
        match manifest.summands() {
            Summands::Windows => {
                let program = manifest.process.executable.as_deref().map(file_name);
                let module =
                    (entry.module.path.as_deref()).map_or(&entry.module.digest[..], file_name);
                let runs = programs
                    .entry(program)
                    .or_default()
                    .entry(module)
                    .or_default();
                *runs = runs.saturating_add(entry.runs.unwrap_or(0));
            }
            _ if manifest.merged.is_none() => ids.extend(processes),
            _ => {}
        }
    }
    // A window counts the processes of each module, and a program's first module is in all of them.
    let in_windows = programs
        .into_values()
        .filter_map(|it| it.into_values().max());
    // One folder may have been given twice.
    let merged: HashMap<_, _> = (manifests.iter())
        .filter_map(|it| Some((&it.process.id, *it.merged.as_ref()?.processes.get(target)?)))
        .collect();
    (in_windows.chain(merged.into_values())).fold(ids.len() as u64, u64::saturating_add)
}

pub(super) fn file_name(path: &str) -> &str {
    let path = path.trim_end_matches(" (deleted)");
    path.rsplit('/').next().unwrap_or(path)
}
