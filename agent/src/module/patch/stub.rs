//! Calling the stub (`sys/stub.rs`) from a patch, and finding the call again on a stopped thread's stack.

use std::sync::LazyLock;

use collector_common::SiteKind;

use super::pieces::{Decoded, Piece, Target};
use crate::sys::stub::{RED_ZONE, STUB};

pub(super) fn stub() -> &'static [Piece] {
    static PIECES: LazyLock<Vec<Piece>> = LazyLock::new(|| {
        let mut code = Decoded::all(&STUB, 0);
        code.retain(|it| !it.is_padding());
        let piece_at = |address| {
            let index = code.iter().position(|it| it.instruction.ip() == address);
            Target::Piece(index.expect("the stub jumps only within itself"))
        };
        code.iter().map(|it| it.to_piece(piece_at)).collect()
    });
    &PIECES
}

/// Calls the stub on behalf of `function`, which has so far pushed `depth` bytes. It leaves every
/// register and the stack as they were.
pub(super) fn call_of(stub: u64, kind: SiteKind, function: u64, depth: u32) -> Vec<Piece> {
    const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, RED_ZONE as u8];
    const PUSH_RAX: u8 = 0x50;
    const LEA_RAX: [u8; 3] = [0x48, 0x8d, 0x05];
    const PUSH: u8 = 0x68;
    let tag = depth << 8 | kind as u32;
    vec![
        Piece::plain(&SKIP_RED_ZONE),
        Piece::plain(&[PUSH_RAX]),
        Piece::linked(&LEA_RAX, Target::Address(function)),
        Piece::plain(&[&[PUSH][..], &tag.to_le_bytes()].concat()),
        Piece::linked(&[Piece::CALL], Target::Address(stub)),
    ]
}

/// What a thread that has stopped in the stub keeps on its stack.
pub(crate) struct StubFrame {
    pub(crate) kind: SiteKind,
    pub(crate) function: u64,
    /// The stack pointer at the function's first instruction.
    pub(crate) stack: u64,
    pub(crate) arguments: [u64; 2],
}

impl StubFrame {
    pub(crate) fn read(stack: u64, word_at: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        const FUNCTION: u64 = 48;
        const TAG: u64 = 128;
        const END: u64 = TAG + 16 + RED_ZONE;
        let word = |offset| word_at(stack.wrapping_add(offset));
        let tag = word(TAG)?;
        Some(Self {
            kind: (SiteKind::ALL.into_iter()).find(|&kind| kind as u8 == tag as u8)?,
            function: word(FUNCTION)?,
            stack: stack.wrapping_add(END).wrapping_add(tag >> 8),
            arguments: [word(FUNCTION + 8)?, word(FUNCTION + 16)?],
        })
    }
}
