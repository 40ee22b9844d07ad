//! Following the HSA runtime's list of code objects, which it keeps for debuggers.

use std::collections::{HashMap, HashSet};
use std::io;

use super::host::HostModules;
use crate::process::{Address, HostMemory, ListEntry, ListState, LoaderList, Mapping};

/// The most that a process has been seen to do with a GPU.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum GpuUse {
    #[default]
    None,
    Opened,
    Loaded,
    LoadedInstrumented,
}

/// What a listed object turns out to be.
pub(super) enum Opened {
    /// A read of its memory failed, so it is opened again at the next look.
    Unread(io::Error),
    Plain,
    /// It is instrumented, and cannot be read.
    Refused,
    Load,
}

#[derive(Default)]
pub(crate) struct CodeObjects {
    /// Every listed object, with whether it is a load.
    known: HashMap<ListEntry, bool>,
    /// The listed objects that have yet to be known because a read failed.
    unread: HashMap<ListEntry, io::Error>,
    /// Why the first of those that have left the list was not read.
    left_unread: Option<io::Error>,
    /// Those of the loads.
    biases: HashSet<u64>,
    /// The list as it was last seen, without those that have yet to be known.
    order: Vec<ListEntry>,
    /// The `r_brk` of each runtime that has started.
    notifiers: Vec<Address>,
    /// The end of the list, where the runtime adds.
    last: Option<ListEntry>,
    /// Whether the change that the runtime last announced is an addition.
    is_adding: bool,
    gpu_use: GpuUse,
}

impl CodeObjects {
    pub(crate) fn notifiers(&self) -> &[Address] {
        &self.notifiers
    }

    pub(crate) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub(super) fn take_unread(&mut self) -> Option<io::Error> {
        let listed = self.unread.drain().next().map(|(_, cause)| cause);
        self.left_unread.take().or(listed)
    }

    pub(super) fn listed_biases(&self) -> HashSet<u64> {
        self.order.iter().map(|entry| entry.bias).collect()
    }

    /// The HSA runtime maps the GPU's doorbells and events as it starts.
    pub(super) fn note_mappings(&mut self, mappings: &[Mapping]) {
        let is_kfd = |it: &Mapping| it.shared && it.path.file_name().is_some_and(|it| it == "kfd");
        if self.gpu_use == GpuUse::None && mappings.iter().any(is_kfd) {
            self.gpu_use = GpuUse::Opened;
        }
    }

    /// Why a process that has the HSA runtime gave no device profile, if it had no module to give.
    pub(crate) fn why_none(&self) -> Option<&'static str> {
        match self.gpu_use {
            GpuUse::None => Some("no GPU agents present in it, and no loaded segments"),
            GpuUse::Opened => Some("no loaded segments"),
            GpuUse::Loaded => Some("no loaded segments have counters"),
            GpuUse::LoadedInstrumented => None,
        }
    }

    pub(super) fn begin_change(&mut self, change: ListState) {
        self.is_adding = change == ListState::Adding;
    }

    fn list(&mut self, host: &HostModules, memory: HostMemory) -> io::Result<Vec<ListEntry>> {
        let (mut entries, mut notifiers) = (Vec::new(), Vec::new());
        let mut earlier = self.order.as_slice();
        for address in host.device_lists() {
            let list = LoaderList::read(&memory, address)?;
            // `dlopen` tells of a library before relocating it, when ROCm 5's is still an offset.
            let is_in_runtime = |&it: &Address| host.at(it).is_some_and(|it| it.contains(address));
            notifiers.extend(Some(list.notifier).filter(is_in_runtime));
            let earlier = std::mem::take(&mut earlier).iter().copied();
            entries.extend(list.entries_since(earlier, &memory)?);
        }
        self.notifiers = notifiers;
        Ok(entries)
    }

    /// A forked child has a copy of its parent's list, and no use of the GPU memory behind it.
    pub(super) fn disown(&mut self, host: &HostModules, memory: HostMemory) {
        let inherited = self.list(host, memory).unwrap_or_default();
        (self.known).extend(inherited.iter().map(|&entry| (entry, false)));
        self.order = inherited;
    }

    /// Gives each new entry to `open`. Returns the biases of the loads that have left the list.
    pub(super) fn update(
        &mut self,
        host: &HostModules,
        memory: HostMemory,
        open: impl FnMut(ListEntry) -> Opened,
    ) -> io::Result<Vec<u64>> {
        let entries = self.list(host, memory)?;
        // A change is one stretch of the list as a rule, so only that is looked into.
        let order = &mut self.order;
        let is_same = |(old, new): &(&ListEntry, &ListEntry)| old == new;
        let start = order.iter().zip(&entries).take_while(is_same).count();
        let backwards = (order[start..].iter().rev()).zip(entries[start..].iter().rev());
        let end = backwards.take_while(is_same).count();
        let after = order.split_off(order.len() - end);
        let (old, new) = (order.split_off(start), &entries[start..entries.len() - end]);

        let present: HashSet<_> = new.iter().collect();
        for (_, cause) in self.unread.extract_if(|entry, _| !present.contains(entry)) {
            self.left_unread.get_or_insert(cause);
        }
        let gone = old.iter().filter(|entry| !present.contains(entry));
        let gone = gone.filter(|entry| self.known.remove(entry) == Some(true));
        let gone: Vec<_> = gone.map(|entry| entry.bias).collect();
        self.add(new, open);
        for bias in &gone {
            self.biases.remove(bias);
        }
        self.order.extend(after);
        self.last = entries.last().copied();
        Ok(gone)
    }

    /// Takes in an announced addition without walking the whole list, which would make loading
    /// quadratic. Returns false if the list must be walked.
    pub(super) fn end_addition(
        &mut self,
        host: &HostModules,
        memory: HostMemory,
        open: impl FnMut(ListEntry) -> Opened,
    ) -> bool {
        let is_adding = std::mem::take(&mut self.is_adding);
        let last = (self.last).filter(|_| is_adding && host.device_lists().count() == 1);
        let added = last.and_then(|last| last.followers(&memory));
        let Some(mut added) = added.filter(|added| !added.is_empty()) else {
            return false;
        };
        self.last = added.last().copied();
        // A list that runs in a circle leads to some that are known.
        added.retain(|entry| !self.known.contains_key(entry));
        self.add(&added, open);
        true
    }

    /// Puts them at the end of the order.
    fn add(&mut self, entries: &[ListEntry], mut open: impl FnMut(ListEntry) -> Opened) {
        for &entry in entries {
            if !self.known.contains_key(&entry) {
                // A list that names one object twice must not double its counts. The successor of
                // one that has just left is opened at the next look.
                if self.biases.contains(&entry.bias) {
                    continue;
                }
                let (is_load, gpu_use) = match open(entry) {
                    Opened::Unread(cause) => {
                        self.unread.insert(entry, cause);
                        continue;
                    }
                    Opened::Plain => (false, GpuUse::Loaded),
                    Opened::Refused => (false, GpuUse::LoadedInstrumented),
                    Opened::Load => (true, GpuUse::LoadedInstrumented),
                };
                self.unread.remove(&entry);
                self.known.insert(entry, is_load);
                self.biases.extend(is_load.then_some(entry.bias));
                self.gpu_use = self.gpu_use.max(gpu_use);
            }
            self.order.push(entry);
        }
    }
}
