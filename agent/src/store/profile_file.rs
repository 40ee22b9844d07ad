//! One profile of a followed process: what is known of its file.
//!
//! A daemon cannot keep a reading of every process in memory. Once a profile is on disk, it may
//! evict the reading and keep a hash. The next reading takes its place as a rule. Should that fail,
//! the profile is read back.

use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::Folder;
use crate::counts::{Account, Total};
use crate::format::{Counts, Frame, Layout, ModuleEntry, Name, ProfileEntry, profraw, timestamp};

/// What the store was last given for the file.
enum Written {
    Nothing,
    Kept(Total),
    Hashed {
        hash: u128,
        /// The store has these until it has written them.
        queued: (Weak<Frame>, Weak<Counts>),
    },
}

pub(super) struct ProfileFile {
    module: ModuleEntry,
    /// The time of the reading that `--since` takes off, or the start of a window.
    since: Option<String>,
    written: Written,
}

impl ProfileFile {
    pub(super) fn new(module: ModuleEntry) -> Self {
        Self {
            module,
            since: None,
            written: Written::Nothing,
        }
    }

    pub(super) fn module(&self) -> &ModuleEntry {
        &self.module
    }

    pub(super) fn set_object(&mut self, copy: &Name) {
        self.module.object = Some(copy.to_string());
    }

    pub(super) fn set_since(&mut self, time: String) {
        self.since = Some(time);
    }

    pub(super) fn has_since(&self) -> bool {
        self.since.is_some()
    }

    /// What the manifest says of it.
    pub(super) fn entry(&self, name: &Name, account: &Account) -> ProfileEntry {
        let (layout, history) = (account.layout(), account.history());
        let mode = layout.version.mode_names().into_iter();
        ProfileEntry {
            file: name.to_string(),
            module: self.module.clone(),
            raw_version: layout.version.raw_version(),
            version_word: layout.version.to_string(),
            mode: mode.map(Into::into).collect(),
            functions: layout.functions(),
            counters: layout.counters(),
            read_at: (history.last_read.map(|(_, time)| timestamp(time))).unwrap_or_default(),
            reason: history.reason,
            reasons: history.reasons.clone(),
            may_lag: account.may_lag(),
            inherited_counts: history.includes_parent,
            incomplete: history.incomplete.as_ref().map(ToString::to_string),
            since: self.since.clone(),
            runs: None,
            flight: account.flight(),
        }
    }

    pub(super) fn is_written(&self) -> bool {
        !matches!(self.written, Written::Nothing)
    }

    pub(super) fn holds(&self, total: &Total, layout: &Layout) -> bool {
        match &self.written {
            Written::Nothing => false,
            Written::Kept(kept) => kept == total,
            Written::Hashed { hash, .. } => *hash == hash_of(total, layout),
        }
    }

    /// Its content, if that is still in memory.
    pub(super) fn kept(&self) -> Option<&Total> {
        match &self.written {
            Written::Kept(total) => Some(total),
            Written::Nothing | Written::Hashed { .. } => None,
        }
    }

    pub(super) fn set_content(&mut self, total: Option<Total>) {
        self.written = total.map_or(Written::Nothing, Written::Kept);
    }

    pub(super) fn evict(&mut self, layout: &Layout) {
        if let Some(total) = self.kept() {
            self.written = Written::Hashed {
                hash: hash_of(total, layout),
                queued: (Arc::downgrade(&total.frame), Arc::downgrade(&total.counts)),
            };
        }
    }

    /// `None` if the file cannot be read, or has anything else.
    pub(super) fn read_back(&self, name: &Name, folder: &Folder) -> Option<Total> {
        let Written::Hashed { hash, queued } = &self.written else {
            return self.kept().cloned();
        };
        if let Some((frame, counts)) = queued.0.upgrade().zip(queued.1.upgrade()) {
            return Some(Total { frame, counts });
        }
        let file = folder.read(name).ok()?.filter(|it| xxh3_128(it) == *hash)?;
        let (_, frame, counts) = profraw::decode_file(&file)?;
        Some(Total::new(frame, counts))
    }
}

/// Takes apart a profile that an agent wrote. `None` also if its value profiles have been cut off or
/// something has been appended, either of which leaves a valid file.
pub(crate) fn decode_own(file: &[u8]) -> Option<(Layout, Frame, Counts)> {
    profraw::decode_file(file).filter(|(layout, frame, counts)| {
        let pieces = profraw::encode(layout, frame, counts);
        pieces.iter().map(|piece| piece.len()).sum::<usize>() == file.len()
    })
}

/// That of the file's bytes.
fn hash_of(total: &Total, layout: &Layout) -> u128 {
    let mut hash = Xxh3Default::new();
    let pieces = profraw::encode(layout, &total.frame, &total.counts);
    pieces.iter().for_each(|piece| hash.update(piece));
    hash.digest128()
}
