//! Recognising code that lays a copy of memory over the original, as it does to get huge pages.

use std::collections::BTreeSet;

use iced_x86::{Instruction, Mnemonic};

use super::code::{self, first_branch, goes_through};
use super::dynamic::Dynamic;
use super::elf::Elf;

/// `mov ecx, MREMAP_MAYMOVE | MREMAP_FIXED`. An allocator's `mremap` has only the first flag.
const FIXED_FLAGS: [u8; 5] = [0xb9, 3, 0, 0, 0];
/// From there to the call, and from the start of `mremap` to its system call.
const REACH: u64 = 96;
const MAX_CANDIDATES: usize = 1 << 16;

/// Whether it calls `mremap` with a fixed destination.
pub(super) fn remaps_in_place(elf: &Elf<'_>) -> bool {
    let dynamic = Dynamic::of(elf);
    let slots = dynamic.slots_of("mremap");
    if slots.is_empty() && dynamic.needs_libraries() {
        return false;
    }
    let mut candidates = code::find(elf, &FIXED_FLAGS).take(MAX_CANDIDATES);
    candidates.any(|address| {
        first_branch(&code::decode(elf, address, REACH))
            .is_some_and(|call| goes_through(&call, &slots) || is_mremap(elf, &call, &slots))
    })
}

/// `call` may lead to an entry of the PLT, or to a static executable's own function.
fn is_mremap(elf: &Elf<'_>, call: &Instruction, slots: &BTreeSet<u64>) -> bool {
    let code = code::decode(elf, call.near_branch_target(), REACH);
    let is_number = |it: &Instruction| code::constant(it) == Some(libc::SYS_mremap as u64);
    first_branch(&code).is_some_and(|jump| goes_through(&jump, slots))
        || code.iter().any(is_number) && code.iter().any(|it| it.mnemonic() == Mnemonic::Syscall)
}
