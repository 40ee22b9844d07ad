//! Lets a file that was linked against glibc 2.38 run on glibc 2.34.
//!
//! All that ROCm 7 takes from the later glibc is C23's `__isoc23_strtol` and its like, which
//! differ from `strtol` in accepting binary numbers. The file is made to import the plain
//! functions, and its code stays as it is. With a second glibc instead, only programs that are
//! linked for that one could load it, and not Python or profdrain itself.

use std::path::Path;
use std::{fs, io};

use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::FileHeader;
use object::{LittleEndian as Le, pod};

const PREFIX: &[u8] = b"__isoc23_";

/// Leaves alone a file that is not ELF.
pub(crate) fn replace(path: &Path) -> io::Result<()> {
    let mut bytes = fs::read(path)?;
    if !bytes.starts_with(b"\x7fELF") {
        return Ok(());
    }
    for (offset, word) in edits(&bytes).map_err(io::Error::other)? {
        bytes[offset..][..4].copy_from_slice(&word.to_le_bytes());
    }
    fs::write(path, bytes)
}

/// The 32-bit words to write, by their offset in the file.
fn edits(bytes: &[u8]) -> object::Result<Vec<(usize, u32)>> {
    let offset = |field| pod::bytes_of(field).as_ptr().addr() - bytes.as_ptr().addr();
    let sections = FileHeader64::<Le>::parse(bytes)?.sections(Le, bytes)?;
    let symbols = sections.symbols(Le, bytes, SHT_DYNSYM)?;
    let mut edits = Vec::new();
    for symbol in symbols.iter() {
        if symbols.symbol_name(Le, symbol)?.starts_with(PREFIX) {
            let plain_name = symbol.st_name.get(Le) + PREFIX.len() as u32;
            edits.push((offset(&symbol.st_name), plain_name));
        }
    }
    let Some((libraries, _)) = sections.gnu_verneed(Le, bytes)? else {
        return Ok(edits);
    };
    for library in libraries {
        let versions = library?.1.collect::<Result<Vec<_>, _>>()?;
        let named = |name: &[u8]| {
            let mut versions = versions.iter().copied();
            versions.find(|version| version.name(Le, symbols.strings()) == Ok(name))
        };
        if let (Some(late), Some(first)) = (named(b"GLIBC_2.38"), named(b"GLIBC_2.2.5")) {
            edits.push((offset(&late.vna_name), first.vna_name.get(Le)));
            edits.push((offset(&late.vna_hash), first.vna_hash.get(Le)));
        }
    }
    Ok(edits)
}
