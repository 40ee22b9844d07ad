//! Decodes VOP1, VOP2 and VOPC, their SDWA and DPP variants, and VOP3 into one form.

use super::Core;
use super::dpp::Dpp;
use super::number::Type::{LaneBit, U32};
use super::vector::{Instruction, Part, Rest, Source};
use super::vector_opcodes::{self, Form, Operation, VOP1, VOP2};
use super::wave::{FIRST_VECTOR, LANES, LITERAL, VCC, lanes_of};
use crate::fault::{Result, unknown};
use crate::{bit, bits};

const SDWA: u32 = 249;
const DPP: u32 = 250;

const MADMK: u32 = VOP2 + 23;
const MADAK: u32 = VOP2 + 24;
const NOP: u32 = VOP1;
const READFIRSTLANE: u32 = VOP1 + 2;
const SWAP: u32 = VOP1 + 81;
const ACCVGPR_MOV: u32 = VOP1 + 82;
const READLANE: u32 = 649;
const WRITELANE: u32 = 650;

impl Core<'_> {
    fn operation(&self, opcode: u32) -> Result<Operation> {
        match vector_opcodes::lookup(opcode, self.wave.arch) {
            Some(operation) => Ok(operation),
            None => unknown("vector opcode (in VOP3 numbering)", opcode),
        }
    }

    pub(super) fn vector_short(&mut self, word: u32) -> Result {
        let (first, second, target) = (
            bits(word, 0, 9),
            FIRST_VECTOR + bits(word, 9, 8),
            bits(word, 17, 8),
        );
        let opcode = match bits(word, 25, 6) {
            0x3e => bits(word, 17, 8),
            0x3f => VOP1 + bits(word, 9, 8),
            opcode => VOP2 + opcode,
        };
        if self.move_registers(opcode, target, first, second)? {
            return Ok(());
        }
        let sources = match opcode {
            MADMK => [first, LITERAL, second],
            MADAK => [first, second, LITERAL],
            _ => [first, second, VCC],
        };
        let mut instruction = Instruction::new(self.operation(opcode)?, target, sources);
        match first {
            SDWA => decode_sdwa(&mut instruction, self.fetch()?),
            DPP => decode_dpp(&mut instruction, self.fetch()?),
            _ => {}
        }
        self.execute(instruction)
    }

    pub(super) fn vop3(&mut self, word: u32) -> Result {
        let second = self.fetch()?;
        let (opcode, target) = (bits(word, 16, 10), bits(word, 0, 8));
        let sources = [0, 9, 18].map(|low| bits(second, low, 9));
        if self.move_registers(opcode, target, sources[0], sources[1])? {
            return Ok(());
        }
        let operation = self.operation(opcode)?;
        let mut instruction = Instruction::new(operation, target, sources);
        instruction.clamp = bit(word, 15);
        instruction.output_scale = bits(second, 27, 2);
        // An operation that carries has its mask register where others have `abs` and `op_sel`.
        let carries = operation.form == Form::Carries;
        instruction.mask_target = if carries { bits(word, 8, 7) } else { target };
        for (source, index) in instruction.sources.iter_mut().zip(0..) {
            source.negate = bit(second, 29 + index);
            source.absolute = !carries && bit(word, 8 + index);
            if !carries && bit(word, 11 + index) {
                source.part = Part::half(true);
            }
        }
        if operation.form == Form::KeepsHalf {
            (instruction.part, instruction.rest) = (Part::half(bit(word, 14)), Rest::Kept);
        }
        self.execute(instruction)
    }

    /// Runs the opcodes that are no function of a lane's sources. False for any other.
    fn move_registers(
        &mut self,
        opcode: u32,
        target: u32,
        first: u32,
        second: u32,
    ) -> Result<bool> {
        let exec = self.wave.exec();
        match opcode {
            NOP => {}
            READFIRSTLANE | READLANE => {
                let lane = if opcode == READLANE {
                    self.scalar(second, U32)?
                } else {
                    exec.trailing_zeros().into()
                };
                let value = self.lanes(first, U32)?[lane as usize % LANES];
                self.wave.set_scalar(target, U32, value);
            }
            WRITELANE => {
                let (value, lane) = (self.scalar(first, U32)?, self.scalar(second, U32)?);
                self.wave
                    .set_vector(target, false, lane as usize % LANES, value);
            }
            SWAP => {
                let (a, b) = (
                    self.lanes(first, U32)?,
                    self.lanes(FIRST_VECTOR + target, U32)?,
                );
                for lane in lanes_of(exec) {
                    self.wave.set_vector(target, false, lane, a[lane]);
                    self.wave
                        .set_vector(first - FIRST_VECTOR, false, lane, b[lane]);
                }
            }
            ACCVGPR_MOV => self.copy_register(
                target + self.wave.first_accumulator,
                first + self.wave.first_accumulator,
            )?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn decode_sdwa(instruction: &mut Instruction, word: u32) {
    let registers = [bits(word, 0, 8), instruction.sources[1].code - FIRST_VECTOR];
    for (index, low) in [(0, 16), (1, 24)] {
        instruction.sources[index] = Source {
            code: registers[index] + if bit(word, low + 7) { 0 } else { FIRST_VECTOR },
            part: Part::selected(bits(word, low, 3)),
            sign_extend: bit(word, low + 3),
            negate: bit(word, low + 4),
            absolute: bit(word, low + 5),
        };
    }
    if instruction.operation.result != LaneBit {
        instruction.part = Part::selected(bits(word, 8, 3));
        instruction.rest = match bits(word, 11, 2) {
            0 => Rest::Zero,
            1 => Rest::Sign,
            _ => Rest::Kept,
        };
        instruction.clamp = bit(word, 13);
        instruction.output_scale = bits(word, 14, 2);
    } else if bit(word, 15) {
        instruction.mask_target = bits(word, 8, 7);
    }
}

fn decode_dpp(instruction: &mut Instruction, word: u32) {
    instruction.sources[0].code = FIRST_VECTOR + bits(word, 0, 8);
    for (source, low) in instruction.sources.iter_mut().zip([20, 22]) {
        (source.negate, source.absolute) = (bit(word, low), bit(word, low + 1));
    }
    instruction.dpp = Some(Dpp(word));
}
