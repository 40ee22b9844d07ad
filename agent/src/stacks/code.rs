//! What a function's instructions tell that its line table does not.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// How a function was compiled, to judge by its own code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    Unoptimized,
    Optimized,
    /// It has atomic counters and stores a parameter first. Optimised code does so only to take
    /// that one's address.
    LikelyUnoptimized,
    /// With atomic counters and a frame pointer, one with no parameters may be the same either way.
    Either,
}

/// At -O0 clang sets up a frame pointer and saves no other register. It increments a counter in
/// three instructions, or else with a lock once it has stored the parameters.
pub(super) fn look_of(code: &[u8]) -> Look {
    let instructions = || {
        let decoder = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        decoder.skip_while(|it| it.code() == Code::Endbr64)
    };
    let is_on_frame_pointer = |instruction: Option<Instruction>, mnemonic| {
        instruction
            .is_some_and(|it| it.mnemonic() == mnemonic && it.op0_register() == Register::RBP)
    };
    let adds_in_place = |it: Instruction| {
        matches!(it.mnemonic(), Mnemonic::Inc | Mnemonic::Add)
            && it.op0_kind() == OpKind::Memory
            && !it.has_lock_prefix()
    };
    let mut rest = instructions();
    let fits = is_on_frame_pointer(rest.next(), Mnemonic::Push)
        && is_on_frame_pointer(rest.next(), Mnemonic::Mov)
        && (rest.next()).is_some_and(|it| it.mnemonic() != Mnemonic::Push && !adds_in_place(it))
        && !rest.any(adds_in_place);
    let writes = |it: &Instruction| it.op0_kind() == OpKind::Memory;
    match instructions().find(writes) {
        _ if !fits => Look::Optimized,
        Some(first) if first.has_lock_prefix() => Look::Either,
        Some(_) if instructions().any(|it| it.has_lock_prefix()) => Look::LikelyUnoptimized,
        Some(_) => Look::Unoptimized,
        None => Look::Either,
    }
}

/// The addresses and the target of each direct call in `code`, which begins at `start`.
pub(super) fn calls(code: &[u8], start: u64) -> impl Iterator<Item = (Range<u64>, u64)> {
    let instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let calls = instructions.filter(|it| it.code() == Code::Call_rel32_64);
    calls.map(|it| (it.ip()..it.next_ip(), it.near_branch_target()))
}
