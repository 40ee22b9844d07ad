//! Pools in continuous mode (`%c` with `%m`). All users of one have one set of counters between
//! them, so their followers must agree on one profile for it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::format::{Counts, short_hash};
use crate::process::{Mapping, Thread, all_pids};

/// A pool by its inode and path. Its device differs between `stat` and the mappings.
type PoolId = (u64, PathBuf);

#[derive(Clone)]
pub(super) struct Pool {
    /// What names its profile.
    pub(super) id: String,
    /// What it held before a followed process first opened it.
    pub(super) before: Option<Arc<Counts>>,
}

/// `None` for a pool in which processes were counting that this agent does not follow.
#[derive(Default)]
pub(super) struct SharedPools(Mutex<HashMap<PoolId, Option<Pool>>>);

impl SharedPools {
    fn pools(&self) -> MutexGuard<'_, HashMap<PoolId, Option<Pool>>> {
        self.0.lock().expect("no holder panics")
    }

    /// A runtime has locked a pool, which holds `counts` unless it is new.
    pub(super) fn note(
        &self,
        id: PoolId,
        opener: &str,
        counts: Option<Counts>,
        is_continuous: bool,
    ) {
        if counts.is_none() || !self.pools().contains_key(&id) {
            let is_contested = is_continuous && counts.is_some() && is_mapped_anywhere(&id);
            let pool = (!is_contested).then(|| Pool {
                id: short_hash(&[opener.as_bytes(), &id.0.to_le_bytes()]),
                before: counts.map(Arc::new),
            });
            self.pools().insert(id, pool);
        }
    }

    pub(super) fn of(&self, mapping: &Mapping) -> Option<Pool> {
        let id = (mapping.file.inode, mapping.path.clone());
        self.pools().get(&id)?.clone()
    }
}

/// Another agent may be following such a process, and would count the same executions.
fn is_mapped_anywhere((inode, path): &PoolId) -> bool {
    all_pids()
        .flat_map(|pid| Thread(pid).mappings().unwrap_or_default())
        .any(|mapping| mapping.shared && mapping.file.inode == *inode && mapping.path == *path)
}
