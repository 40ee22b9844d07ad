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
    /// What stands before it. In an addition, a filter (`DT_AUXILIARY`) can have it moved.
    before_last: Option<ListEntry>,
    is_removing: bool,
    /// The removal under way has come to `munmap`.
    has_unmapped: bool,
    /// What that was for, where only a look can tell whether it has happened.
    leaving: Vec<Range<Address>>,
    unmapping: Unmapping,
    /// A change of its list has been seen at a hold.
    is_followed: bool,
}

/// How a linker has been seen to unmap the libraries that it removes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Unmapping {
    #[default]
    Unknown,
    ByOwnFunction,
    /// Once at least, it has not passed its own `munmap`.
    Otherwise,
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

    pub(crate) fn unmapping(&self) -> Unmapping {
        self.unmapping
    }

    /// Whether each change has been seen since a look at everything.
    pub(super) fn knows_list(&self) -> bool {
        self.last.is_some()
    }

    /// A change may have passed unseen.
    pub(crate) fn forget_list(&mut self) {
        self.last = None;
    }

    /// For when every library has just been seen.
    pub(crate) fn find_end_of_list(&mut self, list: Option<Address>, memory: HostMemory) {
        if MappingQuery::is_offered() {
            let entries = |list| LoaderList::read(&memory, list)?.entries(&memory);
            let mut entries = list.and_then(|it| entries(it).ok()).unwrap_or_default();
            (self.last, self.before_last) = (entries.pop(), entries.pop());
        }
    }

    pub(crate) fn begin_removal(&mut self) {
        self.is_removing = true;
    }

    pub(crate) fn note_unmap(&mut self, range: Range<Address>, memory: HostMemory) {
        let goes = |entry: Option<ListEntry>| entry.is_some_and(|it| range.contains(&it.dynamic));
        if goes(self.last) || goes(self.before_last) {
            self.last = if goes(self.last) {
                self.before_last
            } else {
                self.last
            };
            self.before_last = self.before_last.and_then(|it| it.predecessor(&memory));
        }
        self.has_unmapped = true;
        self.leaving.push(range);
    }

    /// The thread was held at the `munmap` of this range until all in it had been read.
    pub(super) fn note_sure_to_go(&mut self, range: &Range<Address>) {
        self.leaving.retain(|it| it != range);
    }

    /// Returns false if only a look can tell what has gone.
    pub(crate) fn end_removal(&mut self) -> bool {
        (self.is_removing, self.has_unmapped) = (false, false);
        std::mem::take(&mut self.leaving).is_empty()
    }

    /// The linker has finished a change. `None` if that needs a look at everything.
    pub(super) fn end_change(&mut self, sees_unmaps: bool, memory: HostMemory) -> Option<Touched> {
        self.is_followed = true;
        let ranges = std::mem::take(&mut self.leaving);
        let has_unmapped = std::mem::take(&mut self.has_unmapped);
        if std::mem::take(&mut self.is_removing) && sees_unmaps {
            self.unmapping = match has_unmapped {
                true => Unmapping::ByOwnFunction,
                false => Unmapping::Otherwise,
            };
        }
        let last = self.last.take()?;
        let mut entries = last.followers(&memory)?;
        if entries.len() + ranges.len() > MOST_LIBRARIES {
            return None;
        }
        if let Some(&newest) = entries.last() {
            (last.predecessor(&memory) == self.before_last).then_some(())?;
            self.before_last = entries.iter().rev().nth(1).copied().or(Some(last));
            // Its node may have been freed unseen, and given to the first of them.
            entries.extend(
                (!sees_unmaps || self.unmapping != Unmapping::ByOwnFunction).then_some(last),
            );
            self.last = Some(newest);
        } else {
            has_unmapped.then_some(())?;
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
