//! Which processes this agent may still write files of, so that nothing removes those meanwhile.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::format::Name;

/// A process's follower has one, and so has each of its manifests until it is written.
#[derive(Default)]
pub(super) struct Claim {
    /// Those that other processes may have too.
    files: Mutex<HashSet<String>>,
}

#[derive(Default)]
pub(crate) struct Claims(Mutex<Register>);

#[derive(Default)]
struct Register {
    /// By the manifest.
    processes: HashMap<Name, Weak<Claim>>,
    /// Shared profiles that an unknown process may count on in, as in a pool (`%c` with `%m`).
    kept: HashSet<String>,
}

impl Claim {
    pub(super) fn add(&self, files: impl IntoIterator<Item = String>) {
        self.files.lock().expect("no holder panics").extend(files);
    }
}

impl Claims {
    pub(super) fn claim(&self, manifest: Name) -> Arc<Claim> {
        let processes = &mut self.register().processes;
        if processes.len() == processes.capacity() {
            processes.retain(|_, claim| claim.strong_count() > 0);
        }
        let known = processes.entry(manifest).or_default();
        let claim = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&claim);
        claim
    }

    pub(crate) fn keep_for_good(&self, profile: &Name) {
        self.register().kept.insert(profile.to_string());
    }

    pub(super) fn has_process(&self, manifest: &Name) -> bool {
        (self.register().processes.get(manifest)).is_some_and(|claim| claim.strong_count() > 0)
    }

    /// The shared profiles, mappings and code objects that are in use.
    pub(crate) fn files(&self) -> HashSet<String> {
        let (claims, mut files) = {
            let register = self.register();
            let claims = register.processes.values().filter_map(Weak::upgrade);
            (claims.collect::<Vec<_>>(), register.kept.clone())
        };
        for claim in claims {
            files.extend(claim.files.lock().expect("no holder panics").clone());
        }
        files
    }

    fn register(&self) -> MutexGuard<'_, Register> {
        self.0.lock().expect("no holder panics")
    }
}
