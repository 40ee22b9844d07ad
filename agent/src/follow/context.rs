//! What all followers share.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use collector_common::watch::{EVENT_SOURCE, GPU_RUNTIME, INSTRUMENTED};
use indexmap::IndexSet;

use super::shared::SharedPools;
use super::window::Window;
use crate::events::Events;
use crate::hold::Flusher;
use crate::image::{HostModules, Image};
use crate::module::{FileCache, HostFile, StatedVersion};
use crate::process::{AccessError, Description, Process, Thread, budget};
use crate::stacks::CodeFiles;
use crate::store::{Folder, Store};

const MAX_FILES_RUN: usize = 1024;

/// Whether a process with these kinds of file is to be followed.
type Policy = Box<dyn Fn(Thread, u32) -> bool + Send + Sync>;

pub(crate) struct Context {
    files: Arc<FileCache>,
    store: Arc<Store>,
    description: Description,
    events: Option<Arc<Events>>,
    /// `None` for a snapshot, which holds nobody.
    hold_timeout: Option<Duration>,
    pools: SharedPools,
    code_files: CodeFiles,
    /// Only a daemon has one.
    policy: OnceLock<Policy>,
    daemon_folder: OnceLock<Arc<Folder>>,
    flusher: OnceLock<Flusher>,
    window: OnceLock<Arc<Window>>,
    counts_through_resets: AtomicBool,
    first_gap: OnceLock<String>,
    files_run: Mutex<IndexSet<PathBuf>>,
}

impl Context {
    pub(crate) fn new(
        store: Arc<Store>,
        stated: StatedVersion,
        description: Description,
        events: Option<Arc<Events>>,
        hold_timeout: Option<Duration>,
    ) -> Arc<Self> {
        if let Some(events) = events.clone() {
            store.on_profile_written(move |name| events.profile_written(name));
        }
        Arc::new(Self {
            files: Arc::new(FileCache::new(stated)),
            store,
            description,
            events,
            hold_timeout,
            pools: SharedPools::default(),
            code_files: CodeFiles::default(),
            policy: OnceLock::new(),
            daemon_folder: OnceLock::new(),
            flusher: OnceLock::new(),
            window: OnceLock::new(),
            counts_through_resets: AtomicBool::new(false),
            first_gap: OnceLock::new(),
            files_run: Mutex::default(),
        })
    }

    pub(crate) fn files(&self) -> &Arc<FileCache> {
        &self.files
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub(super) fn description(&self) -> &Description {
        &self.description
    }

    pub(super) fn events(&self) -> Option<Arc<Events>> {
        self.events.clone()
    }

    pub(super) fn hold_timeout(&self) -> Option<Duration> {
        self.hold_timeout
    }

    pub(super) fn pools(&self) -> &SharedPools {
        &self.pools
    }

    pub(super) fn code_files(&self) -> &CodeFiles {
        &self.code_files
    }

    /// From now on a process is left when `policy` turns down its next image.
    pub(crate) fn follow_only(&self, policy: impl Fn(Thread, u32) -> bool + Send + Sync + 'static) {
        self.policy.get_or_init(|| Box::new(policy));
    }

    pub(crate) fn is_daemon(&self) -> bool {
        self.policy.get().is_some()
    }

    pub(super) fn admits(&self, host: &HostModules, thread: Thread) -> bool {
        (self.policy.get()).is_none_or(|policy| policy(thread, self.kinds_of(host, thread)))
    }

    /// Whether a reading that is in a file leaves the memory. Only the tracer is sure to bring a
    /// later one.
    pub(crate) fn evicts_readings(&self, is_traced: bool) -> bool {
        is_traced && (self.is_daemon() || budget::is_tight())
    }

    /// A daemon that writes to `folder` knows what a snapshot cannot see: the counts that a process
    /// was forked with, and those of the modules that it has unloaded.
    pub(crate) fn consult(&self, folder: Folder) {
        self.daemon_folder.get_or_init(|| Arc::new(folder));
    }

    pub(super) fn daemon_folder(&self) -> Option<Arc<Folder>> {
        self.daemon_folder.get().cloned()
    }

    /// Without one, no GPU's cache is flushed.
    pub(crate) fn flush_with(&self, flusher: Flusher) {
        self.flusher.get_or_init(|| flusher);
    }

    pub(super) fn flusher(&self) -> Option<&Flusher> {
        self.flusher.get()
    }

    /// Call this before any process is followed.
    pub(crate) fn count_only(&self, window: Arc<Window>) {
        self.window.get_or_init(|| window);
    }

    /// From now on a profile keeps what its program clears, as that of a window does.
    pub(crate) fn count_through_resets(&self) {
        self.counts_through_resets.store(true, Ordering::Relaxed);
    }

    pub(super) fn counts_through_resets(&self) -> bool {
        self.counts_through_resets.load(Ordering::Relaxed) || self.window.get().is_some()
    }

    pub(super) fn window(&self) -> Option<Arc<Window>> {
        self.window.get().cloned()
    }

    /// Why a finished process may have unloaded or replaced an instrumented module unseen.
    pub(crate) fn first_gap(&self) -> Option<&str> {
        self.first_gap.get().map(String::as_str)
    }

    pub(crate) fn note_gap(&self, message: impl FnOnce() -> String) {
        self.first_gap.get_or_init(message);
    }

    /// The first executables and libraries that were seen, which may tell why there is no profile.
    pub(crate) fn files_run(&self) -> IndexSet<PathBuf> {
        self.files_run.lock().expect("no holder panics").clone()
    }

    pub(super) fn note_file_run(&self, path: &Path) {
        let mut files = self.files_run.lock().expect("no holder panics");
        if files.len() < MAX_FILES_RUN && !files.contains(path) {
            files.insert(path.into());
        }
    }

    /// The kinds of file that a process has loaded, or 0 if there is nothing to follow it for. This
    /// only looks.
    pub(crate) fn kinds_in(&self, process: &Process) -> Result<u32, AccessError> {
        let look = |thread| Ok(self.kinds_of(&Image::glance(thread, &self.files)?, thread));
        (process.live_thread().and_then(look)).map_err(|it| AccessError::explain(process.pid(), it))
    }

    /// `None` if the file cannot be read.
    pub(crate) fn kind_of_file(&self, file: &File) -> Option<u32> {
        let Some(analysed) = self.files.get(file).ok()? else {
            return Some(0);
        };
        let has_events = self.events.as_ref().is_some_and(|it| it.concern_file(file));
        Some(kind_of(&analysed) | bit(has_events, EVENT_SOURCE))
    }

    fn kinds_of(&self, host: &HostModules, thread: Thread) -> u32 {
        let has_events = (self.events.as_ref()).is_some_and(|it| it.concern(thread, host));
        let of_files = host.iter().map(|module| kind_of(&module.file));
        of_files.fold(bit(has_events, EVENT_SOURCE), |kinds, kind| kinds | kind)
    }
}

fn bit(is_set: bool, bit: u32) -> u32 {
    if is_set { bit } else { 0 }
}

fn kind_of(file: &HostFile) -> u32 {
    bit(file.layout.is_some(), INSTRUMENTED) | bit(file.device_list.is_some(), GPU_RUNTIME)
}
