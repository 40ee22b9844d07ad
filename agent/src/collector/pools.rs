//! Merge pools (`%m`). Before it writes, a runtime adds the pool's file into the live counters.
//! Those counts are other runs', so they are noted as the runtime opens the file.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use collector_common::POOL_MODE;

use super::follower::Follower;
use super::image::Image;
use super::load::{Copied, LoadKey};
use crate::hold::{Call, Hold, SiteKind};
use crate::process::{HostMemory, Thread};
use crate::profraw;
use crate::reading::{Counts, Memory};
use crate::store::Reason;

/// Far above the profile of a browser.
const MAX_POOL_BYTES: u64 = 4 << 30;

const MISSED: &str = "its runtime merged a pool (%m) into the counters while it was not held";

/// An address in the runtime that merges.
fn caller_of(call: Call, thread: Thread) -> Option<u64> {
    let mut caller = call.address.to_le_bytes();
    if call.kind == SiteKind::PoolOpen {
        HostMemory(thread).read(call.stack, &mut caller).ok()?;
    }
    Some(u64::from_le_bytes(caller))
}

impl Follower {
    pub(super) fn on_merge(&mut self, call: Call, hold: Hold, thread: Thread) {
        // A probe tells the modes apart by itself, and a patch or a breakpoint cannot.
        let mut mode = POOL_MODE;
        if call.kind == SiteKind::PoolOpen
            && HostMemory(thread)
                .read(call.arguments[1], &mut mode)
                .map_or(true, |()| mode != POOL_MODE)
            && hold.thread().is_some()
        {
            return;
        }
        let caller = caller_of(call, thread);
        let is_known = |image: &Image| caller.is_some_and(|it| image.host.at(it).is_some());
        // The linker's holds can miss a load.
        if !self.image.as_ref().is_some_and(is_known) {
            self.look(thread);
        }
        if let Some(module) = (self.image.as_ref()).and_then(|image| image.host.at(caller?)) {
            self.ledger.met_late.remove(&module.key);
        }
        let pool = self.read_pool(call, thread);
        let merge = pool
            .as_ref()
            .ok()
            .and_then(|pool| self.whose(pool, caller?));
        let copied = merge.as_ref().map(|(key, _)| self.copy(*key, thread));
        if let (SiteKind::PoolOpen, Ok(pool)) = (call.kind, &pool)
            && (pool.is_empty() || merge.is_some())
        {
            self.note_continuous_pool(call, thread, merge.as_ref().map(|(_, counts)| counts));
        }
        let Some((key, counts)) = merge else {
            if !hold.release() || pool.is_err() {
                self.spoil_merging_loads();
            }
            return;
        };
        let noted = copied
            .and_then(Result::ok)
            .ok_or(MISSED)
            .and_then(|before| self.expect_merge(key, before, counts));
        // A reset must now be seen, since it would clear the pool's counts too.
        if !self.is_exiting {
            self.arm(thread);
        }
        // The runtime has the file locked, so nothing has changed if the thread is still held.
        if let Err(cause) = noted.and(hold.release().then_some(()).ok_or(MISSED)) {
            self.ledger.spoil(key, cause);
        }
    }

    fn expect_merge(
        &mut self,
        key: LoadKey,
        before: Copied,
        pool: Counts,
    ) -> Result<(), &'static str> {
        let load = self.ledger.load(key).expect("the pool is a load's");
        // A patch and a probe may both show one call.
        if load.tally.is_merging(&before.counters, &load.layout) {
            return Ok(());
        }
        let counters = before.counters.clone();
        self.ledger.enter(key, before, Some(Reason::Merge))?;
        let load = self.ledger.load_mut(key).expect("the pool is a load's");
        load.tally.expect_merge(&counters, pool, &load.layout);
        self.ledger.state_is_stale = true;
        Ok(())
    }

    /// For when a merge may have happened unseen.
    pub(super) fn spoil_merging_loads(&mut self) {
        for key in self.loads_that_merge_in_memory() {
            self.ledger.spoil(key, MISSED);
        }
    }

    /// A short process that did not wait for the daemon may be met just after a merge.
    pub(super) fn suspect_earlier_merges(&mut self) {
        for key in self.loads_that_merge_in_memory() {
            self.ledger.met_late.insert(key, Instant::now());
        }
    }

    fn loads_that_merge_in_memory(&self) -> Vec<LoadKey> {
        let is_in_memory =
            |&key: &LoadKey| (self.ledger.load(key)).is_some_and(|it| it.place.counters.is_none());
        let merging = self.image.iter().flat_map(Image::merging_loads);
        merging.filter(is_in_memory).collect()
    }

    fn read_pool(&self, call: Call, thread: Thread) -> io::Result<Vec<u8>> {
        let [first, second] = call.arguments;
        let mut pool = Vec::new();
        if call.kind == SiteKind::Merge {
            pool.resize(second.min(MAX_POOL_BYTES) as usize, 0);
            HostMemory(thread).read(first, &mut pool)?;
            return Ok(pool);
        }
        // Programs open other things in this mode too, which are not the agent's to read.
        let file = match thread.open_descriptor(first as i32) {
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return Ok(vec![0]),
            opened => opened?,
        };
        (&file).take(8).read_to_end(&mut pool)?;
        if pool == profraw::MAGIC.to_le_bytes() {
            file.take(MAX_POOL_BYTES).read_to_end(&mut pool)?;
        }
        Ok(pool)
    }

    /// The load that will merge `pool`. Look-alike modules share a pool, and then the caller tells.
    fn whose(&self, pool: &[u8], caller: u64) -> Option<(LoadKey, Counts)> {
        let host = &self.image.as_ref()?.host;
        host.at(caller)
            .into_iter()
            .chain(host.iter())
            .find_map(|module| {
                let load = self
                    .ledger
                    .load(module.key)
                    .filter(|load| load.layout.merges_pools())?;
                Some((module.key, profraw::decode(&load.layout, pool)?))
            })
    }

    fn note_continuous_pool(&self, call: Call, thread: Thread, counts: Option<&Counts>) {
        let link = thread.path(&format!("fd/{}", call.arguments[0] as i32));
        if self
            .ledger
            .loads()
            .any(|(_, load)| load.layout.has_counter_bias())
            && let (Ok(found), Ok(path)) = (link.metadata(), link.read_link())
        {
            let environment = thread.environment();
            let pattern = environment.get("LLVM_PROFILE_FILE").unwrap_or_default();
            let is_continuous = memchr::memmem::find(pattern, b"%c").is_some();
            let opener = &self.ledger.process.id;
            self.ledger.context.shared.note_pool(
                (found.ino(), path),
                opener,
                counts.cloned(),
                is_continuous,
            );
        }
    }
}
