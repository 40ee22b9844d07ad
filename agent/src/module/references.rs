//! Finding what refers to a hidden function. No other file can.

use std::collections::BTreeSet;

use memchr::memmem;
use object::{LittleEndian as LE, elf};

use super::code;
use super::dynamic::Dynamic;
use super::elf::Elf;
use super::sections::SectionTable;

/// A real file has one for each function at most.
const MOST_SLOTS: usize = 8;
/// Two are enough to tell anything, and a file could have a billion.
const MOST_PLACES: usize = 1 << 12;

/// For each function, how many places call it or hold its address. Bytes that only look like such
/// a place count too, which is rare.
pub(super) fn count<const N: usize>(elf: &Elf<'_>, functions: [Option<u64>; N]) -> [usize; N] {
    let targets: Vec<u64> = functions.iter().flatten().copied().collect();
    if targets.is_empty() {
        return [0; N];
    }
    let mut found = BTreeSet::new();
    absolute(elf, &targets, &mut found);
    // mold keeps a slot of the GOT that nothing uses any more, so a slot counts as its uses do.
    let got = SectionTable::of(elf).got();
    let slots = found.extract_if(.., |&(_, place)| got.offset_of(place, 8).is_some());
    let slots: Vec<_> = slots.collect();
    let slots = &slots[..slots.len().min(MOST_SLOTS)];
    let and_slots = targets.iter().copied().chain(slots.iter().map(|it| it.1));
    relative(elf, &and_slots.collect::<Vec<_>>(), &mut found);
    functions.map(|function| {
        let is_it = |&&(target, _): &&(u64, u64)| {
            function.is_some_and(|it| it == target || slots.contains(&(it, target)))
        };
        found.iter().filter(is_it).count()
    })
}

/// Each target with a place that refers to it.
type Found = BTreeSet<(u64, u64)>;

/// Nothing is decoded. The upper half of a distance hardly changes within a window, and can be
/// searched for as fast as the code is read.
fn relative(elf: &Elf<'_>, targets: &[u64], found: &mut Found) {
    for (start, bytes) in code::windows(elf, |it| it.executable, 5) {
        if found.len() > MOST_PLACES {
            return;
        }
        let halves = targets.iter().flat_map(|target| {
            let farthest = target.wrapping_sub(start) >> 16;
            (0..=(bytes.len() as u64).div_ceil(1 << 16)).map(move |it| farthest.wrapping_sub(it))
        });
        for half in halves.map(|it| it as u16).collect::<BTreeSet<_>>() {
            let (finder, mut from) = (memmem::Finder::new(&half.to_le_bytes()).into_owned(), 4);
            // Matches may overlap, as in a run of zeros.
            while let Some(at) = bytes.get(from..).and_then(|rest| finder.find(rest)) {
                let end = from + at + 2;
                from = end - 1;
                let next = start.wrapping_add(end as u64);
                let target = distance(&bytes[..end]).map(|it| next.wrapping_add_signed(it.into()));
                found.extend((target.filter(|it| targets.contains(it))).map(|it| (it, next)));
            }
        }
    }
}

/// That of the `call`, jump, `lea` or load with which `code` ends.
fn distance(code: &[u8]) -> Option<i32> {
    let (opcode, distance) = code.split_last_chunk()?;
    let is_reference = match opcode {
        [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] | [.., 0xff, 0x15 | 0x25] => true,
        [.., 0x8b | 0x8d, operands] => operands & 0xc7 == 0x05,
        _ => false,
    };
    is_reference.then_some(i32::from_le_bytes(*distance))
}

fn absolute(elf: &Elf<'_>, targets: &[u64], found: &mut Found) {
    // Only at a fixed address can code and constants hold one, which then has four bytes.
    let is_fixed = elf.header.e_type.get(LE) == elf::ET_EXEC;
    let (len, alignment) = if is_fixed { (4, 1) } else { (8, 8) };
    for (start, bytes) in code::windows(elf, move |it| is_fixed || it.writable, 7) {
        if found.len() > MOST_PLACES {
            return;
        }
        for &target in targets {
            let needle = target.to_le_bytes();
            let hits = memmem::find_iter(&bytes, &needle[..len]);
            let places = hits.map(|at| start.wrapping_add(at as u64));
            found.extend((places.filter(|it| it % alignment == 0)).map(|it| (target, it)));
        }
    }
    for relocation in Dynamic::of(elf).relocations().unwrap_or_default() {
        let target = relocation.r_addend.get(LE) as u64;
        if relocation.r_type(LE, false) == elf::R_X86_64_RELATIVE && targets.contains(&target) {
            found.insert((target, relocation.r_offset.get(LE)));
        }
    }
}
