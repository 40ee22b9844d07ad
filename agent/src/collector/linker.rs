//! The holds at which the dynamic linker changes what is loaded. As a rule each looks only at the
//! libraries that come or go, and at all mappings where there is any doubt of which those are.

use std::collections::HashSet;
use std::ops::Range;

use tracing::debug;

use super::follower::Follower;
use super::gaps::LATE;
use super::image::Image;
use super::ledger::Ledger;
use crate::hold::{Call, Hold};
use crate::process::{HostMemory, ListEntry, ListState, LoaderList, MappingQuery, Thread};
use crate::store::Reason;

/// For more libraries in one change, all mappings are listed.
const MOST_LIBRARIES: usize = 64;

#[derive(Default)]
pub(super) struct Linker {
    /// The end of the first namespace's list, if every library has been seen. New ones follow it.
    last: Option<ListEntry>,
    /// What stood before it when an addition began. A filter (`DT_AUXILIARY`) can have it moved.
    before_last: Option<ListEntry>,
    pub(super) is_removing: bool,
    /// What the removal under way has unmapped, or is about to.
    leaving: Vec<Range<u64>>,
    /// The address of the linker's own `munmap`, if that is armed.
    pub(super) armed_unmap: Option<u64>,
    /// It has removed a library without passing there.
    has_other_unmap: bool,
}

impl Follower {
    pub(super) fn on_host_change(&mut self, call: Call, hold: Hold, thread: Thread) {
        let state = self.image.as_ref().and_then(|image| {
            LoaderList::host_state(&HostMemory(thread), image.host_list(call.address)?).ok()
        });
        // The state may then be that of a later change, and an earlier one is unseen.
        if !hold.is_waiting() || self.traps.as_ref().is_some_and(|it| it.may_have_missed()) {
            self.forget_list();
        }
        match state {
            Some(ListState::Adding) => {
                if let Some(Image { linker, .. }) = &mut self.image {
                    let memory = HostMemory(thread);
                    linker.before_last = linker.last.and_then(|last| last.predecessor(&memory));
                }
            }
            Some(ListState::Deleting) => self.before_removal(call.address, hold, thread),
            _ => self.after_change(call.address, hold, thread),
        }
    }

    fn forget_list(&mut self) {
        if let Some(image) = &mut self.image {
            image.linker.last = None;
        }
    }

    /// The linker does not say which library is about to go. Unless its `munmap` will, each that
    /// could is read.
    fn before_removal(&mut self, notifier: u64, hold: Hold, thread: Thread) {
        if let Some(image) = &mut self.image {
            image.linker.is_removing = true;
            if image.sees_unmaps_by(notifier) {
                return;
            }
        }
        if !self.look(thread) || self.is_turned_down(thread) {
            return;
        }
        debug!("{}: reading each library that could go", self.ledger.who());
        let modules = self.image.iter().flat_map(|image| image.host.iter());
        let permanent: HashSet<_> = modules
            .filter(|module| module.is_permanent)
            .map(|module| module.key)
            .collect();
        let copies = self.copy_where(thread, |key| {
            !key.is_on_device() && !permanent.contains(&key)
        });
        self.enter_held(copies, hold, Reason::Unload, false);
    }

    /// The loads stay open until they are seen to be gone: a look before the call is carried out
    /// would take them for new ones.
    pub(super) fn on_unmap(&mut self, call: Call, hold: Hold, thread: Thread) {
        let [start, len] = call.arguments;
        let range = start..start.saturating_add(len);
        // The linker also unmaps its cache, and the slack around an aligned library.
        let Some(image) = self.image.as_mut().filter(|image| {
            image.linker.is_removing || image.host.within(range.clone()).next().is_some()
        }) else {
            return;
        };
        image.linker.leaving.push(range.clone());
        if let Some(last) = (image.linker.last).take_if(|last| range.contains(&last.dynamic)) {
            image.linker.last = last.predecessor(&HostMemory(thread));
        }
        let is_seen = image.update_host_in(thread, [range.clone()], &[], &mut self.ledger);
        if is_seen.is_none() && !self.look(thread) || self.is_turned_down(thread) {
            return;
        }
        let modules = (self.image.iter()).flat_map(|image| image.host.within(range.clone()));
        let copies = modules
            .filter(|module| self.ledger.load(module.key).is_some())
            .map(|module| (module.key, self.copy(module.key, thread)))
            .collect();
        self.enter_held(copies, hold, Reason::Unload, false);
    }

