//! All that a merge takes from folders.

use std::collections::HashSet;

use super::groups::Groups;
use super::outcome::Read;
use super::output::Output;
use super::profiles::{Total, batches};
use crate::format::{Name, PackedMapping, Provenance};
use crate::report::folders::Folders;
use crate::report::inputs::{self, Module};
use crate::report::notes::Notes;
use crate::report::stored;
use crate::report::tools::Progress;
use crate::store::Folder;
use crate::text::Text;

pub(super) struct FromFolders {
    folders: Folders,
    modules: Vec<Module>,
}

impl FromFolders {
    pub(super) fn new(mut folders: Folders, notes: &mut Notes) -> Self {
        let mut targets = inputs::targets(&mut folders, |_| true, notes);
        // What is wrong with a mapping is told when it is copied.
        stored::attach(&mut targets, &[], |_| false, &mut Notes::default());
        let modules = targets.into_iter().flat_map(|it| it.modules).collect();
        Self { folders, modules }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.folders.manifests.is_empty() && self.modules.is_empty()
    }

    /// What it has summed is put in `provenance`, and counted in `read`.
    pub(super) fn write(
        &self,
        mut groups: Groups,
        output: &mut Output<'_>,
        provenance: &mut Provenance,
        read: &mut Read,
        progress: &Progress,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let sums = Vec::from_iter(self.modules.iter().flat_map(|it| batches(it, &mut groups)));
        (self.folders.manifests.iter()).for_each(|it| groups.count(it));
        let mut groups = groups.into_manifests();
        for batch in sums {
            let group = batch.group;
            progress.step(format!("adding up {}", Text::of(&batch.profiles[0].file)));
            if let Some(total) = Total::of(batch, provenance, read, notes) {
                output.add_sum(&mut groups[group], total)?;
            }
        }
        (self.modules.iter()).try_for_each(|it| copy_files(it, output, notes))?;
        groups.into_iter().try_for_each(|it| output.add_group(it))?;
        self.copy_samples(output, notes)
    }

    fn copy_samples(&self, output: &mut Output<'_>, notes: &mut Notes) -> anyhow::Result<()> {
        let mut copied = HashSet::new();
        for manifest in &self.folders.manifests {
            let first = manifest
                .samples
                .first()
                .and_then(|it| Name::parse(&it.file));
            if let Some(file) = first.and_then(|it| self.folders.sample_profiles.get(&it))
                && let Some(folder) = file.parent().filter(|_| copied.insert(file))
            {
                output.add_samples(manifest, folder, notes)?;
            }
        }
        Ok(())
    }
}

/// Its mapping and its code object, as far as its folders have them.
fn copy_files(module: &Module, output: &mut Output<'_>, notes: &mut Notes) -> anyhow::Result<()> {
    if let Some(name) = module.entry.files().find(Name::is_mapping) {
        output.add_file(name, |name| {
            stored::read(name, &[module], notes).map(|it| PackedMapping::encode_file(&it))
        })?;
    }
    for profile in &module.profiles {
        if let Some(name) = profile.entry.module.files().find(|it| !it.is_mapping()) {
            output.add_file(name, |name| {
                Folder::open(profile.folder()).ok()?.read(name).ok()?
            })?;
        }
    }
    Ok(())
}
