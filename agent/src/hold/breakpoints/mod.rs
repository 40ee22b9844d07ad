//! Holds at a target's own calls without privileges, through the processor's breakpoints. A worker
//! chooses the sites. The tracer says which threads there are, and sees them stop.

mod event;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::errno::Errno;
use nix::unistd::gettid;

use self::event::Breakpoint;
pub(crate) use self::event::BreakpointError;
use super::{Hold, Site, SiteFiles, SiteKind, Traps};
use crate::process::{Address, Thread};

/// The debug registers of x86.
const SLOTS: usize = 4;

/// Tries one on the calling thread, at an address that is never run.
pub(crate) fn check_breakpoints() -> Result<(), BreakpointError> {
    Breakpoint::set(Thread(gettid()), Address::NULL).map(drop)
}

/// The breakpoints of one process.
#[derive(Default)]
pub(super) struct Breakpoints(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    sites: Vec<Site>,
    threads: HashMap<Thread, Vec<Breakpoint>>,
    has_missed: bool,
}

impl Breakpoints {
    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.0.lock().expect("no holder panics")
    }

    pub(super) fn add_thread(&self, thread: Thread) {
        let slots = &mut *self.slots();
        let set = slots.threads.entry(thread).or_default();
        for site in &slots.sites {
            slots.has_missed |= set_once(set, thread, site.address).is_err() && site.needed;
        }
    }

    pub(super) fn remove_thread(&self, thread: Thread) {
        self.slots().threads.remove(&thread);
    }

    /// The addresses mean nothing in the new image, of which `thread` is the only one.
    pub(super) fn start_over(&self, thread: Thread) {
        *self.slots() = Slots {
            threads: HashMap::from([(thread, Vec::new())]),
            ..Slots::default()
        };
    }

    /// The site that a stopped thread has just hit. Its address alone does not tell: the thread
    /// may have been stopped just before the hit, or a second time after it.
    pub(super) fn take_hit(&self, thread: Thread, address: Address) -> Option<SiteKind> {
        let slots = &mut *self.slots();
        let mut is_hit = false;
        for breakpoint in slots.threads.get_mut(&thread)? {
            let hits = breakpoint.take_hits();
            let is_here = hits > 0 && breakpoint.address == address;
            is_hit |= is_here;
            slots.has_missed |= hits > is_here.into();
        }
        let site = slots.sites.iter().find(|site| site.address == address)?;
        is_hit.then_some(site.kind)
    }

    pub(super) fn note_miss(&self) {
        self.slots().has_missed = true;
    }
}

fn set_once(
    set: &mut Vec<Breakpoint>,
    thread: Thread,
    address: Address,
) -> Result<(), BreakpointError> {
    if set.iter().all(|breakpoint| breakpoint.address != address) {
        match Breakpoint::set(thread, address) {
            Err(BreakpointError::Other(Errno::ESRCH)) => {}
            breakpoint => set.push(breakpoint?),
        }
    }
    Ok(())
}

/// A worker's side of [`Breakpoints`].
pub(super) struct Armed(pub(super) Arc<Breakpoints>);

impl Traps for Armed {
    fn arm(&mut self, wanted: &[Site], _: &dyn SiteFiles, _: Option<&Hold>) -> Vec<(Site, String)> {
        let mut chosen: Vec<Site> = Vec::new();
        let mut lacking = Vec::new();
        for site in wanted {
            if chosen.iter().any(|other| other.address == site.address) {
                continue;
            }
            match chosen.len() < SLOTS {
                true => chosen.push(*site),
                false => lacking.push((*site, BreakpointError::NoSlot.to_string())),
            }
        }
        let slots = &mut *self.0.slots();
        for set in slots.threads.values_mut() {
            set.retain(|breakpoint| chosen.iter().any(|site| site.address == breakpoint.address));
        }
        for site in &chosen {
            let mut threads = slots.threads.iter_mut();
            let set = threads.try_for_each(|(&thread, set)| set_once(set, thread, site.address));
            lacking.extend(set.err().map(|cause| (*site, cause.to_string())));
        }
        slots.sites = chosen;
        lacking
    }

    fn note_exec(&mut self) {}

    fn note_leader_gone(&mut self) {}

    fn may_have_missed(&self) -> bool {
        self.0.slots().has_missed
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        *self.0.slots() = Slots::default();
    }
}
