//! A library's code as whole functions. A probe in the middle of an instruction would change the
//! program, so every address given out here comes from decoding a function, as the unwinder's
//! tables bound it, from its first byte to exactly its last.

use std::collections::{BTreeSet, HashMap};

use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use memchr::memmem;
use object::{LittleEndian as LE, elf};

use crate::module::code::{FunctionStarts, decode};
use crate::module::dynamic::{Dynamic, is_defined};
use crate::module::elf::Elf;

/// A module's constructor that registers a hundred thousand kernels is about half of this.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;
const WINDOW_BYTES: u64 = 1 << 20;
/// How far the callers of a function that ends by jumping to an import are followed up.
const MAX_TAIL_CALLS: usize = 3;

pub(super) struct Program<'a> {
    pub(super) elf: &'a Elf<'a>,
    starts: FunctionStarts,
    /// What the dynamic linker stores at an address, where that is in this file.
    pointers: HashMap<u64, u64>,
    dynamic: &'a Dynamic<'a>,
}

/// An instruction that calls, and the one that the call returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallSite {
    pub(super) call: u64,
    pub(super) next: u64,
}

impl<'a> Program<'a> {
    pub(super) fn of(elf: &'a Elf<'a>, dynamic: &'a Dynamic<'a>) -> Option<Self> {
        let symbols = dynamic.symbols().unwrap_or_default();
        let pointers = dynamic.all_relocations().filter_map(|relocation| {
            let base = match relocation.r_type(LE, false) {
                elf::R_X86_64_RELATIVE => 0,
                elf::R_X86_64_64 | elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => {
                    let symbol = symbols.get(relocation.r_sym(LE, false) as usize);
                    symbol.filter(|it| is_defined(it))?.st_value.get(LE)
                }
                _ => return None,
            };
            let value = base.wrapping_add_signed(relocation.r_addend.get(LE));
            Some((relocation.r_offset.get(LE), value))
        });
        Some(Self {
            elf,
            starts: FunctionStarts::of(elf)?,
            pointers: pointers.collect(),
            dynamic,
        })
    }

    pub(super) fn pointer_at(&self, address: u64) -> Option<u64> {
        self.pointers.get(&address).copied()
    }

    pub(super) fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.starts.exactly_around(self.elf, address)?.address)
    }

    /// The instructions of the function that holds `address`.
    pub(super) fn function(&self, address: u64) -> Option<Vec<Instruction>> {
        let region = self.starts.exactly_around(self.elf, address)?;
        if region.len > MAX_FUNCTION_BYTES || !self.elf.segment_at(address)?.executable {
            return None;
        }
        let instructions = decode(self.elf, region.address, region.len);
        (instructions.last()?.next_ip() == region.end()).then_some(instructions)
    }

    /// The slot through which the code at `address` jumps, if it is an entry of the PLT.
    pub(super) fn slot_of_stub(&self, address: u64) -> Option<u64> {
        let mut instructions = decode(self.elf, address, 16).into_iter();
        let first = instructions.find(|it| it.code() != Code::Endbr64)?;
        slot_of(&first).filter(|_| first.mnemonic() == Mnemonic::Jmp)
    }

    /// The calls that end up in the imported function `name`.
    pub(super) fn calls_of(&self, name: &str) -> BTreeSet<CallSite> {
        let slots = self.dynamic.slots_of(name);
        let mut hits = Vec::new();
        if !slots.is_empty() {
            hits.extend(self.references(&[0xff, 0x15], &slots));
            hits.extend(self.references(&[0xff, 0x25], &slots));
        }
        let mut calls = BTreeSet::new();
        let mut targets = slots.clone();
        for _ in 0..=MAX_TAIL_CALLS {
            let mut jumpers = BTreeSet::new();
            let mut decoded: Vec<Instruction> = Vec::new();
            hits.sort_unstable();
            for hit in hits {
                if self.is_in_plt(hit) {
                    // An entry may begin with `endbr64`, and its jump with `bnd`.
                    let entries = [0, 1, 4, 5].map(|back| hit.wrapping_sub(back)).into_iter();
                    let is_entry =
                        |&it: &u64| self.slot_of_stub(it).is_some_and(|it| slots.contains(&it));
                    jumpers.extend(entries.filter(is_entry));
                    continue;
                }
                if decoded.last().is_none_or(|last| last.next_ip() <= hit) {
                    decoded = self.function(hit).unwrap_or_default();
                }
                let Some(found) = decoded.get(decoded.partition_point(|it| it.next_ip() <= hit))
                else {
                    continue;
                };
                let target = slot_of(found).or(branch_target(found));
                match found.mnemonic() {
                    _ if !target.is_some_and(|target| targets.contains(&target)) => {}
                    Mnemonic::Call => drop(calls.insert(CallSite {
                        call: found.ip(),
                        next: found.next_ip(),
                    })),
                    _ => drop(jumpers.insert(decoded[0].ip())),
                }
            }
            if jumpers.is_empty() {
                break;
            }
            hits = self.references(&[0xe8], &jumpers);
            hits.extend(self.references(&[0xe9], &jumpers));
            targets = jumpers;
        }
        calls
    }

    /// lld gives the PLT no unwinding entry, and GNU ld one for all of it.
    fn is_in_plt(&self, address: u64) -> bool {
        self.start_of(address).is_none_or(|start| {
            let mut first = decode(self.elf, start, 16).into_iter();
            (first.find(|it| it.code() != Code::Endbr64))
                .is_some_and(|it| slot_of(&it).is_some() && it.mnemonic() != Mnemonic::Call)
        })
    }

    /// Where the bytes look like `opcode` with the distance to one of `targets`.
    fn references(&self, opcode: &[u8], targets: &BTreeSet<u64>) -> Vec<u64> {
        let len = opcode.len() as u64 + 4;
        let (Some(&lowest), Some(&highest)) = (targets.first(), targets.last()) else {
            return Vec::new();
        };
        let mut hits = Vec::new();
        // Real files have one segment of code, or a second that a post-link optimiser added.
        for segment in self.elf.segments.iter().filter(|it| it.executable).take(2) {
            let code = segment.in_file();
            for start in (code.address..code.end()).step_by(WINDOW_BYTES as usize) {
                let Some(bytes) = self.elf.bytes_from(start, WINDOW_BYTES + len - 1) else {
                    break;
                };
                hits.extend(memmem::find_iter(&bytes, opcode).filter_map(|at| {
                    let distance = i32::from_le_bytes(*bytes[at + opcode.len()..].first_chunk()?);
                    let address = start + at as u64;
                    let target = address
                        .wrapping_add(len)
                        .wrapping_add_signed(distance.into());
                    (lowest <= target && target <= highest && targets.contains(&target))
                        .then_some(address)
                }));
            }
        }
        hits
    }
}

/// The address of the pointer that a `call`, `jmp` or `push` reads.
pub(super) fn slot_of(instruction: &Instruction) -> Option<u64> {
    let reads_pointer = matches!(
        instruction.code(),
        Code::Call_rm64 | Code::Jmp_rm64 | Code::Push_rm64
    );
    (reads_pointer && instruction.is_ip_rel_memory_operand())
        .then(|| instruction.ip_rel_memory_address())
}

/// Where a direct call or jump leads.
pub(super) fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}
