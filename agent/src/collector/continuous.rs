//! Continuous mode (`%c`). The live counters are a shared mapping of the runtime's own file, so a
//! parent and its children, or all users of a pool, have one set between them. It gets one file.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::image::Image;
use super::ledger::Ledger;
use super::load::{Load, LoadKey};
use crate::module::Layout;
use crate::process::{HostMemory, Mapping, Thread, short_hash};
use crate::profraw::{self, Continuous};
use crate::reading::{Counts, Memory};
use crate::store::{Name, Reason};

/// No reading waits this long to be published.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// A pool by its inode and path. Its device differs between `stat` and the mappings.
pub(super) type PoolId = (u64, PathBuf);

#[derive(Clone)]
struct Pool {
    id: String,
    /// What it held before a followed process first opened it.
    before: Option<Arc<Counts>>,
    /// Processes that this agent does not follow were counting in it then.
    is_contested: bool,
}

/// What the followers of processes that share counters must agree on.
#[derive(Default)]
pub(super) struct SharedCounters {
    pools: Mutex<HashMap<PoolId, Pool>>,
    latest: Mutex<HashMap<Name, Instant>>,
}

impl SharedCounters {
    /// A runtime has locked a pool, which holds `counts` unless it is new.
    pub(super) fn note_pool(
        &self,
        pool: PoolId,
        opener: &str,
        counts: Option<Counts>,
        is_continuous: bool,
    ) {
        let pools = || self.pools.lock().expect("no holder panics");
        if counts.is_none() || !pools().contains_key(&pool) {
            let noted = Pool {
                id: short_hash(&[opener.as_bytes(), &pool.0.to_le_bytes()]),
                is_contested: is_continuous && counts.is_some() && is_mapped_anywhere(&pool),
                before: counts.map(Arc::new),
            };
            pools().insert(pool, noted);
        }
    }

    fn pool_of(&self, mapping: &Mapping) -> Option<Pool> {
        let pools = self.pools.lock().expect("no holder panics");
        pools
            .get(&(mapping.file.inode, mapping.path.clone()))
            .filter(|pool| !pool.is_contested)
            .cloned()
    }

    /// Publishes a reading unless another process has published a later one.
    pub(super) fn if_latest(&self, name: &Name, began: Option<Instant>, publish: impl FnOnce()) {
        let mut latest = self.latest.lock().expect("no holder panics");
        if latest.len() == latest.capacity() {
            latest.retain(|_, began| began.elapsed() < FORGET_AFTER);
        }
        if let Some(began) =
            began.filter(|began| latest.get(name).is_none_or(|other| other < began))
        {
            latest.insert(name.clone(), began);
            publish();
        }
    }
}

/// Another agent may be following such a process, and would count the same executions.
fn is_mapped_anywhere((inode, path): &PoolId) -> bool {
    let processes = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten();
    processes
        .flat_map(|process| {
            Thread(nix::unistd::Pid::from_raw(process.pid))
                .mappings()
                .unwrap_or_default()
        })
        .any(|mapping| mapping.shared && mapping.file.inode == *inode && mapping.path == *path)
}

/// The first bytes of each mapping that may be a runtime's file.
pub(super) fn mapped_headers(memory: HostMemory, mappings: &[Mapping]) -> Vec<(&Mapping, Vec<u8>)> {
    mappings
        .iter()
        .filter(|mapping| mapping.shared && mapping.writable && mapping.offset == 0)
        .filter(|mapping| !mapping.path.starts_with("/dev") || mapping.path.starts_with("/dev/shm"))
        .filter_map(|mapping| {
            let mut header = vec![0; profraw::HEADER_BYTES];
            memory
                .read(mapping.start, &mut header)
                .ok()
                .map(|()| (mapping, header))
        })
        .collect()
}

