//! Choosing the bytes of a function that a jump can replace.
//!
//! The first instruction is left alone. That is where a uprobe or a debugger puts its breakpoint,
//! and both would go on in the middle of a jump that stood there.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::pieces::{Decoded, JUMP_BYTES, Piece, Target, is_terminator};

pub(super) const PAGE: u64 = 4096;
/// A detour ends within this many bytes of its function's start.
pub(super) const REACH: u64 = 24;
/// How much of a function is searched for jumps back to its start.
pub(super) const SEARCHED_BYTES: u64 = 4096;
const FUNCTION_ALIGNMENT: u64 = 16;
const MAX_DEPTH: u32 = 1 << 20;

/// Bytes that a jump or a call replaces.
pub(super) struct Replaced {
    pub(super) address: u64,
    pub(super) original: Vec<u8>,
    pub(super) opcode: u8,
}

pub(super) struct Detour {
    pub(super) replaced: Vec<Replaced>,
    /// How far the stack has grown since the function's start.
    pub(super) depth: u32,
    /// What the replaced bytes did, and the way back.
    pub(super) sequel: Vec<Piece>,
}

impl Replaced {
    /// None across a page's end, where a killed agent could leave half of it written.
    fn new(address: u64, original: &[u8], opcode: u8) -> Option<Self> {
        let original = original.get(..JUMP_BYTES)?.into();
        (address % PAGE + JUMP_BYTES as u64 <= PAGE).then_some(Self {
            address,
            original,
            opcode,
        })
    }
}

impl Detour {
    /// In the function whose code is `bytes`, as early as it can be.
    pub(super) fn within(bytes: &[u8], function: u64) -> Option<Self> {
        let code = Decoded::all(bytes, function);
        let targets = code.iter().map(|it| it.instruction.near_branch_target());
        let entered = targets.filter(|&target| target > function).min();
        let limit = (function.saturating_add(REACH)).min(entered.unwrap_or(u64::MAX));
        let at = |index: usize, depth| {
            let (detour, end) = Self::at(code.get(index..)?, bytes, function, depth)?;
            (end <= limit).then_some(detour)
        };
        // Such a function has no other instruction. A breakpoint silences its jump, without harm.
        if matches!(bytes, [0xc3 | Piece::JUMP, ..]) {
            return at(0, 0);
        }
        let mut depth = 0;
        for (index, passed) in code.iter().enumerate().take(REACH as usize) {
            depth = pushed_by(&passed.instruction)?.checked_add(depth)?;
            if let Some(detour) = at(index + 1, depth).filter(|_| depth < MAX_DEPTH) {
                return Some(detour);
            }
        }
        None
    }

    /// For a site in the middle of a function, where any later instruction may be a jump's target.
    /// No probe is ever put at such a site.
    pub(super) fn in_place_of_first(bytes: &[u8], address: u64) -> Option<Self> {
        let code = Decoded::all(bytes, address);
        Some(Self::at(code.get(..1)?, bytes, address, 0)?.0)
    }

    /// At each direct call of an empty function, which leaves its one instruction to breakpoints.
    /// `segment` is the code at `start`. None if it has no such call, or one that is too short.
    pub(super) fn at_callers(segment: &[u8], start: u64, function: u64) -> Option<Self> {
        let own = function.checked_sub(start)? as usize;
        let near = own.saturating_sub(130)..segment.len().min(own + 130);
        let is_short_branch = |at: usize| {
            matches!(segment[at..], [0xeb | 0x70..=0x7f, distance, ..]
                if (at + 2).wrapping_add_signed((distance as i8).into()) == own)
        };
        if near.into_iter().any(is_short_branch) {
            return None;
        }
        let leads_here = |at: &usize| {
            let distance = segment[at + 1..].first_chunk().copied();
            let distance = distance.map(|bytes| i32::from_le_bytes(bytes) as isize);
            distance.is_some_and(|it| (at + JUMP_BYTES).wrapping_add_signed(it) == own)
        };
        let mut conditional = memchr::memchr_iter(0x0f, segment).map(|at| at + 1);
        if conditional.any(|at| matches!(segment.get(at), Some(0x80..=0x8f)) && leads_here(&at)) {
            return None;
        }
        let calls = memchr::memchr2_iter(Piece::CALL, Piece::JUMP, segment).filter(leads_here);
        let replaced =
            calls.map(|at| Replaced::new(start + at as u64, &segment[at..], segment[at]));
        Some(Self {
            replaced: (replaced.collect::<Option<Vec<_>>>()).filter(|it| !it.is_empty())?,
            depth: 0,
            sequel: vec![Piece::jump(function)],
        })
    }

    /// At the first of `code`. Also returns the end of the instructions that it takes.
    fn at(code: &[Decoded<'_>], bytes: &[u8], function: u64, depth: u32) -> Option<(Self, u64)> {
        let first = &code.first()?.instruction;
        let (start, end) = (first.ip(), first.ip().checked_add(JUMP_BYTES as u64)?);
        let detour = |opcode, depth, sequel| {
            let original = &bytes[(start - function) as usize..];
            Some(Self {
                replaced: vec![Replaced::new(start, original, opcode)?],
                depth,
                sequel,
            })
        };
        // A call stays a call, so that the stack can be unwound from its callee.
        if let [Piece::CALL, _, _, _, _] = code[0].bytes {
            let sequel = vec![Piece::jump(first.near_branch_target())];
            return Some((detour(Piece::CALL, depth.checked_add(8)?, sequel)?, end));
        }
        let taken = &code[..code.partition_point(|it| it.instruction.ip() < end)];
        let taken_end = taken.last()?.instruction.next_ip();
        let last = (taken.iter()).position(|it| is_terminator(&it.instruction));
        let (moved, rest) = taken.split_at(last.map_or(taken.len(), |last| last + 1));
        let moved_end = moved.last()?.instruction.next_ip();
        let is_padded = rest.iter().all(Decoded::is_padding)
            && end <= moved_end.checked_next_multiple_of(FUNCTION_ALIGNMENT)?;
        if !is_padded || taken_end < end || !moved.iter().all(|it| can_move(&it.instruction)) {
            return None;
        }
        let mut sequel: Vec<_> = (moved.iter().map(|it| it.to_piece(Target::Address))).collect();
        sequel.extend(last.is_none().then(|| Piece::jump(moved_end)));
        Some((detour(Piece::JUMP, depth, sequel)?, moved_end.max(end)))
    }
}

fn can_move(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        || instruction.mnemonic() == Mnemonic::Syscall
        || instruction.is_jcc_short_or_near()
        || is_terminator(instruction)
}

/// The bytes that an instruction takes of the stack. None unless it may run before the hold: it
/// goes straight on, and leaves the first two arguments as they are.
fn pushed_by(instruction: &Instruction) -> Option<u32> {
    let pushed = match instruction.code() {
        Code::Push_r64 => Some(8),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32
            if instruction.op0_register() == Register::RSP =>
        {
            instruction.immediate(1).try_into().ok()
        }
        _ => None,
    };
    let mut factory = InstructionInfoFactory::new();
    let disturbs = factory
        .info(instruction)
        .used_registers()
        .iter()
        .any(|used| {
            let register = used.register().full_register();
            [Register::RDI, Register::RSI, Register::RSP].contains(&register)
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        });
    pushed.or((instruction.flow_control() == FlowControl::Next && !disturbs).then_some(0))
}
