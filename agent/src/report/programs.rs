//! Noticing that a `.profdata` would mix several programs.

use std::collections::{BTreeMap, HashSet};

use super::inputs::Target;
use super::notes::Notes;
use crate::format::{HOST, Manifest, ProfileEntry, Reason};
use crate::text::Text;

/// Programs that share only an instrumented library are not mixed, since it is the one subject.
pub(super) fn note_mixed_programs(target: &Target, notes: &mut Notes) {
    // Each level of instrumentation gets a file of its own.
    for is_ir_level in [false, true] {
        let modules = (target.modules.iter()).filter(|it| it.version.is_ir_level() == is_ir_level);
        let (mut programs, mut seen) = (BTreeMap::new(), HashSet::new());
        for profile in modules.clone().flat_map(|it| &it.profiles) {
            let manifest = &profile.manifest;
            let entries = match target.name == HOST {
                true => std::slice::from_ref(&profile.entry),
                false if seen.insert(&manifest.process.id) => &manifest.profiles,
                false => &[],
            };
            let own = entries.iter().filter(|it| is_executable(it, manifest));
            programs.extend(own.map(|it| {
                let source = it
                    .module
                    .mapping
                    .as_ref()
                    .filter(|_| it.module.build_id.is_none());
                ((&it.module.digest, source), &it.module)
            }));
        }
        let mut examples = Vec::from_iter(programs.values().map(|module| {
            let path = Text::of(module.path.as_ref().unwrap_or(&module.uri));
            format!("{path} (build {:.16})", Text::of(&module.digest))
        }));
        examples.sort();
        if let ([one, other, ..], 2..) = (&examples[..], modules.count()) {
            notes.remark(format!(
                "the profdata of {} mixes {} programs or builds, such as {one} and {other}, so \
                 functions of one name and shape get the sum; choose one with --executable or --build",
                target.name,
                examples.len()
            ));
        }
    }
}

/// A manifest names only the last executable of its process, and that of a sum names none.
fn is_executable(entry: &ProfileEntry, manifest: &Manifest) -> bool {
    let Some(path) = (entry.module.path.as_ref()).filter(|_| entry.module.target == HOST) else {
        return false;
    };
    let is_unnamed = entry.runs.is_some() || entry.reason == Reason::Exec;
    let is_library = path.ends_with(".so") || path.contains(".so.");
    manifest.process.executable.as_ref() == Some(path) || (is_unnamed && !is_library)
}