/// Without `%m`, a later run with the same file name starts the file afresh, under the earlier one.
fn close_overwritten(memory: HostMemory, ledger: &mut Ledger) {
    let mut header = [0; profraw::HEADER_BYTES];
    let mut is_overwritten = |key: LoadKey, load: &Load| {
        load.own_header
            .is_some_and(|address| memory.read(address, &mut header).is_ok())
            && !profraw::continuous_offsets(&load.layout, key.bias, &header)
                .is_some_and(|found| found.same_load)
    };
    let overwritten = ledger
        .loads()
        .filter(|&(key, load)| is_overwritten(key, load));
    for key in overwritten.map(|(key, _)| key).collect::<Vec<_>>() {
        ledger.fall_short(
            key,
            "another run has taken over the file (%c) that it counts in",
        );
        ledger.close(key, Reason::End);
    }
}

impl Image {
    /// Moves each load whose runtime has mapped its file to the account of those counters.
    pub(super) fn find_continuous(
        &mut self,
        thread: Thread,
        mappings: &[Mapping],
        ledger: &mut Ledger,
    ) {
        if !self.claimed.is_empty() {
            close_overwritten(HostMemory(thread), ledger);
        }
        if !mappings.iter().any(|mapping| mapping.shared) {
            return;
        }
        let is_candidate = |key: &LoadKey| {
            ledger
                .load(*key)
                .is_some_and(|load| load.layout.has_counter_bias() && load.place.counters.is_none())
        };
        let candidates: Vec<_> = self
            .host
            .iter()
            .map(|module| module.key)
            .filter(is_candidate)
            .collect();
        if candidates.is_empty() {
            return;
        }
        let memory = HostMemory(thread);
        let headers = mapped_headers(memory, mappings);
        let merging: HashSet<_> = self.merging_loads().collect();
        for key in candidates {
            let layout = ledger.load(key).expect("it was just found").layout.clone();
            let is_pooled = merging.contains(&key);
            if let Some((mapping, offsets)) = self.claim(&headers, &layout, key.bias) {
                self.share(key, mapping, offsets, is_pooled, memory, ledger);
            }
        }
    }

    /// The mapping that holds a load's counters, among those that no other load has claimed.
    pub(super) fn claim<'a>(
        &mut self,
        headers: &[(&'a Mapping, Vec<u8>)],
        layout: &Layout,
        bias: u64,
    ) -> Option<(&'a Mapping, Continuous)> {
        let found = headers
            .iter()
            .filter(|(mapping, _)| !self.claimed.contains(&mapping.start))
            .filter_map(|(mapping, header)| {
                Some((*mapping, profraw::continuous_offsets(layout, bias, header)?))
            })
            .min_by_key(|(_, offsets)| !offsets.same_load)?;
        self.claimed.insert(found.0.start);
        Some(found)
    }

    fn share(
        &self,
        key: LoadKey,
        mapping: &Mapping,
        offsets: Continuous,
        is_pooled: bool,
        memory: HostMemory,
        ledger: &mut Ledger,
    ) {
        let pool = ledger.context.shared.pool_of(mapping);
        let id = match (&pool, memory.image_seed()) {
            (Some(pool), _) => pool.id.clone(),
            // Forks have the same seed and the same address, and nobody else has.
            (None, Ok(seed)) if offsets.same_load && !is_pooled => {
                short_hash(&[&seed, &mapping.start.to_le_bytes()])
            }
            _ => {
                let cause = "its counters are a file (%c) that other runs have counted in too; put %p in LLVM_PROFILE_FILE, or start them all under one `profdrain run`";
                return ledger.spoil(key, cause);
            }
        };
        let module = self
            .host
            .iter()
            .find(|module| module.key == key)
            .expect("the key is a module's");
        let (_, old) = ledger.withdraw(key).expect("the load is open");
        let name = Name::profile(crate::store::HOST, module.file_name(), "shared", &id);
        ledger.open(name.clone(), module.entry(), key, old.layout.clone());
        ledger.accounts[&name].is_shared = true;
        let load = ledger.load_mut(key).expect("it was just opened");
        load.place.counters = Some(mapping.start.wrapping_add(offsets.counters_offset));
        load.place.bitmap = Some(mapping.start.wrapping_add(offsets.bitmap_offset));
        load.own_header = pool.is_none().then_some(mapping.start);
        if let Some(before) = pool
            .and_then(|pool| pool.before)
            .filter(|before| before.fits(&old.layout))
        {
            load.tally.start_from(before, &old.layout);
        }
    }
}
