//! Searching and decoding the x86-64 code of a file that has no symbols.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use memchr::memmem;

use super::elf::Elf;

const WINDOW_BYTES: u64 = 128 << 10;

/// The addresses of `needle` in the executable segments, from the highest down, because libraries
/// are linked after the program's own code.
pub(super) fn find<'a>(elf: &'a Elf<'_>, needle: &'a [u8]) -> impl Iterator<Item = u64> {
    let code = elf.segments.iter().rev().filter(|it| it.executable);
    let windows = code.flat_map(|segment| {
        let code = segment.in_file();
        let count = (code.end() - code.address).div_ceil(WINDOW_BYTES);
        (0..count)
            .rev()
            .map(move |it| code.address + it * WINDOW_BYTES)
    });
    let overlap = needle.len() as u64 - 1;
    windows
        .map_while(move |start| Some((start, elf.bytes_from(start, WINDOW_BYTES + overlap)?)))
        .flat_map(move |(start, bytes)| {
            let hits = memmem::find_iter(&bytes, needle).map(|at| start + at as u64);
            hits.collect::<Vec<_>>().into_iter().rev()
        })
}

/// The instructions in `len` bytes at `address`, up to the first invalid one.
pub(super) fn decode(elf: &Elf<'_>, address: u64, len: u64) -> Vec<Instruction> {
    let bytes = elf.bytes_from(address, len).unwrap_or_default();
    let decoder = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE);
    decoder
        .into_iter()
        .take_while(|it| !it.is_invalid())
        .collect()
}
