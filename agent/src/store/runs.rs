//! This machine's processes in a folder, and which of them are over for good.

use std::collections::HashSet;
use std::io;

use super::Folder;
use super::claims::Claims;
use crate::format::{Identity, Manifest, Name};
use crate::process::{boot_id, host_name, is_known_to_be_gone};

pub(crate) struct Run {
    pub(crate) name: Name,
    pub(crate) manifest: Manifest,
    pub(crate) is_of_this_machine: bool,
    /// No agent will write any of its files again.
    pub(crate) is_over: bool,
}

impl Run {
    /// Those of `names` that are the manifests of counted processes. A damaged one is passed over.
    pub(crate) fn read_all(
        folder: &Folder,
        names: impl IntoIterator<Item = Name>,
        claims: &Claims,
    ) -> io::Result<Vec<Self>> {
        let (host, mut runs) = (host_name()?, Vec::new());
        for name in names.into_iter().filter(Name::is_manifest) {
            let read =
                || -> io::Result<_> {
                    let bytes = folder.contains(&name).then(|| folder.read(&name));
                    let parsed =
                        (bytes.transpose()?.flatten()).and_then(|it| Manifest::parse(&it).ok());
                    Ok(parsed
                        .filter(|it| it.sampling.is_none() && Name::manifest(&it.process) == name))
                };
            let Some(mut manifest) = read()? else {
                continue;
            };
            // A container gets a new host name with each start.
            let process = &manifest.process;
            let is_of_this_machine = process.host == host || process.space.boot_id == boot_id();
            let is_left = manifest.end.is_none()
                && is_of_this_machine
                && is_known_to_be_gone(process)
                && !claims.has_process(&name);
            // Its last manifest may have come between the two looks.
            if is_left && let Some(last) = read()? {
                manifest = last;
            }
            runs.push(Self {
                is_over: is_left || manifest.end.is_some(),
                name,
                manifest,
                is_of_this_machine,
            });
        }
        Ok(runs)
    }

    /// What goes with it, the manifest first. Those of `notes` are among them that are about it.
    pub(crate) fn own_files(&self, notes: &[Name]) -> Vec<Name> {
        let process = &self.manifest.process;
        let entries = self.manifest.profiles.iter();
        let profiles = entries.filter_map(|it| Name::parse(&it.file));
        let profiles = profiles.filter(|it| it.is_profile() && !it.is_shared_profile());
        let files = [self.name.clone(), Name::state(process)].into_iter();
        (files
            .chain(profiles)
            .chain(notes_of(process, notes).to_vec()))
        .collect()
    }

    /// Its shared profiles, mappings and code objects.
    pub(crate) fn common_files(&self) -> HashSet<Name> {
        let named = self.manifest.profiles.iter().flat_map(|entry| {
            let (module, profile) = (&entry.module, Name::parse(&entry.file));
            (module.files()).chain(profile.filter(Name::is_shared_profile))
        });
        named.collect()
    }
}

/// Those about a process among `notes`, which are the sorted files of `upload/`.
pub(super) fn notes_of<'a>(process: &Identity, notes: &'a [Name]) -> &'a [Name] {
    let start = Name::note(process, "");
    let rest = &notes[notes.partition_point(|it| it.file() < start.file())..];
    &rest[..rest.partition_point(|it| it.file().starts_with(start.file()))]
}
