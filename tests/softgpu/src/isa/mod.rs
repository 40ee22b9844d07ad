//! An interpreter for the instruction set of gfx90a and gfx942.
//!
//! Encodings follow AMD's "CDNA2 Instruction Set Architecture"; the comments in the opcode tables
//! give the names that `llvm-objdump` prints. An instruction finishes before the next one starts.

mod access;
mod dpp;
mod flat;
mod lds;
mod number;
mod packed;
mod scalar;
mod scalar_control;
mod vector;
mod vector_encoding;
mod vector_opcodes;
mod wave;

pub use flat::PRIVATE_BUFFER_FLAGS;
pub use wave::{LANES, State, Wave};

use crate::bits;
use crate::fault::{Fault, Result, unknown};
use crate::memory::{Memory, Segment};

const INSTRUCTIONS_A_TURN: usize = 2000;

/// A wave with everything that it can reach.
struct Core<'a> {
    wave: &'a mut Wave,
    memory: &'a mut Memory,
    lds: &'a mut Segment,
    /// The constant that follows the current instruction, once an operand has asked for it.
    literal: Option<u32>,
}

/// Runs `wave` until it ends, waits, or has had its turn.
pub fn run(wave: &mut Wave, memory: &mut Memory, lds: &mut Segment) -> Result {
    wave.state = State::Running;
    let mut core = Core {
        wave,
        memory,
        lds,
        literal: None,
    };
    for _ in 0..INSTRUCTIONS_A_TURN {
        let pc = core.wave.pc;
        core.step().map_err(|cause| core.blame(cause, pc))?;
        if core.wave.state != State::Running {
            break;
        }
    }
    Ok(())
}

impl Core<'_> {
    fn fetch(&mut self) -> Result<u32> {
        let word = self.memory.load32(self.wave.pc)?;
        self.wave.pc += 4;
        Ok(word)
    }

    fn step(&mut self) -> Result {
        self.literal = None;
        let word = self.fetch()?;
        match bits(word, 23, 9) {
            0x000..=0x0ff => self.vector_short(word),
            0x100..=0x15f => self.sop2(word),
            0x160..=0x17c => self.sopk(word),
            0x17d => self.sop1(word),
            0x17e => self.sopc(word),
            0x17f => self.sopp(word),
            0x180..=0x187 => self.smem(word),
            0x1a0..=0x1a6 => self.vop3(word),
            0x1a7 => self.vop3p(word),
            0x1b0..=0x1b7 => self.ds(word),
            0x1b8..=0x1bf => self.flat(word),
            0x1c0..=0x1c7 => self.mubuf(word),
            _ => unknown("instruction encoding", bits(word, 26, 6)),
        }
    }

    fn blame(&mut self, cause: Fault, pc: u64) -> Fault {
        let Ok(first) = self.memory.load32(pc) else {
            return cause;
        };
        let is_long = bits(first, 30, 2) == 3 || self.wave.pc == pc + 8;
        let second = self.memory.load32(pc + 4).ok().filter(|_| is_long);
        let bytes = [first].into_iter().chain(second).flat_map(u32::to_le_bytes);
        let bytes = bytes
            .map(|byte| format!("{byte:#04x}"))
            .collect::<Vec<_>>()
            .join(",");
        Fault::Instruction {
            cause: Box::new(cause),
            bytes,
            pc,
        }
    }
}
