//! VOP3P: operations on two halves at once, dot products, and moves of accumulator registers.

use super::Core;
use super::number::Type::{self, F32, I16, I32, U16, U32, U64};
use super::vector_opcodes::{IntegerFunction, fused, signed_dot, sum_fields};
use super::wave::{FIRST_VECTOR, LANES, Lanes, lanes_of};
use crate::fault::{Result, unknown};
use crate::{bit, bits};

enum Operation {
    Halves(Type, IntegerFunction),
    Dot(Type, IntegerFunction),
    /// The halves are the registers of a pair.
    Floats(fn(f64, f64, f64) -> f64),
    MovePair,
}
use Operation::{Dot, Floats, Halves, MovePair};

const ACCVGPR_READ: u32 = 88;
const ACCVGPR_WRITE: u32 = 89;

fn lookup(opcode: u32) -> Result<Operation> {
    Ok(match opcode {
        0 => Halves(I16, |a, b, c| a * b + c),
        1 => Halves(U16, |a, b, _| a * b),
        2 => Halves(I16, |a, b, _| a + b),
        3 => Halves(I16, |a, b, _| a - b),
        4 => Halves(U16, |a, b, _| b << (a & 15)),
        5 => Halves(U16, |a, b, _| b >> (a & 15)),
        6 => Halves(I16, |a, b, _| b >> (a & 15)),
        7 => Halves(I16, |a, b, _| a.max(b)),
        8 => Halves(I16, |a, b, _| a.min(b)),
        9 => Halves(U16, |a, b, c| a * b + c),
        10 => Halves(U16, |a, b, _| a + b),
        11 => Halves(U16, |a, b, _| a - b),
        12 => Halves(U16, |a, b, _| a.max(b)),
        13 => Halves(U16, |a, b, _| a.min(b)),
        38 => Dot(I32, |a, b, c| signed_dot(a, b, 16) + c),
        39 => Dot(U32, |a, b, c| sum_fields(a, b, 16, |a, b| a * b) + c),
        40 => Dot(I32, |a, b, c| signed_dot(a, b, 8) + c),
        41 => Dot(U32, |a, b, c| sum_fields(a, b, 8, |a, b| a * b) + c),
        42 => Dot(I32, |a, b, c| signed_dot(a, b, 4) + c),
        43 => Dot(U32, |a, b, c| sum_fields(a, b, 4, |a, b| a * b) + c),
        48 => Floats(fused),
        49 => Floats(|a, b, _| a * b),
        50 => Floats(|a, b, _| a + b),
        51 => MovePair,
        _ => return unknown("VOP3P opcode", opcode),
    })
}

impl Core<'_> {
    pub(super) fn vop3p(&mut self, word: u32) -> Result {
        let second = self.fetch()?;
        let (target, codes) = (bits(word, 0, 8), [0, 9, 18].map(|low| bits(second, low, 9)));
        let operation = match bits(word, 16, 7) {
            ACCVGPR_READ => {
                return self.copy_register(target, codes[0] + self.wave.first_accumulator);
            }
            ACCVGPR_WRITE => {
                return self.copy_register(target + self.wave.first_accumulator, codes[0]);
            }
            opcode => lookup(opcode)?,
        };
        let wide = matches!(operation, Floats(_) | MovePair);
        let half_width = if wide { 32 } else { 16 };
        let mut sources: [Lanes; 3] = [[0; LANES]; 3];
        for (lanes, code) in sources.iter_mut().zip(codes) {
            let is_constant = (128..FIRST_VECTOR).contains(&code);
            *lanes = self.lanes(code, if wide && !is_constant { U64 } else { U32 })?;
        }
        // For each half of the result, a bit for each source: take its high half; negate it.
        let selects = [
            bits(word, 11, 3),
            bits(second, 27, 2) | bits(word, 14, 1) << 2,
        ];
        let negates = [bits(second, 29, 3), bits(word, 8, 3)];
        let integer = |kind: Type, function: IntegerFunction, values: [u64; 3]| {
            let [a, b, c] = values.map(|value| kind.integer(value));
            let exact = function(a, b, c);
            kind.wrap(if bit(word, 15) {
                kind.saturate(exact)
            } else {
                exact
            })
        };
        for lane in lanes_of(self.wave.exec()) {
            let whole = [0, 1, 2].map(|index| sources[index][lane]);
            let inputs = |half: usize| {
                [0, 1, 2].map(|index| {
                    let value =
                        whole[index as usize] >> (half_width * bits(selects[half], index, 1));
                    value ^ u64::from(bits(negates[half], index, 1)) << (half_width - 1)
                })
            };
            let [low, high] = match operation {
                Halves(kind, function) => [0, 1].map(|half| integer(kind, function, inputs(half))),
                Dot(kind, function) => [integer(kind, function, whole), 0],
                Floats(function) => [0, 1].map(|half| {
                    let [a, b, c] = inputs(half).map(|value| F32.float(value));
                    let value = function(a, b, c);
                    F32.round(if bit(word, 15) {
                        value.clamp(0.0, 1.0)
                    } else {
                        value
                    })
                }),
                MovePair => [0, 1].map(|source| inputs(0)[source] & 0xffff_ffff),
            };
            self.wave
                .set_vector(target, wide, lane, low | high << half_width);
        }
        Ok(())
    }
}
