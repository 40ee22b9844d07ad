//! Whether a code object's counters are incremented atomically. No flag or symbol records that, so
//! the instructions tell.
//!
//! clang puts a counter's address into two scalar registers with `s_getpc_b64` and `s_add_u32`.
//! An atomic build then gives them to an atomic add, and any other to a load and a store. The
//! instructions' lengths are not decoded, so a constant can pass for an instruction. That is why
//! the majority of increments decides.

use object::LittleEndian as LE;

use super::elf::Elf;
use super::gpu_name::gpu_name;
use crate::format::Layout;

/// How much of the code is looked at. It has thousands of increments.
const MAX_CODE_BYTES: u64 = 256 << 10;
/// How far from `s_getpc_b64` the addition, and then the use of the address, are looked for.
const WORDS_TO_ADDITION: usize = 4;
const WORDS_TO_USE: usize = 48;

/// The opcodes of one generation of GPUs, from AMD's ISA manuals.
struct Encoding {
    /// The start of its GPUs' names.
    family: &'static str,
    get_pc: u32,
    /// Of `s_endpgm`, `s_branch`, and the first and the last of the conditional branches.
    end: u32,
    branch: u32,
    conditional_branches: [u32; 2],
    /// Of 64 and of 128 bits, since neighbouring counters can be stored together.
    stores: [u32; 2],
    atomic_add: u32,
    /// The opcode and the scalar base of a global memory instruction.
    global: fn([u32; 2]) -> Option<(u32, u32)>,
}

#[rustfmt::skip]
const ENCODINGS: [Encoding; 4] = [
    Encoding {
        family: "gfx9", get_pc: 0x1c, end: 1, branch: 2, conditional_branches: [4, 9],
        stores: [0x1d, 0x1f], atomic_add: 0x62, global: |words| global_as_flat(words, 14),
    },
    Encoding {
        family: "gfx10", get_pc: 0x1f, end: 1, branch: 2, conditional_branches: [4, 9],
        stores: [0x1d, 0x1e], atomic_add: 0x52, global: |words| global_as_flat(words, 14),
    },
    Encoding {
        family: "gfx11", get_pc: 0x47, end: 0x30, branch: 0x20, conditional_branches: [0x21, 0x26],
        stores: [0x1b, 0x1d], atomic_add: 0x43, global: |words| global_as_flat(words, 16),
    },
    Encoding {
        family: "gfx12", get_pc: 0x47, end: 0x30, branch: 0x20, conditional_branches: [0x21, 0x26],
        stores: [0x1b, 0x1d], atomic_add: 0x43,
        global: |[word, _]| (word >> 24 == 0xee).then_some((word >> 14 & 0xff, word & 0x7f)),
    },
];

fn global_as_flat([first, second]: [u32; 2], segment_shift: u32) -> Option<(u32, u32)> {
    const GLOBAL_SEGMENT: u32 = 2;
    let is_global = first >> 26 == 0x37 && first >> segment_shift & 3 == GLOBAL_SEGMENT;
    is_global.then_some((first >> 18 & 0x7f, second >> 16 & 0x7f))
}

/// False also if the instructions do not tell. The `file`, if there is one, spares a slow read of
/// GPU memory.
pub(super) fn are_non_atomic(image: &Elf<'_>, file: Option<&[u8]>, layout: &Layout) -> bool {
    let look = || {
        let target = gpu_name(image.header.e_flags.get(LE));
        let encoding = (ENCODINGS.iter()).find(|it| target.starts_with(it.family))?;
        let text = image.segments.iter().find(|it| it.executable)?;
        let (start, len) = (text.address, text.file_len.min(MAX_CODE_BYTES));
        let bytes = match file {
            Some(file) => (file.get(text.file_offset as usize..)?.get(..len as usize)?).to_vec(),
            None => image.bytes_at(start, len)?,
        };
        let code: Vec<_> = (bytes.as_chunks().0.iter().copied())
            .map(u32::from_le_bytes)
            .collect();
        let (mut plain, mut atomic) = (0, 0);
        for at in 0..code.len() {
            let Some((register, distance, rest)) = encoding.relative_address(&code[at..]) else {
                continue;
            };
            let next_instruction = start.wrapping_add(4 * (at as u64 + 1));
            let address = next_instruction.wrapping_add_signed(distance.into());
            if layout.counter_region().offset_of(address, 8).is_some() {
                match encoding.is_used_atomically(register, rest) {
                    Some(true) => atomic += 1,
                    Some(false) => plain += 1,
                    None => {}
                }
            }
        }
        Some(plain > atomic)
    };
    // Every lane stores the same value into a single-byte counter, so none is lost.
    !layout.version.has_byte_counters() && look() == Some(true)
}

impl Encoding {
    /// If `code` starts by computing an address: its register, its distance, and the code after.
    fn relative_address<'a>(&self, code: &'a [u32]) -> Option<(u32, i32, &'a [u32])> {
        const ONE_SOURCE: u32 = 0xbe80_0000;
        const ADD_LITERAL: u32 = 0x8000_ff00;
        let register = code[0] >> 16 & 0x7f;
        if code[0] != ONE_SOURCE | register << 16 | self.get_pc << 8 {
            return None;
        }
        let addition = ADD_LITERAL | register << 16 | register;
        let at = (code.iter().take(1 + WORDS_TO_ADDITION)).position(|&word| word == addition)?;
        let (&distance, rest) = code[at + 1..].split_first()?;
        Some((register, distance as i32, rest))
    }

    /// By the first instruction that writes through `register`, if one does before a branch.
    fn is_used_atomically(&self, register: u32, code: &[u32]) -> Option<bool> {
        let straight = code.windows(2).take(WORDS_TO_USE);
        let mut straight = straight.take_while(|words| !self.is_branch(words[0]));
        straight.find_map(|words| match (self.global)([words[0], words[1]])? {
            (_, base) if base != register => None,
            (opcode, _) if opcode == self.atomic_add => Some(true),
            (opcode, _) => self.stores.contains(&opcode).then_some(false),
        })
    }

    fn is_branch(&self, word: u32) -> bool {
        const PROGRAM_CONTROL: u32 = 0x17f;
        let (opcode, [first, last]) = (word >> 16 & 0x7f, self.conditional_branches);
        word >> 23 == PROGRAM_CONTROL
            && ([self.end, self.branch].contains(&opcode) || (first..=last).contains(&opcode))
    }
}
