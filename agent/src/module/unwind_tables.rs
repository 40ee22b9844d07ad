//! A file's call frame information.

use object::elf;

use super::elf::Elf;
use super::sections::SectionTable;

/// Each section with its link-time address.
pub(crate) struct UnwindTables {
    /// `.eh_frame_hdr`, which may be empty.
    pub(crate) index: (u64, Vec<u8>),
    /// `.eh_frame`.
    pub(crate) entries: (u64, Vec<u8>),
}

impl UnwindTables {
    /// `fits` says whether so many bytes may be taken.
    pub(super) fn read(elf: &Elf<'_>, fits: impl Fn(u64) -> bool) -> Option<Self> {
        let index = elf.region_of(elf::PT_GNU_EH_FRAME).unwrap_or_default();
        let entries = SectionTable::of(elf).in_memory(b".eh_frame");
        fits(index.len.checked_add(entries.len)?).then_some(())?;
        let [index, entries] =
            [index, entries].map(|it| Some((it.address, elf.bytes_at(it.address, it.len)?)));
        Some(Self {
            index: index?,
            entries: entries?,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.index.1.len() + self.entries.1.len()
    }
}
