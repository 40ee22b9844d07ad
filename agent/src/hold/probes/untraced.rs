//! The kernel's word on threads that the tracer has let go (`probes/src/untraced.rs`).

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use aya::maps::{self, Array, MapData, RingBuf};
use collector_common::untraced::{CutShort, Listed};
use nix::unistd::Pid;

use super::keeper::Keeper;
use super::kernel_types::KernelTypes;
use super::lock;
use super::object::Object;
use crate::hold::traps::UntracedThreads;
use crate::process::{Address, Registers, Standstill};
use crate::sys::bpf::{self, Hook};
use crate::sys::{Plain, read_record};

/// Starts the name of each map that only these programs use.
pub(super) const MAP_PREFIX: &str = "UNTRACED";

pub(super) struct ThreadWatch {
    listed: maps::HashMap<MapData, u32, Plain<Listed>>,
    ring: RingBuf<MapData>,
    /// What the ring has told so far, for each listing.
    cut_short: HashMap<u64, Vec<Registers>>,
    next_serial: u64,
}

impl ThreadWatch {
    /// This takes tens of milliseconds.
    pub(super) fn start(keeper: &Keeper) -> anyhow::Result<Self> {
        let types = KernelTypes::load()?;
        let is_needed = |map: &str| map.starts_with(MAP_PREFIX) || map == "WATCHING";
        let mut object = Object::load(is_needed, types.allocation())?;
        let mut settings: Array<_, _> = object.take_map("WATCHING")?;
        settings.set(0, Plain(types.watching()?), 0)?;
        let attach = |name, tracepoint| {
            bpf::attach(&object.program(name, Hook::Tracepoint)?, Some(tracepoint)).context(name)
        };
        keeper.keep(vec![
            attach("untraced_fork", c"sched_process_fork")?,
            attach("untraced_exit", c"sched_process_exit")?,
        ])?;
        Ok(Self {
            listed: object.take_map("UNTRACED_LISTED")?,
            ring: object.take_map("UNTRACED_CUT_SHORT")?,
            cut_short: HashMap::new(),
            next_serial: 0,
        })
    }

    fn empty_ring(&mut self) {
        while let Some(record) = self.ring.next() {
            let thread: CutShort = read_record(&record);
            if let Some(threads) = self.cut_short.get_mut(&thread.serial) {
                threads.push(Registers::of_stopped(
                    [thread.instruction, thread.stack, thread.frame_pointer].map(Address::new),
                    thread.call >= 0,
                    thread.has_faulted != 0,
                ));
            }
        }
    }
}

/// A process's place in the kernel's map.
pub(super) struct Listing {
    watch: Arc<Mutex<ThreadWatch>>,
    pid: u32,
    serial: u64,
}

impl Listing {
    pub(super) fn new(shared: &Arc<Mutex<ThreadWatch>>, pid: Pid) -> Option<Self> {
        let mut watch = lock(shared);
        watch.next_serial += 1;
        let (pid, serial) = (pid.as_raw().cast_unsigned(), watch.next_serial);
        let listed = Listed {
            serial,
            ..Listed::default()
        };
        watch.listed.insert(pid, Plain(listed), 0).ok()?;
        watch.cut_short.insert(serial, Vec::new());
        Some(Self {
            watch: shared.clone(),
            pid,
            serial,
        })
    }

    /// None once the pid is another's.
    fn entry(&self, watch: &ThreadWatch) -> Option<Listed> {
        let Plain(listed) = watch.listed.get(&self.pid, 0).ok()?;
        (listed.serial == self.serial).then_some(listed)
    }
}

impl UntracedThreads for Listing {
    fn has_unseen_child(&self) -> bool {
        (self.entry(&lock(&self.watch))).is_some_and(|it| it.has_unseen_child != 0)
    }

    fn take_cut_short(&self) -> Standstill {
        let mut watch = lock(&self.watch);
        watch.empty_ring();
        Standstill {
            is_partial: self.entry(&watch).is_none_or(|it| it.overflowed != 0),
            threads: std::mem::take(watch.cut_short.entry(self.serial).or_default()),
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut watch = lock(&self.watch);
        if self.entry(&watch).is_some() {
            let _ = watch.listed.remove(&self.pid);
        }
        watch.cut_short.remove(&self.serial);
        watch.empty_ring();
    }
}
