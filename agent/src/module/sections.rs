//! What section headers say: the profile sections and the full symbol table.

use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64};

use super::dynamic::{Symbol, is_defined};
use super::elf::{Elf, string_in};
use crate::format::profraw::MAX_SECTION_BYTES;
use crate::format::{Contents, Layout, LayoutError, Region, Sections, VersionWord};

/// Longer than any name that is looked for.
const MAX_NAME_BYTES: usize = 64;
const MAX_COMMENT_BYTES: u64 = 1 << 20;
const SYMBOLS_A_READ: u64 = 2048;

pub(super) struct SectionTable<'a> {
    elf: &'a Elf<'a>,
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl<'a> SectionTable<'a> {
    /// Empty if the file has no usable section headers.
    pub(super) fn of(elf: &'a Elf<'a>) -> Self {
        let (headers, names) = read_headers(elf).unwrap_or_default();
        Self {
            elf,
            headers,
            names,
        }
    }

    /// None if the module is not instrumented.
    pub(super) fn profile_sections(&self) -> Option<Result<Sections, LayoutError>> {
        let mut sections = Sections::default();
        let mut is_split = false;
        for header in &self.headers {
            let slot = match self.name(header) {
                _ if header.sh_flags.get(LE) & u64::from(elf::SHF_ALLOC) == 0 => continue,
                b"__llvm_prf_data" => &mut sections.records,
                b"__llvm_prf_cnts" => &mut sections.counters,
                b"__llvm_prf_bits" => &mut sections.bitmap,
                b"__llvm_prf_ucnts" => &mut sections.uniform,
                b"__llvm_prf_names" => &mut sections.names,
                b"__llvm_prf_vtab" => &mut sections.vtables,
                b"__llvm_prf_vns" => &mut sections.vtable_names,
                b"__llvm_prf_vals" => &mut sections.value_heads,
                b"__llvm_prf_vnds" => &mut sections.value_nodes,
                _ => continue,
            };
            let len = header.sh_size.get(LE);
            is_split |= slot.len != 0 && len != 0;
            if slot.len == 0 {
                let address = header.sh_addr.get(LE);
                *slot = Region { address, len };
            }
        }
        let split = LayoutError::Contradiction("two of them have one name");
        (sections.counters.len != 0 || sections.records.len != 0).then_some(if is_split {
            Err(split)
        } else {
            Ok(sections)
        })
    }

    /// Empty if there is none.
    pub(super) fn got(&self) -> Region {
        self.in_memory(b".got")
    }

    /// A section's link-time addresses. Empty if there is none.
    pub(super) fn in_memory(&self, name: &[u8]) -> Region {
        let header = (self.headers.iter()).find(|header| self.name(header) == name);
        header.map_or_else(Region::default, |header| Region {
            address: header.sh_addr.get(LE),
            len: header.sh_size.get(LE),
        })
    }

    /// A section's offset in the file, and its length. Empty if there is none.
    pub(super) fn in_file(&self, name: &str) -> Region {
        let header = (self.headers.iter()).find(|header| self.name(header) == name.as_bytes());
        header.map_or_else(Region::default, |header| Region {
            address: header.sh_offset.get(LE),
            len: header.sh_size.get(LE),
        })
    }

    /// Some linkers put constants in the segment of the code.
    pub(super) fn is_code(&self, address: u64) -> bool {
        self.headers.iter().any(|header| {
            header.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0
                && address.wrapping_sub(header.sh_addr.get(LE)) < header.sh_size.get(LE)
        })
    }

    /// The names of the compilers and the linker.
    pub(super) fn comment(&self) -> Option<Vec<u8>> {
        let header = (self.headers.iter()).find(|header| self.name(header) == b".comment")?;
        let len = header.sh_size.get(LE).min(MAX_COMMENT_BYTES);
        self.elf.bytes(header.sh_offset.get(LE), len)
    }

    /// The definition in `.symtab` of each of `names`. None if the file is stripped.
    pub(super) fn definitions(
        &self,
        names: &[&'static str],
    ) -> Option<Vec<(&'static str, Symbol)>> {
        let table = (self.headers.iter()).find(|it| it.sh_type.get(LE) == elf::SHT_SYMTAB)?;
        let strings = self.headers.get(table.sh_link.get(LE) as usize)?;
        let strings = (self.elf).bytes(strings.sh_offset.get(LE), strings.sh_size.get(LE))?;
        // Most symbols are dismissed by two bytes of their name.
        let pair = |name: &[u8]| Some(usize::from(*name.get(1)?) << 8 | usize::from(*name.get(3)?));
        let mut is_candidate = vec![false; 1 << 16];
        for name in names {
            is_candidate[pair(name.as_bytes())?] = true;
        }
        let mut found: Vec<(&str, Symbol)> = Vec::new();
        let count = table.sh_size.get(LE) / size_of::<Symbol>() as u64;
        for first in (0..count).step_by(SYMBOLS_A_READ as usize) {
            let offset =
                (table.sh_offset.get(LE)).checked_add(first * size_of::<Symbol>() as u64)?;
            for symbol in (self.elf).table::<Symbol>(offset, SYMBOLS_A_READ.min(count - first))? {
                let offset = symbol.st_name.get(LE);
                let start = strings.get(offset as usize..).and_then(pair);
                if !start.is_some_and(|pair| is_candidate[pair]) || !is_defined(&symbol) {
                    continue;
                }
                let name = string_in(&strings, offset, MAX_NAME_BYTES);
                if let Some(&name) = names.iter().find(|wanted| wanted.as_bytes() == name) {
                    // A global symbol comes after any file's static one of the same name.
                    found.retain(|earlier| earlier.0 != name);
                    found.push((name, symbol));
                }
            }
        }
        Some(found)
    }

    fn name(&self, header: &SectionHeader64<LE>) -> &[u8] {
        string_in(&self.names, header.sh_name.get(LE), MAX_NAME_BYTES)
    }
}

fn read_headers(elf: &Elf<'_>) -> Option<(Vec<SectionHeader64<LE>>, Vec<u8>)> {
    let offset = Some(elf.header.e_shoff.get(LE)).filter(|&offset| offset != 0)?;
    // Numbers too large for the file header are kept in the first section header.
    let first = || elf.table::<SectionHeader64<LE>>(offset, 1)?.pop();
    let count = match elf.header.e_shnum.get(LE) {
        0 => first()?.sh_size.get(LE),
        count => count.into(),
    };
    let names = match elf.header.e_shstrndx.get(LE) {
        elf::SHN_XINDEX => first()?.sh_link.get(LE),
        index => index.into(),
    };
    let headers = elf.table::<SectionHeader64<LE>>(offset, count)?;
    let names = headers.get(names as usize)?;
    let names = elf.bytes(names.sh_offset.get(LE), names.sh_size.get(LE))?;
    Some((headers, names))
}

/// Reads the sections that never change, once all are known to lie in the image.
pub(super) fn read_layout(
    elf: &Elf<'_>,
    sections: Sections,
    version: VersionWord,
) -> Result<Layout, LayoutError> {
    for region in sections.all().into_iter().filter(|region| region.len != 0) {
        if region.len > MAX_SECTION_BYTES {
            return Err(LayoutError::TooLarge("largest profile section"));
        }
        let mut segments = elf.segments.iter().map(|segment| segment.in_memory());
        if region.address == 0
            || !segments.any(|it| it.offset_of(region.address, region.len).is_some())
        {
            return Err(LayoutError::Contradiction(
                "one is outside the loaded segments",
            ));
        }
    }
    let read = |region: Region| {
        let bytes = elf.bytes_at(region.address, region.len);
        bytes.ok_or(LayoutError::Unreadable("profile sections"))
    };
    let contents = Contents {
        records: read(sections.records)?.into(),
        names: read(sections.names)?,
        vtable_names: read(sections.vtable_names)?,
        build_id: elf.build_id(),
    };
    Layout::new(version, elf.span(), sections, contents)
}
