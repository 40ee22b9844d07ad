//! Filling an output folder with sums.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Context;

use super::processes::file_name;
use crate::format::bucket::Marks;
use crate::format::{Manifest, Name, ProfileEntry, Summands, short_hash};
use crate::store::{Access, Folder};
use crate::text::Text;

pub(super) struct SumFolder {
    folder: Folder,
    /// Sets its files' names apart from those of any other folder.
    salt: String,
    /// Whether it must outlast a power cut, since its inputs may be deleted.
    is_kept: bool,
    files: usize,
    pub(super) profiles: u64,
    pub(super) manifests: u64,
    pub(super) bytes: u64,
}

impl SumFolder {
    pub(super) fn create(path: &Path, is_kept: bool) -> anyhow::Result<Self> {
        Ok(Self {
            folder: Folder::create(path, Access::Anyone)?,
            salt: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            is_kept,
            files: 0,
            profiles: 0,
            manifests: 0,
            bytes: 0,
        })
    }

    fn new_id(&self) -> String {
        short_hash(&[self.salt.as_bytes(), &self.files.to_le_bytes()])
    }

    pub(super) fn add_file(&mut self, name: Name, pieces: &[Cow<'_, [u8]>]) -> anyhow::Result<()> {
        let written = match self.is_kept {
            true => self.folder.write_durably(&name, pieces),
            false => self.folder.write(&name, pieces),
        };
        let path = self.folder.path().join(name.to_string());
        written.with_context(|| format!("cannot write {}", Text::of(&path)))?;
        self.bytes += pieces.iter().map(|it| it.len() as u64).sum::<u64>();
        self.files += 1;
        Ok(())
    }

    /// Writes it, and lists it in `manifest`.
    pub(super) fn add_profile(
        &mut self,
        manifest: &mut Manifest,
        mut entry: ProfileEntry,
        marks: Marks,
        pieces: &[Cow<'_, [u8]>],
    ) -> anyhow::Result<()> {
        let module = &entry.module;
        let label = module.path.as_deref().map_or("memory", file_name);
        let name = Name::profile(&module.target, label.as_bytes(), "sum", &self.new_id());
        (entry.file, entry.since) = (name.to_string(), None);
        self.add_file(name, pieces)?;
        if let Some(merged) = (manifest.merged.as_mut()).filter(|it| it.of == Summands::Windows) {
            let file = || entry.file.clone();
            (merged.seams).extend((marks.seam != 0).then(|| (file(), marks.seam)));
            (merged.clampings).extend(marks.clamping.map(|it| (file(), it)));
        }
        manifest.profiles.push(entry.into());
        self.profiles += 1;
        Ok(())
    }

    pub(super) fn add_manifest(&mut self, mut manifest: Manifest) -> anyhow::Result<()> {
        self.manifests += 1;
        manifest.process.id = self.new_id();
        let name = Name::manifest(&manifest.process);
        self.add_file(name, &[manifest.to_bytes().into()])
    }
}
