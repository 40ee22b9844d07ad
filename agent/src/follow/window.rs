//! What the followers share when only the counts from a certain time on are wanted.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime};

use nix::unistd::Pid;

use crate::counts::{LoadKey, Refusal};
use crate::format::{Counts, Name, timestamp};
use crate::hold::{Hold, Pauser};

/// A load's counters at the start of the window.
pub(super) type Start = Result<Arc<Counts>, Refusal>;

pub(crate) struct Window {
    since: String,
    pauser: Pauser,
    is_ready: AtomicBool,
    earlier: Mutex<Earlier>,
    first_loss: OnceLock<String>,
}

/// What was there before the window, and is in the children that are forked in it too.
#[derive(Default)]
struct Earlier {
    loads: HashSet<LoadKey>,
    /// The processes that share counters (`%c`) share their start.
    shared: HashMap<Name, Start>,
}

impl Window {
    pub(crate) fn new(pauser: Pauser) -> Self {
        Self {
            since: timestamp(SystemTime::now()),
            pauser,
            is_ready: AtomicBool::new(false),
            earlier: Mutex::default(),
            first_loss: OnceLock::new(),
        }
    }

    pub(super) fn since(&self) -> &str {
        &self.since
    }

    /// Each process that was there has been read, so whatever is counted from now on must be kept.
    pub(crate) fn note_ready(&self) {
        self.is_ready.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::SeqCst)
    }

    pub(super) fn pause(&self, pid: Pid, patience: Duration) -> Option<Hold> {
        self.pauser.hold_still(pid, patience)
    }

    fn earlier(&self) -> MutexGuard<'_, Earlier> {
        self.earlier.lock().expect("no holder panics")
    }

    pub(super) fn note_earlier(&self, key: LoadKey) {
        self.earlier().loads.insert(key);
    }

    pub(super) fn is_earlier(&self, key: LoadKey) -> bool {
        self.earlier().loads.contains(&key)
    }

    pub(super) fn shared_start(&self, profile: &Name) -> Option<Start> {
        self.earlier().shared.get(profile).cloned()
    }

    /// The first stands.
    pub(super) fn share_start(&self, profile: Name, start: Start) -> Start {
        (self.earlier().shared.entry(profile).or_insert(start)).clone()
    }

    /// Whole processes may be missing, of which no manifest can tell.
    pub(crate) fn note_loss(&self, cause: impl FnOnce() -> String) {
        self.first_loss.get_or_init(cause);
    }

    pub(crate) fn first_loss(&self) -> Option<&str> {
        self.first_loss.get().map(String::as_str)
    }
}
