//! An ELF file's code and debug sections.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gimli::RunTimeEndian;
use memmap2::Mmap;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, Relocation, RelocationFlags,
    RelocationKind, RelocationTarget, SectionFlags, SectionIndex, elf,
};
use typed_arena::Arena;

use super::{Error, Reader};

const EM_CUDA: u16 = 190;
const LARGEST_UNPACKED_SECTION: u64 = 16 << 30;

/// Owns the bytes that a [`super::Symbolizer`] borrows.
#[derive(Default)]
pub(crate) struct Storage {
    files: Arena<Mmap>,
    sections: Arena<Vec<u8>>,
    /// How many more bytes it may take, if it copies its files.
    room: Option<Cell<u64>>,
}

impl Storage {
    /// For an agent that follows processes, which a file that shrinks under a mapping would kill.
    pub(crate) fn copying(most_bytes: u64) -> Self {
        Self {
            room: Some(most_bytes.into()),
            ..Self::default()
        }
    }

    pub(super) fn map(&self, file: &File) -> io::Result<&[u8]> {
        if self.room.is_none() {
            return Ok(self.files.alloc(crate::sys::descriptors::map(file)?));
        }
        let len = file.metadata()?.len();
        self.reserve(len)?;
        let mut bytes = crate::sys::pages::zeroed(len as usize);
        file.read_exact_at(&mut bytes, 0)?;
        Ok(self.sections.alloc(bytes))
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        if let Some(room) = &self.room {
            room.set((room.get().checked_sub(bytes)).ok_or(io::ErrorKind::OutOfMemory)?);
        }
        Ok(())
    }
}

pub(crate) struct CodeSection {
    index: SectionIndex,
    pub(crate) addresses: Range<u64>,
}

pub(crate) struct Image<'a> {
    storage: &'a Storage,
    pub(super) bytes: &'a [u8],
    pub(super) elf: object::File<'a>,
    machine: u16,
    /// In order of address.
    code: Vec<CodeSection>,
}

