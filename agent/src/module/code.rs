//! Searching and decoding the x86-64 code of a file that has no symbols.

use std::collections::BTreeSet;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction};
use memchr::memmem;
use object::{I32Bytes, LittleEndian as LE, elf};

use super::elf::{Elf, Segment};
use crate::format::Region;

const WINDOW_BYTES: u64 = 128 << 10;

/// `.eh_frame_hdr` version 1, with the three pointer encodings that every linker uses.
const FRAME_INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// The addresses of `needle` in the executable segments, from the highest down, because libraries
/// are linked after the program's own code.
pub(super) fn find<'a>(elf: &'a Elf<'_>, needle: &'a [u8]) -> impl Iterator<Item = u64> {
    find_in(elf, |it| it.executable, needle)
}

/// The same in other segments.
pub(super) fn find_in<'a>(
    elf: &'a Elf<'_>,
    is_wanted: fn(&Segment) -> bool,
    needle: &'a [u8],
) -> impl Iterator<Item = u64> {
    windows(elf, is_wanted, needle.len() as u64 - 1).flat_map(move |(start, bytes)| {
        let hits = memmem::find_iter(&bytes, needle).map(|at| start + at as u64);
        hits.collect::<Vec<_>>().into_iter().rev()
    })
}

/// The bytes of some segments in pieces, each with its address, from the highest down.
pub(super) fn windows(
    elf: &Elf<'_>,
    is_wanted: impl Fn(&Segment) -> bool,
    overlap: u64,
) -> impl Iterator<Item = (u64, Vec<u8>)> {
    let mut segments: Vec<_> = elf.segments.iter().filter(|it| is_wanted(it)).collect();
    // Segments that share bytes would have them searched many times.
    segments.sort_by_key(|segment| segment.file_offset);
    segments.dedup_by(|next, last| next.file_offset - last.file_offset < last.file_len);
    let starts = segments.into_iter().rev().flat_map(|segment| {
        let code = segment.in_file();
        let count = (code.end() - code.address).div_ceil(WINDOW_BYTES);
        (0..count)
            .rev()
            .map(move |it| code.address + it * WINDOW_BYTES)
    });
    starts.map_while(move |start| Some((start, elf.bytes_from(start, WINDOW_BYTES + overlap)?)))
}

/// The bytes within `reach` of `target`, and their address.
pub(super) fn near(elf: &Elf<'_>, target: u64, reach: u64) -> Option<(u64, Vec<u8>)> {
    let start = (elf.segment_at(target)?.address).max(target.saturating_sub(reach));
    Some((start, elf.bytes_from(start, target - start + reach)?))
}

/// Where the bytes within `reach` of `target` look like a direct call of it.
pub(super) fn calls_near(elf: &Elf<'_>, target: u64, reach: u64) -> Option<Vec<u64>> {
    let (start, bytes) = near(elf, target, reach)?;
    let calls = memchr::memchr_iter(0xe8, &bytes).filter_map(|at| {
        let distance = i32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
        let address = start + at as u64;
        (address.wrapping_add(5).wrapping_add_signed(distance.into()) == target).then_some(address)
    });
    Some(calls.collect())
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

/// The first of `code` that does not simply go on to the next.
pub(super) fn first_branch(code: &[Instruction]) -> Option<Instruction> {
    (code.iter().copied()).find(|it| it.flow_control() != FlowControl::Next)
}

/// Whether a call or a jump takes its target from one of these slots of the GOT.
pub(super) fn goes_through(branch: &Instruction, slots: &BTreeSet<u64>) -> bool {
    branch.is_ip_rel_memory_operand() && slots.contains(&branch.ip_rel_memory_address())
}

/// The constant or the address that an instruction puts in a register.
pub(super) fn constant(instruction: &Instruction) -> Option<u64> {
    match instruction.code() {
        Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => {
            Some(instruction.ip_rel_memory_address())
        }
        Code::Mov_rm64_imm32 | Code::Mov_r32_imm32 => instruction.try_immediate(1).ok(),
        _ => None,
    }
}

/// Where functions start, from the unwinder's index, which `strip` keeps.
pub(super) struct FunctionStarts {
    starts: Vec<u64>,
    index: u64,
}

impl FunctionStarts {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        let index = elf.region_of(elf::PT_GNU_EH_FRAME)?.address;
        let [format, _, count] = elf.value_at::<[[u8; 4]; 3]>(index)?;
        if format != FRAME_INDEX_FORMAT {
            return None;
        }
        let count = u32::from_le_bytes(count).into();
        let table = elf.table_at::<[I32Bytes<LE>; 2]>(index.checked_add(12)?, count)?;
        let start = |entry: &[I32Bytes<LE>; 2]| index.wrapping_add_signed(entry[0].get(LE).into());
        let starts: Vec<_> = table.iter().map(start).collect();
        starts.is_sorted().then_some(Self { starts, index })
    }

    /// The function that holds `address`, with the length that its own entry in `.eh_frame` gives.
    pub(super) fn exactly_around(&self, elf: &Elf<'_>, address: u64) -> Option<Region> {
        let own = (self.starts.partition_point(|&start| start <= address)).checked_sub(1)?;
        let entry = elf.value_at::<I32Bytes<LE>>(self.index.checked_add(16 + 8 * own as u64)?)?;
        let fields = (self.index.wrapping_add_signed(entry.get(LE).into())).checked_add(8)?;
        let [start, len] = elf.value_at::<[I32Bytes<LE>; 2]>(fields)?;
        let region = Region {
            address: fields.wrapping_add_signed(start.get(LE).into()),
            len: len.get(LE).try_into().ok()?,
        };
        // Another encoding of the fields would not give the start that the index has.
        (region.address == self.starts[own] && address < region.end()).then_some(region)
    }

    /// Each reaches to the next.
    pub(super) fn all(&self) -> impl Iterator<Item = Region> {
        self.onwards(self.starts.first().copied().unwrap_or(0))
    }

    /// The function that holds `address`, then each later one. Each reaches to the next.
    pub(super) fn onwards(&self, address: u64) -> impl Iterator<Item = Region> {
        let after = self.starts.partition_point(|&start| start <= address);
        let starts = after
            .checked_sub(1)
            .map_or(&[][..], |own| &self.starts[own..]);
        starts.iter().enumerate().map(|(index, &address)| Region {
            address,
            len: starts.get(index + 1).unwrap_or(&u64::MAX) - address,
        })
    }
}
