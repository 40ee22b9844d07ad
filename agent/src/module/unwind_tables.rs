//! A file's call frame information.

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, ParsedEhFrameHdr, UnwindSection,
};
use object::elf;

use super::elf::Elf;
use super::sections::SectionTable;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Each section with its link-time address.
pub(crate) struct UnwindTables {
    /// `.eh_frame_hdr`, which may be empty.
    index: (u64, Vec<u8>),
    /// `.eh_frame`.
    entries: (u64, Vec<u8>),
    /// In place of an index, which GCC leaves out of a static executable: the first address of each
    /// entry, in order, with its offset.
    starts: Vec<(u64, usize)>,
}

impl UnwindTables {
    /// `fits` says whether so many bytes may be taken.
    pub(super) fn read(elf: &Elf<'_>, fits: impl Fn(u64) -> bool) -> Option<Self> {
        let index = elf.region_of(elf::PT_GNU_EH_FRAME).unwrap_or_default();
        let entries = SectionTable::of(elf).in_memory(b".eh_frame");
        fits(index.len.checked_add(entries.len)?).then_some(())?;
        let [index, entries] =
            [index, entries].map(|it| Some((it.address, elf.bytes_at(it.address, it.len)?)));
        let mut tables = Self {
            index: index?,
            entries: entries?,
            starts: Vec::new(),
        };
        if tables.index().is_none_or(|it| it.table().is_none()) {
            tables.starts = tables.list_starts();
        }
        Some(tables)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.index.1.len() + self.entries.1.len() + size_of_val(&self.starts[..])
    }

    pub(crate) fn section(&self) -> (EhFrame<Bytes<'_>>, BaseAddresses) {
        let bases = BaseAddresses::default().set_eh_frame(self.entries.0);
        let section = EhFrame::new(&self.entries.1, LittleEndian);
        (section, bases.set_eh_frame_hdr(self.index.0))
    }

    fn index(&self) -> Option<ParsedEhFrameHdr<Bytes<'_>>> {
        let index = EhFrameHdr::new(&self.index.1, LittleEndian);
        index.parse(&self.section().1, 8).ok()
    }

    fn list_starts(&self) -> Vec<(u64, usize)> {
        let (section, bases) = self.section();
        let (mut entries, mut starts) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            {
                starts.push((entry.initial_address(), entry.offset()));
            }
        }
        starts.sort_unstable();
        starts
    }

    pub(crate) fn entry_at(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        let ((section, bases), index) = (self.section(), self.index());
        let entry = match index.as_ref().and_then(|it| it.table()) {
            Some(table) => {
                table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            }
            None => {
                let before = &self.starts[..self.starts.partition_point(|it| it.0 <= address)];
                let offset = EhFrameOffset(before.last()?.1);
                section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset)
            }
        };
        entry.ok().filter(|it| it.contains(address))
    }
}