    fn after_change(&mut self, notifier: u64, hold: Hold, thread: Thread) {
        let is_seen = (self.image.as_mut())
            .and_then(|image| image.follow_linker(notifier, thread, &mut self.ledger))
            .is_some();
        if !is_seen && !self.look(thread) || self.is_turned_down(thread) {
            return;
        }
        let Some(image) = &mut self.image else {
            return;
        };
        if !is_seen && MappingQuery::is_offered() {
            let memory = HostMemory(thread);
            image.linker.last = image.host_list(notifier).and_then(|list| {
                let entries = LoaderList::read(&memory, list).ok()?.entries(&memory);
                entries.ok()?.pop()
            });
        }
        let is_starting = std::mem::take(&mut image.is_starting);
        if is_starting {
            image.host.make_permanent();
        }
        image.has_stale_sites |= is_starting || !is_seen;
        self.arm_if_stale(thread);
        if !self.release(hold, &"a library's load") {
            self.is_unguarded = true;
            self.note_gap(LATE);
            self.forget_list();
        }
        self.ledger.resume_counting(|key| !key.is_on_device());
        self.read_frames_ahead(thread, is_starting);
    }
}

impl Image {
    /// The address of `_r_debug` in the linker that has called `notifier`.
    fn host_list(&self, notifier: u64) -> Option<u64> {
        let linker = self.host.at(notifier)?;
        Some(linker.address_of(linker.file.host_list?))
    }

    /// A static executable may have loaded a dynamic linker, and still does its own unmapping.
    fn sees_unmaps_by(&self, notifier: u64) -> bool {
        let both = self.host.at(notifier).zip(self.linker.armed_unmap);
        both.is_some_and(|(linker, unmap)| linker.contains(unmap)) && !self.linker.has_other_unmap
    }

    /// Enters the change that the linker has finished. `None` if that needs a look at everything.
    fn follow_linker(&mut self, notifier: u64, thread: Thread, ledger: &mut Ledger) -> Option<()> {
        let leaving = std::mem::take(&mut self.linker.leaving);
        let has_removed = std::mem::take(&mut self.linker.is_removing);
        self.linker.has_other_unmap |=
            has_removed && leaving.is_empty() && self.sees_unmaps_by(notifier);
        let last = self.linker.last.take()?;
        self.host_list(notifier)?;
        let memory = HostMemory(thread);
        let mut added = last.followers(&memory)?;
        if added.len() + leaving.len() > MOST_LIBRARIES {
            return None;
        }
        if let Some(&newest) = added.last() {
            (last.predecessor(&memory) == self.linker.before_last).then_some(())?;
            // Its node may have been freed unseen, and given to the first of them.
            added.push(last);
            self.linker.last = Some(newest);
        } else {
            leaving.first()?;
            self.linker.last = Some(last);
        }
        self.update_host_in(thread, leaving, &added, ledger)
    }

    /// Brings the host loads in these ranges, and those of these entries, up to date. `None` if
    /// that needs a look at everything.
    fn update_host_in(
        &mut self,
        thread: Thread,
        ranges: impl IntoIterator<Item = Range<u64>>,
        entries: &[ListEntry],
        ledger: &mut Ledger,
    ) -> Option<()> {
        let query = MappingQuery::open(thread).ok()?;
        let mut parts = Vec::new();
        for range in ranges {
            let mappings = query.onwards(range.start, |mapping| mapping.start < range.end);
            parts.push((range, mappings.ok()?));
        }
        for entry in entries {
            let mut file = None;
            let mappings = query.onwards(entry.bias, |mapping| {
                if mapping.end > entry.dynamic {
                    *file.get_or_insert(mapping.file) == mapping.file
                } else {
                    true
                }
            });
            let mappings = mappings.ok()?;
            parts.push((entry.bias..mappings.last()?.end, mappings));
        }
        // A load must have one name, so a file system's number is first taken from the listing.
        let mut devices = parts
            .iter()
            .flat_map(|part| &part.1)
            .map(|it| it.file.device);
        if self.memory.is_gone() || !devices.all(|device| self.host.has_device(device)) {
            return None;
        }

        for (range, mappings) in parts {
            self.enter_mappings(thread, range, &mappings, ledger);
        }
        if self.may_be_continuous {
            self.find_continuous(thread, &query.shared_and_writable().ok()?, ledger);
        }
        let is_found = |entry: &ListEntry| {
            let module = self.host.at(entry.dynamic);
            module.is_some_and(|module| module.key.bias == entry.bias)
        };
        (!self.has_stale_sites && entries.iter().all(is_found)).then_some(())
    }
}
