//! Runs a decoded vector instruction in each active lane.

use std::cmp::Ordering;

use super::Core;
use super::dpp::Dpp;
use super::number::Type::{self, F32, F64, LaneBit, U32};
use super::number::sign_extend;
use super::vector_opcodes::{Form, Function, Operation};
use super::wave::{FIRST_VECTOR, Lanes, M0, VCC, lanes_of};
use crate::fault::Result;
use crate::{bit, bits};

/// A byte or a half of a register, or all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    shift: u32,
    width: u32,
}

impl Part {
    const WHOLE: Self = Self {
        shift: 0,
        width: 64,
    };

    pub fn half(high: bool) -> Self {
        Self {
            shift: 16 * u32::from(high),
            width: 16,
        }
    }

    /// The part that an SDWA selector names.
    pub fn selected(selector: u32) -> Self {
        match selector {
            0..=3 => Self {
                shift: 8 * selector,
                width: 8,
            },
            4 | 5 => Self::half(selector == 5),
            _ => Self::WHOLE,
        }
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    fn extend(self, value: u64, signed: bool) -> u64 {
        if signed {
            sign_extend(value.into(), self.width.into()) as u64
        } else {
            value & self.mask()
        }
    }
}

/// What becomes of the bits of the destination outside the part that is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Zero,
    Sign,
    Kept,
}

#[derive(Clone, Copy)]
pub struct Source {
    pub code: u32,
    pub part: Part,
    pub sign_extend: bool,
    pub absolute: bool,
    pub negate: bool,
}

pub struct Instruction {
    pub operation: Operation,
    pub sources: [Source; 3],
    pub target: u32,
    /// The scalar pair that takes a comparison or the carries.
    pub mask_target: u32,
    pub part: Part,
    pub rest: Rest,
    pub clamp: bool,
    /// The `omod` field.
    pub output_scale: u32,
    pub dpp: Option<Dpp>,
}

impl Instruction {
    pub fn new(operation: Operation, target: u32, codes: [u32; 3]) -> Self {
        let sources = codes.map(|code| Source {
            code,
            part: Part::WHOLE,
            sign_extend: false,
            absolute: false,
            negate: false,
        });
        Self {
            operation,
            sources,
            target,
            mask_target: VCC,
            part: Part::WHOLE,
            rest: Rest::Zero,
            clamp: false,
            output_scale: 0,
            dpp: None,
        }
    }

    /// One lane's result, and its bit of the mask.
    fn evaluate(&self, [a, b, c]: [u64; 3]) -> (u64, bool) {
        let Operation {
            result,
            sources: [first, second, third],
            function,
            ..
        } = self.operation;
        match function {
            Function::Integer(function) => {
                let exact = function(first.integer(a), second.integer(b), third.integer(c));
                let saturated = result.saturate(exact);
                (
                    result.wrap(if self.clamp { saturated } else { exact }),
                    saturated != exact,
                )
            }
            Function::Float(function) => {
                let value = function(first.float(a), second.float(b), third.float(c));
                let scaled = value * [1.0, 2.0, 4.0, 0.5][self.output_scale as usize];
                let clamped = if scaled.is_nan() {
                    0.0
                } else {
                    scaled.clamp(0.0, 1.0)
                };
                (
                    result.round(if self.clamp && matches!(result, F32 | F64) {
                        clamped
                    } else {
                        scaled
                    }),
                    false,
                )
            }
            Function::Compare(outcomes) => {
                let order = match first {
                    F32 | F64 => first.float(a).partial_cmp(&second.float(b)),
                    _ => Some(first.integer(a).cmp(&second.integer(b))),
                };
                let outcome = match order {
                    Some(Ordering::Less) => 0,
                    Some(Ordering::Equal) => 1,
                    Some(Ordering::Greater) => 2,
                    None => 3,
                };
                (0, bit(outcomes, outcome))
            }
        }
    }
}

impl Source {
    fn modify(self, lanes: &mut Lanes, kind: Type) {
        if self.part == Part::WHOLE && !self.absolute && !self.negate {
            return;
        }
        let sign = 1 << (kind.width() - 1);
        let (cleared, flipped) = (
            sign * u64::from(self.absolute),
            sign * u64::from(self.negate),
        );
        for value in lanes {
            *value = self
                .part
                .extend(*value >> self.part.shift, self.sign_extend)
                & !cleared
                ^ flipped;
        }
    }
}

impl Core<'_> {
    pub(super) fn execute(&mut self, mut instruction: Instruction) -> Result {
        let Operation {
            result,
            sources: kinds,
            form,
            ..
        } = instruction.operation;
        if form == Form::Accumulates {
            instruction.sources[2].code = FIRST_VECTOR + instruction.target;
        }
        if self.wave.indexing {
            add_index(&mut instruction, self.wave.scalars[M0 as usize]);
        }
        let Instruction {
            sources,
            target,
            part,
            rest,
            ..
        } = instruction;
        let mut a = self.lanes(sources[0].code, kinds[0])?;
        let mut b = self.lanes(sources[1].code, kinds[1])?;
        let mut c = self.lanes(sources[2].code, kinds[2])?;
        let mut active = self.wave.exec();
        if let Some(dpp) = instruction.dpp {
            (a, active) = dpp.shuffle(&a, active)?;
        }
        for (index, lanes) in [&mut a, &mut b, &mut c].into_iter().enumerate() {
            sources[index].modify(lanes, kinds[index]);
        }
        let mut mask = 0;
        for lane in lanes_of(active) {
            let (value, flag) = instruction.evaluate([a[lane], b[lane], c[lane]]);
            mask |= u64::from(flag) << lane;
            if result != LaneBit {
                let mut value = part.extend(value, rest == Rest::Sign) << part.shift;
                if rest == Rest::Kept {
                    value |= self.wave.vector(target, false, lane) & !(part.mask() << part.shift);
                }
                self.wave.set_vector(target, result.is_wide(), lane, value);
            }
        }
        if result == LaneBit || form == Form::Carries {
            self.wave.set_scalar(instruction.mask_target, LaneBit, mask);
        }
        if form == Form::WritesExec {
            self.wave.set_exec(mask);
        }
        Ok(())
    }

    pub(super) fn copy_register(&mut self, target: u32, source: u32) -> Result {
        let values = self.lanes(source, U32)?;
        for lane in lanes_of(self.wave.exec()) {
            self.wave.set_vector(target, false, lane, values[lane]);
        }
        Ok(())
    }
}

/// After `s_set_gpr_idx_on`, M0 holds an offset and says which registers get it.
fn add_index(instruction: &mut Instruction, m0: u32) {
    let offset = bits(m0, 0, 8);
    for (source, enable) in instruction.sources.iter_mut().zip(12..) {
        if bit(m0, enable) && source.code >= FIRST_VECTOR {
            source.code += offset;
        }
    }
    if bit(m0, 15) {
        instruction.target += offset;
    }
}
