//! Analysing each file once, however many processes map it.

use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;

use super::{HostFile, StatedVersion};
use crate::process::shortage::noted;

/// About this much memory is kept for files that no followed process uses.
const CAPACITY_BYTES: u64 = 32 << 20;

/// Changes whenever the file's contents may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    device: u64,
    inode: u64,
    len: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

pub(crate) struct FileCache {
    stated: StatedVersion,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// Oldest first.
    files: IndexMap<Identity, Option<Arc<HostFile>>>,
    /// Added since the last eviction.
    new_bytes: u64,
}

impl FileCache {
    pub(crate) fn new(stated: StatedVersion) -> Self {
        Self {
            stated,
            entries: Mutex::default(),
        }
    }

    pub(crate) fn stated(&self) -> StatedVersion {
        self.stated
    }

    /// None unless the file is an x86-64 executable or shared library.
    pub(crate) fn get(&self, file: &File) -> io::Result<Option<Arc<HostFile>>> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(None);
        }
        if let Some(known) = self.known(&metadata) {
            return Ok(known);
        }
        let identity = Identity::of(&metadata);
        let analysed = self.analyse(file, &identity)?.map(Arc::new);
        Ok(self.entries().insert(identity, analysed))
    }

    /// What [`Self::get`] has given for this file before. It saves opening it.
    pub(crate) fn known(&self, metadata: &Metadata) -> Option<Option<Arc<HostFile>>> {
        self.entries().files.get(&Identity::of(metadata)).cloned()
    }

    /// A failed read must not pass for a file without instrumentation, nor be remembered.
    fn analyse(&self, file: &File, identity: &Identity) -> io::Result<Option<HostFile>> {
        let failure = RefCell::new(None);
        let read_at = |offset, into: &mut [u8]| {
            noted(file.read_exact_at(into, offset)).map_err(|error| {
                let kind = error.kind();
                if kind != io::ErrorKind::UnexpectedEof {
                    failure.replace(Some(error));
                }
                kind.into()
            })
        };
        let analysed = HostFile::analyse(
            &read_at,
            identity.len,
            identity.modified.into(),
            self.stated,
        );
        failure.into_inner().map_or(Ok(analysed), Err)
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn insert(&mut self, identity: Identity, file: Option<Arc<HostFile>>) -> Option<Arc<HostFile>> {
        self.new_bytes += weight(&file);
        let file = self.files.entry(identity).or_insert(file).clone();
        if self.new_bytes > CAPACITY_BYTES / 2 {
            self.evict();
        }
        file
    }

    /// Forgetting a file that is in use would free nothing.
    fn evict(&mut self) {
        let idle_bytes = |file: &Option<Arc<HostFile>>| match file {
            Some(shared) if Arc::strong_count(shared) > 1 => 0,
            _ => weight(file),
        };
        let idle: u64 = self.files.values().map(idle_bytes).sum();
        let mut excess = idle.saturating_sub(CAPACITY_BYTES / 2);
        self.files.retain(|_, file| {
            let freed = idle_bytes(file).min(excess);
            excess -= freed;
            freed == 0
        });
        self.new_bytes = 0;
    }
}

fn weight(file: &Option<Arc<HostFile>>) -> u64 {
    file.as_deref().map_or(128, HostFile::weight)
}
