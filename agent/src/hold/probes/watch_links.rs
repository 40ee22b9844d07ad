//! Where the watch runs: at execs and `mmap` alone if the kernel allows that, and otherwise at the end
//! of every system call.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::slice;

use anyhow::{Context, ensure};
use collector_common::watch::{PLACE_OF_EXECS, PLACE_OF_MAPPINGS};
use tracing::debug;

use super::keeper::{Keeper, LinkId};
use super::kernel_types::KernelTypes;
use super::object::{Object, check_hook};
use super::security_hooks::SecurityHooks;
use super::skips::Watchers;
use crate::sys::bpf::{self, Hook};

const EXECS: &CStr = c"sched_process_exec";

/// The names of the programs that make up a watch.
pub(super) struct Programs {
    at_execs: &'static str,
    /// The first that the kernel accepts is used.
    at_calls: &'static [&'static str],
    at_unlocks: &'static str,
    hook_at_all_calls: Hook,
    /// Whether each is attached twice. Only programs that know of each other's reports can stand in for
    /// each other.
    has_copies: bool,
}

pub(super) const REPORTING: Programs = Programs {
    at_execs: "exec",
    at_calls: &["watch", "watch_by_copy"],
    at_unlocks: "unlock",
    hook_at_all_calls: Hook::Tracepoint,
    has_copies: false,
};
pub(super) const DEFERRING: Programs = Programs {
    at_execs: "exec_and_defer",
    at_calls: &["watch_and_defer"],
    at_unlocks: "unlock_and_defer",
    hook_at_all_calls: Hook::Tracepoint,
    has_copies: false,
};
pub(super) const HOLDING: Programs = Programs {
    at_execs: "exec_and_hold",
    at_calls: &["watch_and_hold"],
    at_unlocks: "unlock_and_hold",
    // Some kernels let only a program that may sleep schedule a task work, and it may only there.
    hook_at_all_calls: Hook::SleepableTracepoint,
    has_copies: true,
};

/// A watch that is attached.
pub(super) struct WatchLinks {
    links: LinkId,
    places: Vec<Place>,
    /// For the end of every system call, if the watch would be skipped less with these.
    fallback: Option<Place>,
}

struct Place {
    /// `None` for the function that the programs were loaded for.
    tracepoint: Option<&'static CStr>,
    watchers: Watchers,
}

/// Linux 7.2 or later, which is told by its tracepoints that may sleep. Its task works can be relied on,
/// and its tracepoint in the lock of a process's mappings is cheap, since it spells out no control group.
/// But a program can be preempted at any tracepoint.
pub(super) fn is_recent_kernel() -> bool {
    check_hook(Hook::SleepableTracepoint).is_ok()
}

