//! Finding where code calls exec without the C library's function for it: with a `syscall`
//! instruction of its own, or through a function that makes any system call.
//!
//! Such a place has the call's number as a constant. From there the tracer looks at the thread's next
//! system calls, so a false find costs only time, as long as it is the start of an instruction.

use std::collections::BTreeSet;

use collector_common::SiteKind;
use iced_x86::{Code, Instruction, Mnemonic};

use super::Function;
use super::code::{self, FunctionStarts};
use super::dynamic::Dynamic;
use super::elf::Elf;

/// In more code than this, the search would take much of a hold. Such programs have threads as a rule.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;
const MAX_CANDIDATES: usize = 1 << 12;
const MOST_SITES: usize = 8;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// From the constant to the call, and from the start of a callee to its system call.
const REACH: u64 = 128;

/// `known` tells the functions that are sites already.
pub(super) fn sites(elf: &Elf<'_>, known: impl Fn() -> Vec<Function>) -> Vec<Function> {
    let code = elf.segments.iter().filter(|it| it.executable);
    if code.map(|it| it.file_len).fold(0, u64::saturating_add) > MAX_SEARCHED_BYTES {
        return Vec::new();
    }
    let slots = Dynamic::of(elf).slots_of("syscall");
    let numbers = [libc::SYS_execve, libc::SYS_execveat].map(|it| (it as u32).to_le_bytes());
    let candidates = numbers
        .iter()
        .flat_map(|it| code::find(elf, it).take(MAX_CANDIDATES));
    let ends = candidates.map(|constant| constant.wrapping_add(4));
    let ends: BTreeSet<_> = ends
        .filter(|&end| leads_to_system_call(elf, end, &slots))
        .collect();
    let Some(starts) = (!ends.is_empty())
        .then(|| FunctionStarts::of(elf))
        .flatten()
    else {
        return Vec::new();
    };
    let known = known();
    let site = |end: u64| {
        let holder = starts.exactly_around(elf, end)?.address;
        (known.iter().all(|it| it.address != holder)).then_some(())?;
        let code = code::decode(elf, holder, (end - holder).min(MAX_FUNCTION_BYTES));
        let last = code.last().filter(|it| it.next_ip() == end)?;
        let is_constant = matches!(
            last.code(),
            Code::Mov_r32_imm32 | Code::Mov_rm32_imm32 | Code::Mov_rm64_imm32
        );
        is_constant.then_some(Function {
            kind: SiteKind::RawExec,
            address: last.ip(),
        })
    };
    ends.into_iter()
        .take(8 * MOST_SITES)
        .filter_map(site)
        .take(MOST_SITES)
        .collect()
}

pub(super) fn leads_to_system_call(elf: &Elf<'_>, address: u64, slots: &BTreeSet<u64>) -> bool {
    let first_branch = |address| code::first_branch(&code::decode(elf, address, REACH));
    let makes_it = |branch: &Instruction| {
        branch.mnemonic() == Mnemonic::Syscall || code::goes_through(branch, slots)
    };
    let Some(branch) = first_branch(address) else {
        return false;
    };
    makes_it(&branch)
        || matches!(branch.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64)
            && first_branch(branch.near_branch_target()).is_some_and(|it| makes_it(&it))
}
