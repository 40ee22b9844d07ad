//! The files that sampled processes run, and where in each the samples fell.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::process::{FileId, Mapping, Root, Thread};

/// Samples, and the cycles or nanoseconds that they stand for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hits {
    pub(super) samples: u64,
    pub(super) period: u64,
}

impl std::ops::AddAssign for Hits {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

/// A file's size and modification time.
type Stamp = (u64, i64, i64);

pub(super) struct Binary {
    pub(super) path: PathBuf,
    /// Opened when it was mapped, since it may be gone when the samples are attributed.
    opened: io::Result<(File, Stamp)>,
    /// Where its process would find debug files.
    pub(super) root: Option<Root>,
    /// By offset in the file.
    pub(super) hits: HashMap<u64, Hits>,
}

impl Binary {
    /// The file, if it still holds the code that was sampled.
    pub(super) fn file(&self) -> Result<&File, String> {
        match &self.opened {
            Ok((file, then)) if stamp(file).is_ok_and(|now| now == *then) => Ok(file),
            Ok(_) => Err("it was overwritten while it was sampled".into()),
            Err(cause) => Err(cause.to_string()),
        }
    }

    pub(super) fn samples(&self) -> u64 {
        self.hits.values().map(|hits| hits.samples).sum()
    }
}

#[derive(Default)]
pub(super) struct Binaries {
    pub(super) all: Vec<Binary>,
    latest: HashMap<FileId, usize>,
}

impl Binaries {
    /// The index of the binary behind a mapping that `thread` has just made.
    pub(super) fn index_of(&mut self, thread: Thread, mapping: &Mapping) -> usize {
        let known = self.latest.get(&mapping.file).copied();
        if let Some(index) = known.filter(|index| self.all[*index].file().is_ok()) {
            return index;
        }
        let opened = thread
            .open_mapped(mapping)
            .and_then(|file| stamp(&file).map(|stamp| (file, stamp)));
        if let Some(index) = known
            && opened.is_err()
            && self.all[index].path == mapping.path
        {
            return index;
        }
        self.latest.insert(mapping.file, self.all.len());
        self.all.push(Binary {
            path: mapping.path.clone(),
            opened,
            root: thread.root().ok(),
            hits: HashMap::new(),
        });
        self.all.len() - 1
    }
}

fn stamp(file: &File) -> io::Result<Stamp> {
    let found = file.metadata()?;
    Ok((found.len(), found.mtime(), found.mtime_nsec()))
}
