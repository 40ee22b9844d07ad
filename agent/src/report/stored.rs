//! The mappings that folders have stored, which also tell of the code objects that never ran.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::inputs::{Module, Profile, Target, is_valid_target};
use super::notes::Notes;
use crate::format::{HOST, ModuleEntry, Name, PackedMapping};
use crate::store::Folder;
use crate::text::Text;

/// Gives each module its stored mapping, and adds the code objects that were never launched.
///
/// A program is often built for several kinds of GPU, and tested on one. So of the kinds that it
/// embeds, those count that have run anything or that `is_named`, and all if none has run.
pub(super) fn attach(
    targets: &mut Vec<Target>,
    is_named: impl Fn(&str) -> bool,
    notes: &mut Notes,
) {
    let has_run: HashSet<_> = targets.iter().map(|it| it.name.clone()).collect();
    let mut embedded = IndexMap::new();
    let hosts = targets.iter_mut().filter(|it| it.name == HOST);
    for host in hosts.flat_map(|it| &mut it.modules) {
        let (own, objects): (Vec<_>, Vec<_>) = read(host, notes)
            .into_iter()
            .partition(|it| it.target == HOST);
        host.stored = own.into_iter().find(|it| it.digest == host.entry.digest);
        let any_has_run = objects.iter().any(|it| has_run.contains(&it.target));
        for object in objects {
            let counts =
                !any_has_run || has_run.contains(&object.target) || is_named(&object.target);
            if counts && is_valid_target(&object.target) {
                let key = (object.target.clone(), object.digest.clone());
                embedded
                    .entry(key)
                    .or_insert_with(|| unlaunched(&host.entry, object));
            }
        }
    }
    let mut by_name: HashMap<_, _> = HashMap::new();
    for (index, target) in targets.iter_mut().enumerate() {
        by_name.insert(target.name.clone(), index);
        for module in target.modules.iter_mut().filter(|_| target.name != HOST) {
            let key = (target.name.clone(), module.entry.digest.clone());
            module.stored = embedded.swap_remove(&key).and_then(|it| it.stored);
        }
    }
    for ((name, _), module) in embedded {
        let index = *by_name.entry(name.clone()).or_insert_with(|| {
            let modules = Vec::new();
            targets.push(Target { name, modules });
            targets.len() - 1
        });
        targets[index].modules.push(module);
    }
}

/// From the first of its folders that has it whole.
fn read(module: &Module, notes: &mut Notes) -> Vec<PackedMapping> {
    let name = Name::mapping(&module.entry.digest);
    let folders: IndexSet<_> = module.profiles.iter().map(Profile::folder).collect();
    for path in folders {
        let read = || {
            let bytes = Folder::open(path)?.read(&name)?;
            anyhow::Ok(bytes.map(|it| PackedMapping::parse_file(&it)).transpose()?)
        };
        match read() {
            Ok(Some(modules)) => return modules,
            Ok(None) => {}
            // The binary can stand in for it, but for the code objects that were never launched.
            Err(cause) => notes.problem(format!(
                "cannot read {}: {cause}; copy it again, or delete it",
                Text::of(&path.join(name.to_string()))
            )),
        }
    }
    Vec::new()
}

fn unlaunched(host: &ModuleEntry, object: PackedMapping) -> Module {
    let entry = ModuleEntry {
        target: object.target.clone(),
        digest: object.digest.clone(),
        build_id: None,
        ..host.clone()
    };
    let mut module = Module::new(entry, object.version, false);
    module.stored = Some(object);
    module
}
