//! Where a process can be held before it runs a file that it has just mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{LittleEndian as LE, elf};

use super::dynamic::Dynamic;
use super::elf::{Elf, Form};
use super::host::GLIBC_LINKER;
use super::runtime;

/// Offsets in a dynamic linker or a static executable.
pub(crate) struct StartSites {
    /// The first instruction that runs after an exec.
    pub(crate) entry: u64,
    /// The `close` of glibc's linker, which it calls once it has mapped a library.
    pub(crate) close: Option<u64>,
}

impl StartSites {
    /// None unless a process can start in this file.
    pub(crate) fn of(file: &File) -> Option<Self> {
        let read_at = |offset, into: &mut [u8]| file.read_exact_at(into, offset);
        let form = Form::File(file.metadata().ok()?.len());
        let elf = Elf::open(&read_at, form, elf::EM_X86_64)?;
        let in_code = |address| {
            let segment = elf.segment_at(address).filter(|it| it.executable)?;
            segment.file_offset(address, 1)
        };
        let entry = elf.header.e_entry.get(LE);
        if entry == 0 || elf.region_of(elf::PT_INTERP).is_some() {
            return None;
        }
        let is_glibcs = !Dynamic::of(&elf).lookup(GLIBC_LINKER).is_empty();
        let close = is_glibcs.then(|| runtime::bare_system_call(&elf, libc::SYS_close));
        Some(Self {
            entry: in_code(entry)?,
            close: close.flatten().and_then(in_code),
        })
    }
}
