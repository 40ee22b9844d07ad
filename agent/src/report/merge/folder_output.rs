//! A merge's output in a folder: a subfolder, which is filled under a hidden name and then renamed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::outcome::Written;
use super::replacing::{name_start, replaced, unless_damaged};
use crate::format::{MergeRecord, Name};
use crate::report::folders::DRAFT_FOLDER;
use crate::report::sum_folder::SumFolder;
use crate::report::survey::record_in;
use crate::store::{Access, Folder};
use crate::text::Text;

pub(super) struct FolderOutput {
    top: PathBuf,
    /// Of the subfolder, after the start that says whether it is a draft.
    name: String,
    pub(super) sums: SumFolder,
}

impl FolderOutput {
    /// Also clears what killed runs of the same shard have left.
    pub(super) fn start(top: &Path, record: &MergeRecord, name: &str) -> anyhow::Result<Self> {
        Folder::create(top, Access::Anyone)?;
        let draft = top.join(format!("{DRAFT_FOLDER}{name}"));
        for left in subfolders(top, &format!("{DRAFT_FOLDER}{}", name_start(record)))? {
            remove(&top.join(left), &draft)?;
        }
        Ok(Self {
            sums: SumFolder::create(&draft, true)?,
            top: top.into(),
            name: name.into(),
        })
    }

    fn draft(&self) -> PathBuf {
        self.top.join(format!("{DRAFT_FOLDER}{}", self.name))
    }

    /// An output that is to be replaced may have the last copy of a mapping or a code object.
    fn take_files_of(&mut self, earlier: &Path) -> anyhow::Result<()> {
        let (earlier, own) = (Folder::open(earlier)?, Folder::open(&self.draft())?);
        for name in [earlier.list_in("mappings")?, earlier.list_in("objects")?].concat() {
            if !own.contains(&name)
                && let Some(bytes) = earlier.read(&name)?
            {
                self.sums.add_file(name, &[bytes.into()])?;
            }
        }
        Ok(())
    }

    pub(super) fn commit(mut self, record: &mut MergeRecord) -> anyhow::Result<Written> {
        record.groups = self.sums.manifests;
        let mut earlier = Vec::new();
        for name in subfolders(&self.top, Name::MERGE_FOLDER)? {
            let record = unless_damaged(record_in(&self.top.join(&name)))?;
            earlier.push((name, record));
        }
        let top = self.top.clone();
        let show = |name: &str| Text::of(&top.join(name)).to_string();
        let replaced = replaced(record, &earlier, show)?;
        (replaced.iter()).try_for_each(|old| self.take_files_of(&top.join(old)))?;
        (self.sums).add_file(Name::merge_record(), &[record.to_bytes().into()])?;
        let name = format!("{}{}", Name::MERGE_FOLDER, self.name);
        fs::rename(self.draft(), top.join(&name))
            .and_then(|()| File::open(&top)?.sync_all())
            .with_context(|| format!("cannot write {}", show(&name)))?;
        // Until they have gone, a report sees that the new output has all their counts.
        for old in &replaced {
            remove(&top.join(old), &self.draft())?;
        }
        Ok(Written {
            path: show(&name),
            sums: self.sums.profiles,
            bytes: self.sums.bytes,
            replaced: replaced.into_iter().map(show).collect(),
        })
    }
}

impl Drop for FolderOutput {
    fn drop(&mut self) {
        // There is none after a commit, and the next run clears one that stays.
        let _ = fs::remove_dir_all(self.draft());
    }
}

fn subfolders(top: &Path, start: &str) -> anyhow::Result<Vec<String>> {
    let entries: Vec<_> = (fs::read_dir(top).and_then(Iterator::collect))
        .with_context(|| format!("cannot read the folder {}", Text::of(top)))?;
    let folders = (entries.iter()).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let names = folders.filter_map(|it| it.file_name().into_string().ok());
    Ok(names.filter(|it| it.starts_with(start)).collect())
}

/// By way of the unused name `hidden`, so that no report sees a part of the folder, and another run
/// that still fills it cannot commit what is left.
fn remove(folder: &Path, hidden: &Path) -> anyhow::Result<()> {
    match fs::rename(folder, hidden).and_then(|()| fs::remove_dir_all(hidden)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", Text::of(folder))),
    }
}
