//! A first look at the inputs: which are folders, buckets and the outputs of merges.

use std::path::{Path, PathBuf};

use anyhow::Context;
use indexmap::IndexSet;

use super::bucket::contents;
use super::counted::{Counted, Taken};
use super::folders::{Folders, output_folders};
use super::notes::Notes;
use super::selection::Selection;
use super::shards::{self, Place, ShardOutput};
use crate::format::{MergeRecord, Name, Shard};
use crate::store::Folder;
use crate::text::Text;
use crate::upload::{Bucket, Location};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Input {
    Folder(PathBuf),
    Bucket(Location),
}

#[derive(Default)]
pub(super) struct Survey {
    /// Those that no merge wrote.
    folders: IndexSet<PathBuf>,
    pub(super) buckets: Vec<Bucket>,
    /// Those that are to be counted.
    pub(super) merges: Vec<ShardOutput>,
    pub(super) counted: Counted,
    pub(super) lacks_an_input: bool,
}

impl Input {
    pub(super) fn parse(given: &Path) -> anyhow::Result<Self> {
        match given.to_str().filter(|it| Location::is_url(it)) {
            Some(url) => Ok(Self::Bucket(url.parse()?)),
            None => Ok(Self::Folder(given.into())),
        }
    }
}

/// None if no merge wrote this folder.
pub(super) fn record_in(folder: &Path) -> anyhow::Result<Option<MergeRecord>> {
    let name = Name::merge_record();
    let Some(folder) = Folder::open(folder).ok().filter(|it| it.contains(&name)) else {
        return Ok(None);
    };
    let read = || {
        anyhow::Ok(
            folder
                .read(&name)?
                .map(|it| MergeRecord::parse(&it))
                .transpose()?,
        )
    };
    read().with_context(|| format!("cannot read {}", Text::of(&folder.path().join(name.file()))))
}

impl Survey {
    /// An input that cannot be used is noted and left out.
    pub(super) fn of(inputs: &[Input], selection: &Selection, notes: &mut Notes) -> Self {
        let mut survey = Self::default();
        for input in inputs {
            let added = match input {
                Input::Folder(top) => survey.add_folders(top, notes),
                Input::Bucket(location) => survey.add_bucket(location, notes),
            };
            if let Err(cause) = added {
                survey.lacks_an_input = true;
                notes.problem(format!("{cause:#}"));
            }
        }
        let found = std::mem::take(&mut survey.merges);
        survey.merges = shards::admit(found, selection, &mut survey.counted, notes);
        survey.note_uploaded_folders(notes);
        survey
    }

    /// A window does not say which processes it has counts of.
    fn note_uploaded_folders(&self, notes: &mut Notes) {
        let mut uploaded = self
            .folders
            .iter()
            .filter(|it| it.join(Name::UPLOAD).is_dir());
        if !(self.buckets.is_empty() && self.merges.is_empty())
            && let Some(folder) = uploaded.next()
        {
            notes.doubt(format!(
                "counts of {} have been uploaded, and count twice if another input has those \
                 windows; give either the folders or their bucket",
                Text::of(folder)
            ));
        }
    }

    fn add_folders(&mut self, top: &Path, notes: &mut Notes) -> anyhow::Result<()> {
        let folders = output_folders(top);
        if top.join("v1/builds").is_dir() {
            let advice = format!(
                "{} is a bucket; give it as file://{}",
                Text::of(top),
                Text::of(&std::path::absolute(top)?)
            );
            anyhow::ensure!(folders.iter().any(|it| it != top), advice);
            notes.remark(advice);
        }
        for folder in folders {
            match record_in(&folder) {
                Ok(Some(record)) => self.merges.push(ShardOutput {
                    record,
                    shown: Text::of(&folder).to_string(),
                    within: match folder.parent().filter(|it| it != &Path::new("")) {
                        Some(parent) => Text::of(parent).to_string(),
                        None => ".".into(),
                    },
                    place: Place::Folder(folder),
                }),
                Ok(None) => _ = self.folders.insert(folder),
                Err(cause) => notes.problem(format!("{cause:#}")),
            }
        }
        Ok(())
    }

    fn add_bucket(&mut self, location: &Location, notes: &mut Notes) -> anyhow::Result<()> {
        if self.buckets.iter().any(|it| it.location() == location) {
            notes.remark(format!("{location} is given twice, and counts once"));
            return Ok(());
        }
        let bucket = Bucket::open(location)?;
        contents::check_layout(&bucket, notes)?;
        for (name, record) in contents::records(&bucket)? {
            let shown = format!("{location}/{}", Text::of(&contents::merge_folder(&name)));
            match record {
                Ok(record) => self.merges.extend(record.map(|record| ShardOutput {
                    record,
                    shown,
                    within: location.to_string(),
                    place: Place::Bucket(self.buckets.len(), name),
                })),
                Err(cause) => notes.problem(format!("{cause:#}")),
            }
        }
        self.buckets.push(bucket);
        Ok(())
    }

    pub(super) fn has_folders(&self) -> bool {
        !self.folders.is_empty()
    }

    /// Reads `shard`'s part of the folders. Gives `taken` each merge's output among them.
    pub(super) fn read_folders(
        &self,
        into: &mut Folders,
        selection: &Selection,
        shard: Shard,
        mut taken: impl FnMut(&MergeRecord, Taken),
        notes: &mut Notes,
    ) {
        for folder in &self.folders {
            into.read(folder, selection, shard, &self.counted, notes);
        }
        for output in self.merges.iter().filter(|it| it.is_for(shard)) {
            if let Place::Folder(folder) = &output.place
                && output.record.groups != 0
            {
                let all = into.read_merged(folder, output.record.groups, selection, notes);
                taken(&output.record, all);
            }
        }
    }

    /// What to tell a user who asked for something to `verb`, and gets nothing.
    pub(super) fn why_empty(&self, selection: &Selection, verb: &str) -> String {
        match (self.buckets.first(), selection.is_set()) {
            (Some(bucket), true) => format!(
                "no window matches the choice of runs; {}",
                contents::describe(bucket, selection)
            ),
            (Some(bucket), false) => format!(
                "there is no window to {verb} in {} yet; a daemon sends its first when --window has \
                 passed, and a merge counts once it has ended",
                bucket.location()
            ),
            (None, true) => "no process matches the choice of runs; `profdrain inspect DIR` lists \
                             what a folder holds"
                .into(),
            (None, false) => format!(
                "there is no profile to {verb}; `profdrain inspect DIR` lists what a folder holds"
            ),
        }
    }
}