impl<'a> Image<'a> {
    pub(super) fn parse(storage: &'a Storage, bytes: &'a [u8]) -> Result<Self, Error> {
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(Error::NotElf);
        }
        let elf = object::File::parse(bytes)?;
        let machine = match &elf {
            object::File::Elf32(file) => file.elf_header().e_machine.get(file.endian()),
            object::File::Elf64(file) => file.elf_header().e_machine.get(file.endian()),
            _ => return Err(Error::NotElf),
        };
        let mut image = Self {
            storage,
            bytes,
            elf,
            machine,
            code: Vec::new(),
        };
        let mut code: Vec<_> = (image.elf.sections())
            .filter(|section| section.size() > 0 && is_code(section))
            .map(|section| {
                let start = image.place(section.index(), section.address());
                CodeSection {
                    index: section.index(),
                    addresses: start..start.saturating_add(section.size()),
                }
            })
            .collect();
        code.sort_by_key(|section| section.addresses.start);
        image.code = code;
        Ok(image)
    }

    pub(crate) fn is_cubin(&self) -> bool {
        self.machine == EM_CUDA
    }

    pub(crate) fn is_x86_64(&self) -> bool {
        self.machine == elf::EM_X86_64
    }

    /// Whether every code section starts at 0, as in a cubin or an object file. Each then gets
    /// addresses of its own here, which mean nothing to the user.
    pub(crate) fn is_unplaced(&self) -> bool {
        self.is_cubin() || self.elf.kind() == ObjectKind::Relocatable
    }

    /// The address of what the file says is at `value` in a section.
    pub(super) fn place(&self, index: SectionIndex, value: u64) -> u64 {
        let section = self.elf.section_by_index(index);
        if self.is_unplaced() && section.is_ok_and(|section| is_code(&section)) {
            value.wrapping_add((index.0 as u64) << 32)
        } else {
            value
        }
    }

    pub(crate) fn code_sections(&self) -> &[CodeSection] {
        &self.code
    }

    pub(crate) fn code_section(&self, address: u64) -> Option<&CodeSection> {
        let after = (self.code).partition_point(|section| section.addresses.start <= address);
        self.code[..after]
            .last()
            .filter(|section| section.addresses.contains(&address))
    }

    /// The instructions at these addresses.
    pub(crate) fn code(&self, addresses: &Range<u64>) -> Option<&'a [u8]> {
        let index = self.code_section(addresses.start)?.index;
        let size = addresses.end.checked_sub(addresses.start)?;
        let section = self.elf.section_by_index(index).ok()?;
        section.data_range(addresses.start, size).ok()?
    }

    /// The address at which the byte at this offset of the file is linked.
    pub(crate) fn address_of_offset(&self, offset: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = offset.checked_sub(start).filter(|within| *within < size)?;
            segment.address().checked_add(within)
        })
    }

    pub(crate) fn build_id(&self) -> Option<&'a [u8]> {
        self.elf.build_id().ok()?.filter(|id| !id.is_empty())
    }

    pub(super) fn has_symbol_table(&self) -> bool {
        self.elf.symbols().next().is_some()
    }

    pub(super) fn has_line_tables(&self) -> bool {
        self.section(".debug_line")
            .and_then(|section| section.file_range())
            .is_some_and(|(_, size)| size > 0)
    }

    fn section(&self, name: &str) -> Option<object::Section<'a, '_>> {
        self.elf.section_by_name(name)
    }

    /// A section, unpacked and relocated; empty if there is none.
    pub(super) fn debug_section(&self, name: &'static str) -> Result<Reader<'a>, Error> {
        let endian = if self.elf.is_little_endian() {
            RunTimeEndian::Little
        } else {
            RunTimeEndian::Big
        };
        let Some(section) = self.section(name) else {
            return Ok(Reader::new(&[], endian));
        };
        let packed = section.compressed_data()?;
        if packed.uncompressed_size > LARGEST_UNPACKED_SECTION {
            return Err(Error::Oversized(name));
        }
        self.storage.reserve(packed.uncompressed_size)?;
        let mut bytes = packed.decompress()?;
        if self.is_unplaced() && self.elf.is_little_endian() {
            for (offset, relocation) in section.relocations() {
                self.relocate(bytes.to_mut(), offset, &relocation);
            }
        }
        let bytes = match bytes {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.storage.sections.alloc(bytes),
        };
        Ok(Reader::new(bytes, endian))
    }

    /// Applies an absolute relocation. Line tables and function ranges depend on no other kind.
    fn relocate(&self, bytes: &mut [u8], offset: u64, relocation: &Relocation) -> Option<()> {
        let RelocationFlags::Elf { r_type } = relocation.flags() else {
            return None;
        };
        let width = match (self.machine, r_type) {
            // R_CUDA_32, R_CUDA_G32 and R_AMDGPU_ABS32, then the same of 64 bits.
            (EM_CUDA, 1 | 3) | (elf::EM_AMDGPU, 6) => 4,
            (EM_CUDA, 2 | 4) | (elf::EM_AMDGPU, 3) => 8,
            _ if relocation.kind() == RelocationKind::Absolute => relocation.size() / 8,
            _ => return None,
        };
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        let symbol = self.elf.symbol_by_index(index).ok()?;
        let field = bytes
            .get_mut(usize::try_from(offset).ok()?..)?
            .get_mut(..usize::from(width))?;
        let mut addend = relocation.addend().to_le_bytes();
        if relocation.has_implicit_addend() {
            addend[..field.len()].copy_from_slice(field);
        }
        let value = self
            .place(symbol.section_index()?, symbol.address())
            .wrapping_add(u64::from_le_bytes(addend));
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        Some(())
    }
}

fn is_code(section: &object::Section) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0)
}
