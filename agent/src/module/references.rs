//! Finding what refers to a hidden function. No other file can.
//!
//! Decoding all of the code would take seconds. So it is searched for bytes that could be a
//! reference, and only the functions that have such bytes are decoded.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use iced_x86::Instruction;
use memchr::memmem;
use object::{LittleEndian as LE, elf};

use super::code::{self, FunctionStarts};
use super::dynamic::Dynamic;
use super::elf::Elf;
use super::sections::SectionTable;

/// A real file has one for each function at most.
const MOST_SLOTS: usize = 8;
/// Two are enough to tell anything, and a file could have a billion.
const MOST_PLACES: usize = 1 << 10;
const MAX_DECODED_BYTES: u64 = 256 << 10;

/// Bytes that give an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    target: u64,
    place: u64,
}

/// For each function, how many places call it or hold its address.
pub(super) fn count<const N: usize>(elf: &Elf<'_>, functions: [Option<u64>; N]) -> [usize; N] {
    let mut targets: Vec<u64> = functions.iter().flatten().copied().collect();
    if targets.is_empty() {
        return [0; N];
    }
    let sections = SectionTable::of(elf);
    let mut found = pointers(elf, &sections, &targets);
    // mold keeps a slot of the GOT that nothing uses any more, so a slot counts as its uses do.
    let got = sections.got();
    let slots = found.extract_if(.., |it| got.offset_of(it.place, 8).is_some());
    let mut slots: Vec<_> = slots.collect();
    slots.truncate(MOST_SLOTS);
    targets.extend(slots.iter().map(|slot| slot.place));
    found.extend(operands(elf, &sections, &targets));
    functions.map(|function| {
        let slots = slots.iter().filter(|slot| Some(slot.target) == function);
        let addresses: Vec<_> = slots.map(|slot| slot.place).chain(function).collect();
        let references = found.iter().filter(|it| addresses.contains(&it.target));
        references.count()
    })
}

/// Only in a file with a fixed address can code and constants hold an address as it is.
fn has_fixed_address(elf: &Elf<'_>) -> bool {
    elf.header.e_type.get(LE) == elf::ET_EXEC
}

/// The aligned words of the data that have one of `targets`, or get it when the file is loaded.
fn pointers(elf: &Elf<'_>, sections: &SectionTable<'_>, targets: &[u64]) -> BTreeSet<Reference> {
    let is_fixed = has_fixed_address(elf);
    let windows = code::windows(elf, move |it| is_fixed || it.writable, 7);
    let stored = windows.flat_map(|(start, bytes)| {
        let matches = (targets.iter()).flat_map(|&it| copies(it, size_of::<u64>(), &bytes));
        let references = matches.map(|(target, at)| Reference {
            target,
            place: start.wrapping_add(at as u64),
        });
        references.collect::<Vec<_>>()
    });
    let stored = (stored.filter(|it| it.place % 8 == 0).take(MOST_PLACES))
        .filter(|it| !sections.is_code(it.place));
    let relocations = Dynamic::of(elf).relocations().into_iter().flatten();
    let relocated = relocations.filter_map(|it| {
        let (target, place) = (it.r_addend.get(LE) as u64, it.r_offset.get(LE));
        (it.r_type(LE, false) == elf::R_X86_64_RELATIVE && targets.contains(&target))
            .then_some(Reference { target, place })
    });
    stored.chain(relocated.take(MOST_PLACES)).collect()
}

/// The operands of instructions that name one of `targets`.
fn operands(elf: &Elf<'_>, sections: &SectionTable<'_>, targets: &[u64]) -> BTreeSet<Reference> {
    let starts = LazyCell::new(|| FunctionStarts::of(elf));
    let windows = code::windows(elf, |it| it.executable, 15);
    let candidates = windows.flat_map(|(start, bytes)| {
        let mut matches = distances(targets, start, &bytes);
        if has_fixed_address(elf) {
            let constants = (targets.iter()).flat_map(|&it| copies(it, size_of::<u32>(), &bytes));
            matches.extend(constants.filter(|&(_, at)| takes_constant(&bytes[..at])));
        }
        matches.into_iter().map(move |(target, at)| Reference {
            target,
            place: start.wrapping_add(at as u64),
        })
    });
    // Where the unwinder's index knows of no function, the bytes alone must decide.
    let is_operand = |it: &Reference| {
        let holder = (starts.as_ref()).and_then(|starts| instruction_at(elf, starts, it.place));
        sections.is_code(it.place) && holder.is_none_or(|holder| names(&holder, it.target))
    };
    candidates.take(MOST_PLACES).filter(is_operand).collect()
}

/// Where the first `len` bytes of `target` are.
fn copies(target: u64, len: usize, bytes: &[u8]) -> Vec<(u64, usize)> {
    let needle = target.to_le_bytes();
    let matches = memmem::find_iter(bytes, &needle[..len]);
    matches.map(|at| (target, at)).collect()
}

/// Where the distance to a target is. Its upper half hardly changes within a window, and so can be
/// searched for as fast as the code is read.
fn distances(targets: &[u64], start: u64, bytes: &[u8]) -> Vec<(u64, usize)> {
    let halves = targets.iter().flat_map(|target| {
        let farthest = target.wrapping_sub(start) >> 16;
        (0..=(bytes.len() as u64).div_ceil(1 << 16)).map(move |it| farthest.wrapping_sub(it) as u16)
    });
    let mut found = Vec::new();
    for half in halves.map(u16::to_le_bytes).collect::<BTreeSet<_>>() {
        let (finder, mut from) = (memmem::Finder::new(&half), 2);
        // Matches may overlap, as in a run of zeros.
        while let Some(skipped) = bytes.get(from..).and_then(|rest| finder.find(rest)) {
            let at = from + skipped - 2;
            from += skipped + 1;
            if takes_distance(&bytes[..at]) {
                let distance = i32::from_le_bytes([bytes[at], bytes[at + 1], half[0], half[1]]);
                let next = start.wrapping_add(at as u64 + 4);
                let target = next.wrapping_add_signed(distance.into());
                found.extend(targets.contains(&target).then_some((target, at)));
            }
        }
    }
    found
}

/// Whether `code` ends with the opcode of a call, a jump, a `lea` or a load.
fn takes_distance(code: &[u8]) -> bool {
    match code {
        [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] | [.., 0xff, 0x15 | 0x25] => true,
        [.., 0x8b | 0x8d, operands] => operands & 0xc7 == 0x05,
        _ => false,
    }
}

/// Whether `code` ends with the start of a `push` or a `mov`, whose destination may take six bytes.
fn takes_constant(code: &[u8]) -> bool {
    matches!(code, [.., 0x68 | 0xb8..=0xbf]) || code.iter().rev().take(7).any(|&it| it == 0xc7)
}

fn instruction_at(elf: &Elf<'_>, starts: &FunctionStarts, place: u64) -> Option<Instruction> {
    let start = starts.exactly_around(elf, place)?.address;
    let code = code::decode(elf, start, (place - start + 16).min(MAX_DECODED_BYTES));
    code.into_iter().find(|it| it.next_ip() > place)
}

fn names(instruction: &Instruction, target: u64) -> bool {
    let mut operands = 0..instruction.op_count();
    instruction.near_branch_target() == target
        || instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() == target
        || operands.any(|it| instruction.try_immediate(it).is_ok_and(|it| it == target))
}
