//! What has been found out about the files that frames are in, so that many forks pay for it once.
//! It keeps no file open by itself, since that would keep its file system busy.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::places;
use crate::format::SourcePlace;
use crate::image::HostModule;
use crate::module::{HostFile, UnwindTables};
use crate::process::{Thread, budget, shortage};

/// Of the files that were met before the latest, about so much is kept.
const CAPACITY_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 256;
const MAX_PLACES_A_FILE: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct CodeFiles {
    /// The latest comes last.
    known: Mutex<Vec<Arc<Known>>>,
}

struct Known {
    analysed: Weak<HostFile>,
    opened: Mutex<Weak<File>>,
    tables: OnceLock<UnwindTables>,
    places: Mutex<HashMap<u64, Arc<[SourcePlace]>>>,
}

#[derive(Clone)]
pub(crate) struct CodeFile {
    analysed: Arc<HostFile>,
    known: Arc<Known>,
    /// None if nothing more is needed of it.
    opened: Option<Arc<File>>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CodeFiles {
    /// This reads nothing, so that a target can wait for it.
    pub(super) fn open(&self, module: &HostModule, thread: Thread) -> Option<CodeFile> {
        let known = self.known_of(&module.file);
        let mut opened = lock(&known.opened).upgrade();
        if opened.is_none() && (module.file.may_have_lines || known.tables.get().is_none()) {
            let file = Arc::new(thread.open_mapped(&module.mapping).ok()?);
            *lock(&known.opened) = Arc::downgrade(&file);
            opened = Some(file);
        }
        Some(CodeFile {
            analysed: module.file.clone(),
            known,
            opened,
        })
    }

    fn known_of(&self, file: &Arc<HostFile>) -> Arc<Known> {
        let mut all = lock(&self.known);
        let analysed = Arc::downgrade(file);
        if let Some(index) = all.iter().rposition(|it| it.analysed.ptr_eq(&analysed)) {
            all[index..].rotate_left(1);
            return all[all.len() - 1].clone();
        }
        all.retain(|it| it.analysed.strong_count() > 0);
        let bytes_of = |it: &Arc<Known>| it.tables.get().map_or(0, UnwindTables::bytes);
        let mut bytes: usize = all.iter().map(bytes_of).sum();
        while bytes > CAPACITY_BYTES || all.len() >= MAX_FILES {
            bytes = bytes.saturating_sub(bytes_of(&all.remove(0)));
            bytes *= usize::from(!all.is_empty());
        }
        let known = Arc::new(Known {
            analysed,
            opened: Mutex::default(),
            tables: OnceLock::new(),
            places: Mutex::default(),
        });
        all.push(known.clone());
        known
    }
}

impl CodeFile {
    pub(super) fn tables(&self) -> Option<&UnwindTables> {
        self.known.tables.get().or_else(|| {
            let fits = |bytes| budget::allows(bytes) && budget::can_allocate(bytes);
            let read = (self.analysed).unwind_tables(self.opened.as_ref()?, fits)?;
            Some(self.known.tables.get_or_init(|| read))
        })
    }

    /// Where these addresses are in the source. This may read the whole file.
    pub(crate) fn places(&self, addresses: &[u64]) -> HashMap<u64, Arc<[SourcePlace]>> {
        // So that only one file is in memory, and processes that end together read it once.
        static TURN: Mutex<()> = Mutex::new(());
        let is_unknown = |address: &u64| !lock(&self.known.places).contains_key(address);
        let _turn = addresses.iter().any(is_unknown).then(|| lock(&TURN));
        let unknown: Vec<_> = addresses.iter().copied().filter(is_unknown).collect();
        let file = self.opened.as_ref().filter(|_| !unknown.is_empty());
        let found = file.and_then(|file| {
            shortage::ignored(|| self.analysed.is_unchanged(file).then_some(()))?;
            places::look_up(file, &unknown)
        });
        let mut known = lock(&self.known.places);
        known.extend(found.into_iter().flatten());
        let wanted = (addresses.iter()).filter_map(|it| Some((*it, known.get(it)?.clone())));
        let wanted = wanted.collect();
        if known.len() > MAX_PLACES_A_FILE {
            known.clear();
        }
        wanted
    }
}
