//! Reading pieces of a 64-bit little-endian ELF image. Nothing is mapped, because a file that
//! shrinks under a mapping raises SIGBUS.

use std::io;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::pod::{self, Pod};
use object::read::elf::NoteIterator;

use crate::format::Region;
use crate::format::profraw::MAX_SECTION_BYTES;
use crate::sys::pages;

/// Notes are small, except for the kernel metadata of a code object, which holds no build id.
const MAX_NOTE_BYTES: u64 = 1 << 20;

/// Fills the buffer from an offset, or fails.
pub(super) type ReadAt<'a> = &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>;

/// A `PT_LOAD` segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) file_offset: u64,
    pub(crate) file_len: u64,
    pub(crate) memory_len: u64,
    pub(crate) writable: bool,
    pub(crate) executable: bool,
}

impl Segment {
    pub(super) fn in_file(&self) -> Region {
        Region {
            address: self.address,
            len: self.file_len,
        }
    }

    pub(super) fn in_memory(&self) -> Region {
        Region {
            address: self.address,
            len: self.memory_len,
        }
    }

    pub(super) fn file_offset(&self, address: u64, len: u64) -> Option<u64> {
        (self.in_file().offset_of(address, len)?).checked_add(self.file_offset)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// A file of this length.
    File(u64),
    /// Segments at their addresses, and no section headers.
    Loaded,
}

pub(super) struct Elf<'a> {
    read_at: ReadAt<'a>,
    form: Form,
    pub(super) header: FileHeader64<LE>,
    program_headers: Vec<ProgramHeader64<LE>>,
    pub(super) segments: Vec<Segment>,
}

impl<'a> Elf<'a> {
    /// None unless this is an executable or a shared object for `machine`.
    pub(super) fn open(read_at: ReadAt<'a>, form: Form, machine: u16) -> Option<Self> {
        let mut bytes = [0; size_of::<FileHeader64<LE>>()];
        read_at(0, &mut bytes).ok()?;
        let header: FileHeader64<LE> = *pod::from_bytes(&bytes).ok()?.0;
        let ident = &header.e_ident;
        let is_wanted = (ident.magic, ident.class) == (elf::ELFMAG, elf::ELFCLASS64)
            && ident.data == elf::ELFDATA2LSB
            && header.e_machine.get(LE) == machine
            && matches!(header.e_type.get(LE), elf::ET_EXEC | elf::ET_DYN)
            && usize::from(header.e_phentsize.get(LE)) == size_of::<ProgramHeader64<LE>>();
        let mut elf = is_wanted.then_some(Self {
            read_at,
            form,
            header,
            program_headers: Vec::new(),
            segments: Vec::new(),
        })?;
        elf.program_headers = elf.table(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        let loads = elf.headers_of(elf::PT_LOAD).map(|load| Segment {
            address: load.p_vaddr.get(LE),
            file_offset: load.p_offset.get(LE),
            file_len: load.p_filesz.get(LE),
            memory_len: load.p_memsz.get(LE),
            writable: load.p_flags.get(LE) & elf::PF_W != 0,
            executable: load.p_flags.get(LE) & elf::PF_X != 0,
        });
        elf.segments = loads.collect();
        (!elf.segments.is_empty()).then_some(elf)
    }

    pub(super) fn span(&self) -> Region {
        Region::around(self.segments.iter().map(Segment::in_memory))
    }

    /// The first program header of a type, as the addresses of its bytes in the file.
    pub(super) fn region_of(&self, kind: u32) -> Option<Region> {
        self.headers_of(kind).next().map(|header| Region {
            address: header.p_vaddr.get(LE),
            len: header.p_filesz.get(LE),
        })
    }

    pub(super) fn build_id(&self) -> Option<Vec<u8>> {
        let mut budget = MAX_NOTE_BYTES;
        self.headers_of(elf::PT_NOTE).find_map(|header| {
            let len = header.p_filesz.get(LE);
            budget = budget.checked_sub(len)?;
            let bytes = self.bytes_at(header.p_vaddr.get(LE), len)?;
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align.get(LE), &bytes);
            let mut notes = notes.ok()?.map_while(Result::ok);
            let note = notes.find(|note| {
                note.n_type(LE) == elf::NT_GNU_BUILD_ID && note.name() == elf::ELF_NOTE_GNU
            })?;
            Some(note.desc().to_vec())
        })
    }

    /// Bytes by their offset in the file.
    pub(super) fn bytes(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        let end = offset.checked_add(len)?;
        if len > MAX_SECTION_BYTES || matches!(self.form, Form::File(size) if end > size) {
            return None;
        }
        let mut bytes = pages::zeroed(len as usize);
        if len != 0 {
            (self.read_at)(offset, &mut bytes).ok()?;
        }
        Some(bytes)
    }

    /// Bytes by their link-time address.
    pub(super) fn bytes_at(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        if len == 0 {
            return Some(Vec::new());
        }
        let offset = (self.segments.iter()).find_map(|it| it.file_offset(address, len))?;
        match self.form {
            Form::File(_) => self.bytes(offset, len),
            Form::Loaded => self.bytes(address, len),
        }
    }

    /// Up to `len` bytes, ending early where the segment does.
    pub(super) fn bytes_from(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let segment = self.segment_at(address)?;
        self.bytes_at(address, len.min(segment.in_file().end() - address))
    }

    pub(super) fn segment_at(&self, address: u64) -> Option<&Segment> {
        let holds =
            |segment: &&Segment| (segment.address..segment.in_file().end()).contains(&address);
        self.segments.iter().find(holds)
    }

    pub(super) fn value_at<T: Pod>(&self, address: u64) -> Option<T> {
        self.table_at(address, 1)?.pop()
    }

    pub(super) fn word_at(&self, address: u64) -> Option<u64> {
        self.value_at(address).map(u64::from_le_bytes)
    }

    pub(super) fn table<T: Pod>(&self, offset: u64, count: u64) -> Option<Vec<T>> {
        entries(&self.bytes(offset, count.checked_mul(size_of::<T>() as u64)?)?)
    }

    pub(super) fn table_at<T: Pod>(&self, address: u64, count: u64) -> Option<Vec<T>> {
        entries(&self.bytes_at(address, count.checked_mul(size_of::<T>() as u64)?)?)
    }

    fn headers_of(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        (self.program_headers.iter()).filter(move |header| header.p_type.get(LE) == kind)
    }
}

fn entries<T: Pod>(bytes: &[u8]) -> Option<Vec<T>> {
    pod::slice_from_all_bytes(bytes).ok().map(<[T]>::to_vec)
}

/// The string at `offset` of a string table, cut to `max` bytes so that the time is bounded.
pub(super) fn string_in(table: &[u8], offset: u32, max: usize) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(max)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

pub(super) fn slice_reader(bytes: &[u8]) -> impl Fn(u64, &mut [u8]) -> io::Result<()> {
    move |offset, into| {
        let mut rest = bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, into)
    }
}