impl Programs {
    pub(super) fn attach(
        &self,
        object: &Object,
        types: &KernelTypes,
        keeper: &Keeper,
    ) -> anyhow::Result<WatchLinks> {
        let place = |names: &[&str], hook, tracepoint, has_copies| {
            let watchers = match (has_copies, tracepoint == Some(EXECS)) {
                (false, _) => Watchers::one(load(object, names, hook)?),
                (true, true) => Watchers::two(object, names[0], hook, PLACE_OF_EXECS)?,
                (true, false) => Watchers::two(object, names[0], hook, PLACE_OF_MAPPINGS)?,
            };
            anyhow::Ok(Place {
                tracepoint,
                watchers,
            })
        };
        let at_tracepoint =
            |names, tracepoint| place(names, Hook::Tracepoint, Some(tracepoint), self.has_copies);
        let at_all_calls = |has_copies| {
            place(
                self.at_calls,
                self.hook_at_all_calls,
                Some(c"sys_exit"),
                has_copies,
            )
        };
        let beside_execs = |at_mappings| {
            let at_execs = at_tracepoint(slice::from_ref(&self.at_execs), EXECS)?;
            WatchLinks::new(vec![at_execs, at_mappings], keeper)
        };
        let at_end_of_mmap = || {
            beside_execs(place(
                self.at_calls,
                types.end_of_mmap()?,
                None,
                self.has_copies,
            )?)
        };
        let is_recent = is_recent_kernel();
        let at_unlocks = |cause| {
            debug!("the watch cannot run at the end of `mmap`: {cause:#}");
            ensure!(is_recent, "the kernel is too old for the other place");
            beside_execs(at_tracepoint(
                slice::from_ref(&self.at_unlocks),
                c"mmap_lock_released",
            )?)
        };
        match at_end_of_mmap().or_else(at_unlocks) {
            Ok(mut links) => {
                debug!("the watch runs at execs and mappings");
                links.fallback = (!is_recent).then(|| at_all_calls(false)).transpose()?;
                Ok(links)
            }
            Err(cause) => {
                debug!("the watch cannot run at `mmap` alone: {cause:#}");
                // The whole machine pays for each copy here, and many kernels never skip one.
                let mut links = WatchLinks::at_all_calls(at_all_calls(false)?, keeper)?;
                links.fallback = self.has_copies.then(|| at_all_calls(true)).transpose()?;
                Ok(links)
            }
        }
    }
}

fn load(object: &Object, names: &[&str], hook: Hook) -> anyhow::Result<OwnedFd> {
    let (last, preferred) = names.split_last().expect("there is one");
    let accepted = (preferred.iter()).find_map(|name| object.try_program(name, hook).ok());
    accepted.map_or_else(|| object.program(last, hook), Ok)
}

impl WatchLinks {
    /// The one watch that a recent kernel never skips. It needs task works, and holds starting
    /// processes unless the patience is zero.
    pub(super) fn at_security_hooks(
        hooks: &SecurityHooks,
        keeper: &Keeper,
    ) -> anyhow::Result<Self> {
        let programs = [
            ("exec_at_hook", "bprm_committed_creds"),
            ("mmap_at_hook", "mmap_file"),
        ];
        let (programs, links) = hooks.attach(programs)?;
        let places = programs.into_iter().map(|program| Place {
            tracepoint: None,
            watchers: Watchers::one(program),
        });
        let links = keeper.keep(links)?;
        debug!("the watch runs at execs and mappings, in the security module");
        Ok(Self {
            links,
            places: places.collect(),
            fallback: None,
        })
    }

    fn new(mut places: Vec<Place>, keeper: &Keeper) -> anyhow::Result<Self> {
        let links = places.iter().flat_map(|place| {
            let mut programs = place.watchers.programs();
            // At a function's return, the last to be attached runs first.
            if place.tracepoint.is_none() {
                programs.reverse();
            }
            (programs.into_iter()).map(|program| bpf::attach(program, place.tracepoint))
        });
        let links = links.collect::<Result<_, _>>();
        (places.iter_mut()).for_each(|place| place.watchers.count_from_now());
        Ok(Self {
            links: keeper.keep(links.context("the watch over new processes")?)?,
            places,
            fallback: None,
        })
    }

    fn at_all_calls(place: Place, keeper: &Keeper) -> anyhow::Result<Self> {
        let links = Self::new(vec![place], keeper)?;
        debug!("the watch runs at every system call");
        Ok(links)
    }

    /// Since the last call. The watch then moves to where it is skipped less, if there is such a place.
    pub(super) fn were_skipped(&mut self, keeper: &Keeper) -> bool {
        let skipped: Vec<_> = (self.places.iter_mut())
            .map(|it| it.watchers.were_skipped())
            .collect();
        if !skipped.contains(&true) {
            return false;
        }
        match (self.fallback.take()).map(|place| Self::at_all_calls(place, keeper)) {
            Some(Ok(moved)) => keeper.close(std::mem::replace(self, moved).links),
            Some(Err(cause)) => debug!("{cause:#}"),
            None => {}
        }
        true
    }
}
