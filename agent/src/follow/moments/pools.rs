//! Merge pools (`%m`). Before it writes, a runtime adds the pool's file into the live counters.
//! Those counts are other runs', so they are noted as the runtime opens the file. A program can also
//! hand it a file or a buffer, and is then held at the merge itself.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use collector_common::POOL_MODE;

use crate::counts::{Event, LoadKey, Refusal};
use crate::follow::collector::Collector;
use crate::follow::follower::Follower;
use crate::follow::life::Life;
use crate::format::{Counts, profraw};
use crate::hold::{Call, Hold, SiteKind};
use crate::image::Image;
use crate::process::{Address, HostMemory, Memory, Thread};

/// Far above the profile of a browser.
const MAX_POOL_BYTES: u64 = 4 << 30;

pub(super) fn on_merge(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    if call.kind == SiteKind::PoolOpen && !has_pool_mode(call, thread) && hold.thread().is_some() {
        return;
    }
    let collector = follower.collector();
    let caller = caller_of(call, thread);
    let calling_load = |it: &Collector| Some(it.image()?.host().at(caller?)?.key);
    // The linker's holds can miss a load.
    if calling_load(collector).is_none() {
        collector.look(thread);
    }
    if let Some(key) = calling_load(collector) {
        collector.apply(key, Event::HadNotMerged);
    }
    let file = read_pool(call, thread);
    let merge =
        (file.as_ref().ok()).and_then(|file| whose(collector.image()?, call, file, caller?));
    let merge = merge.map(|(key, pool)| (key, pool, collector.copy(key, thread)));
    if let (SiteKind::PoolOpen, Ok(file)) = (call.kind, &file)
        && (file.is_empty() || merge.is_some())
    {
        note_if_continuous(collector, call, thread, merge.as_ref().map(|it| &it.1));
    }
    let missed = || Event::Refused(Refusal::MergeMissed);
    let Some((key, pool, before)) = merge else {
        if !hold.release() || file.is_err() {
            collector.apply_to_merging_loads(missed);
        }
        // The merge function adds whatever it is given.
        let merger = (collector.image()).and_then(|it| it.host().at(call.address));
        if let Some(module) =
            merger.filter(|it| call.kind == SiteKind::Merge && it.file.merges_by_itself())
        {
            collector.apply(module.key, Event::Refused(Refusal::MergesUnwatched));
        }
        return;
    };
    // The program's own `fdopen` may come long before the merge, or without one.
    if call.kind == SiteKind::PoolOpen && is_held_at_merge(collector, key) {
        return;
    }
    before.iter().for_each(|it| collector.keep_frame(key, it));
    collector.apply(
        key,
        before.map_or_else(|_| missed(), |before| Event::Merging { before, pool }),
    );
    // A reset must now be seen, since it would clear the pool's counts too.
    if follower.life() != Life::Exiting {
        follower.arm(thread);
    }
    // The runtime has the file locked, so nothing has changed if the thread is still held.
    if !hold.release() {
        follower.collector().apply(key, missed());
    }
}

/// A probe tells the modes of `fdopen` apart by itself, and a patch or a breakpoint cannot.
fn has_pool_mode(call: Call, thread: Thread) -> bool {
    let (address, mut mode) = (Address::new(call.arguments[1]), POOL_MODE);
    HostMemory(thread).read(address, &mut mode).is_ok() && mode == POOL_MODE
}

/// An address in the runtime that merges.
fn caller_of(call: Call, thread: Thread) -> Option<Address> {
    if call.kind != SiteKind::PoolOpen {
        return Some(call.address);
    }
    let mut caller = [0; 8];
    HostMemory(thread).read(call.stack, &mut caller).ok()?;
    Some(Address::new(u64::from_le_bytes(caller)))
}

fn read_pool(call: Call, thread: Thread) -> io::Result<Vec<u8>> {
    let [first, second] = call.arguments;
    let mut pool = Vec::new();
    if call.kind == SiteKind::Merge {
        pool.resize(second.min(MAX_POOL_BYTES) as usize, 0);
        HostMemory(thread).read(Address::new(first), &mut pool)?;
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
fn whose(image: &Image, call: Call, pool: &[u8], caller: Address) -> Option<(LoadKey, Counts)> {
    let others = (image.host().iter()).filter(|_| call.kind == SiteKind::PoolOpen);
    let mut modules = image.host().at(caller).into_iter().chain(others);
    modules.find_map(|module| {
        let layout = image
            .loads()
            .layout(module.key)
            .filter(|it| it.merges_pools())?;
        Some((module.key, profraw::decode(layout, pool)?))
    })
}

fn is_held_at_merge(collector: &Collector, key: LoadKey) -> bool {
    collector.program().is_some_and(|program| {
        let mut modules = program.image.host().iter();
        modules.any(|module| module.key == key && program.armed.has_merge_in(module))
    })
}

fn note_if_continuous(collector: &Collector, call: Call, thread: Thread, counts: Option<&Counts>) {
    let link = thread.path(&format!("fd/{}", call.arguments[0] as i32));
    let mut layouts = (collector.image().into_iter()).flat_map(|it| it.loads().layouts());
    if layouts.any(|layout| layout.has_counter_bias())
        && let (Ok(found), Ok(path)) = (link.metadata(), link.read_link())
    {
        let environment = thread.environment();
        let pattern = environment.get("LLVM_PROFILE_FILE").unwrap_or_default();
        let is_continuous = memchr::memmem::find(pattern, b"%c").is_some();
        let opener = &collector.profiles().manifest().process().id;
        (collector.context().pools()).note(
            (found.ino(), path),
            opener,
            counts.cloned(),
            is_continuous,
        );
    }
}
