//! Following the dynamic linker's list, so that a change costs a look at only the libraries that come
//! or go. Where there is any doubt of which those are, all mappings are listed.

use std::io;
use std::ops::Range;

use crate::process::{Address, HostMemory, ListEntry, LoaderList, Mapping, MappingQuery};

/// For more libraries in one change, all mappings are listed.
const MOST_LIBRARIES: usize = 64;

#[derive(Default)]
pub(crate) struct Linker {
    /// It is still loading what the executable needs.
    is_starting: bool,
    /// The end of the first namespace's list, if every library has been seen. New ones follow it.
    last: Option<ListEntry>,
    /// What stood before it when an addition began. A filter (`DT_AUXILIARY`) can have it moved.
    before_last: Option<ListEntry>,
    is_removing: bool,
    /// What the removal under way has unmapped, or is about to.
    leaving: Vec<Range<Address>>,
    /// It has removed a library without passing its own `munmap`.
    has_other_unmap: bool,
    /// A change of its list has been seen at a hold.
    is_followed: bool,
}

/// The parts of the address space that a change has touched.
pub(crate) struct Touched {
    pub(crate) ranges: Vec<Range<Address>>,
    pub(crate) entries: Vec<ListEntry>,
}

impl Linker {
    pub(crate) fn is_starting(&self) -> bool {
        self.is_starting
    }

    pub(crate) fn set_starting(&mut self, is_starting: bool) {
        self.is_starting = is_starting;
    }

    pub(crate) fn is_removing(&self) -> bool {
        self.is_removing
    }

    pub(super) fn is_followed(&self) -> bool {
        self.is_followed
    }

    pub(super) fn has_other_unmap(&self) -> bool {
        self.has_other_unmap
    }

    /// A change may have passed unseen.
    pub(crate) fn forget_list(&mut self) {
        self.last = None;
    }

    /// For when every library has just been seen.
    pub(crate) fn find_end_of_list(&mut self, list: Option<Address>, memory: HostMemory) {
        if MappingQuery::is_offered() {
            let entries = |list| LoaderList::read(&memory, list)?.entries(&memory);
            self.last = list.and_then(|list| entries(list).ok()?.pop());
        }
    }

    pub(crate) fn begin_addition(&mut self, memory: HostMemory) {
        self.before_last = self.last.and_then(|last| last.predecessor(&memory));
    }

    pub(crate) fn begin_removal(&mut self) {
        self.is_removing = true;
    }

    pub(crate) fn note_unmap(&mut self, range: Range<Address>, memory: HostMemory) {
        if let Some(last) = self.last.take_if(|last| range.contains(&last.dynamic)) {
            self.last = last.predecessor(&memory);
        }
        self.leaving.push(range);
    }

    /// The linker has finished a change. `None` if that needs a look at everything.
    pub(super) fn end_change(&mut self, sees_unmaps: bool, memory: HostMemory) -> Option<Touched> {
        self.is_followed = true;
        let ranges = std::mem::take(&mut self.leaving);
        let has_removed = std::mem::take(&mut self.is_removing);
        self.has_other_unmap |= has_removed && ranges.is_empty() && sees_unmaps;
        let last = self.last.take()?;
        let mut entries = last.followers(&memory)?;
        if entries.len() + ranges.len() > MOST_LIBRARIES {
            return None;
        }
        if let Some(&newest) = entries.last() {
            (last.predecessor(&memory) == self.before_last).then_some(())?;
            // Its node may have been freed unseen, and given to the first of them.
            entries.push(last);
            self.last = Some(newest);
        } else {
            ranges.first()?;
            self.last = Some(last);
        }
        Some(Touched { ranges, entries })
    }
}

impl Touched {
    /// Each part, with all the mappings that it has.
    pub(super) fn mappings(
        &self,
        query: &MappingQuery,
    ) -> io::Result<Vec<(Range<Address>, Vec<Mapping>)>> {
        let of_ranges = self.ranges.iter().map(|range| {
            let mappings = query.onwards(range.start, |mapping| mapping.start < range.end)?;
            Ok((range.clone(), mappings))
        });
        let of_entries = self.entries.iter().map(|entry| {
            let (start, mut file) = (Address::loaded(entry.bias, 0), None);
            let mappings = query.onwards(start, |mapping| {
                mapping.end <= entry.dynamic || *file.get_or_insert(mapping.file) == mapping.file
            })?;
            let end = mappings.last().ok_or(io::ErrorKind::NotFound)?.end;
            Ok((start..end, mappings))
        });
        of_ranges.chain(of_entries).collect()
    }
}
