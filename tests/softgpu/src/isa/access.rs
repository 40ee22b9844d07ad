//! One lane's load, store or atomic, whichever encoding asked for it.

use super::Core;
use super::number::Type::{self, F32, F64, I32, I64, U32, U64};
use super::number::sign_extend;
use crate::fault::Result;
use crate::memory::Place;
use crate::topology::{APERTURE_MASK, LDS_APERTURE, PRIVATE_APERTURE};

/// Where a value narrower than a register sits in it.
#[derive(Clone, Copy)]
pub enum Slot {
    Whole,
    LowHalf,
    HighHalf,
}

/// The integer ones are in the order of their FLAT and MUBUF opcodes.
#[derive(Clone, Copy, strum::FromRepr)]
pub enum Atomic {
    Swap,
    /// Stores the first operand if memory equals the second.
    CompareSwap,
    Add,
    Subtract,
    SignedMin,
    UnsignedMin,
    SignedMax,
    UnsignedMax,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    FloatAdd,
}

/// Sizes are in bytes.
#[derive(Clone, Copy)]
pub enum Access {
    Load {
        size: u32,
        signed: bool,
        slot: Slot,
    },
    Store {
        size: u32,
        slot: Slot,
    },
    Atomic {
        atomic: Atomic,
        wide: bool,
        returns: bool,
    },
}

impl Access {
    pub fn load(size: u32) -> Self {
        Self::Load {
            size,
            signed: false,
            slot: Slot::Whole,
        }
    }

    pub fn store(size: u32) -> Self {
        Self::Store {
            size,
            slot: Slot::Whole,
        }
    }

    /// Both encodings list the byte and short loads into a half (`d16`) as u8, i8, u16, each to
    /// the low half and then the high.
    pub fn load_half(index: u32) -> Self {
        let slot = if index.is_multiple_of(2) {
            Slot::LowHalf
        } else {
            Slot::HighHalf
        };
        Self::Load {
            size: 1 + index / 4,
            signed: index / 2 == 1,
            slot,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub target: u32,
    pub data: u32,
    /// What a compare-and-swap expects.
    pub expected: u32,
}

impl Atomic {
    fn apply(self, wide: bool, old: u64, data: u64, expected: u64) -> u64 {
        let [unsigned, signed, float] = if wide {
            [U64, I64, F64]
        } else {
            [U32, I32, F32]
        };
        let pair = |kind: Type| (kind.integer(old), kind.integer(data));
        let ((a, b), (signed_a, signed_b)) = (pair(unsigned), pair(signed));
        unsigned.wrap(match self {
            Self::Swap => b,
            Self::CompareSwap if old == expected => b,
            Self::CompareSwap => a,
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::SignedMin => signed_a.min(signed_b),
            Self::UnsignedMin => a.min(b),
            Self::SignedMax => signed_a.max(signed_b),
            Self::UnsignedMax => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Increment if a >= b => 0,
            Self::Increment => a + 1,
            Self::Decrement if a == 0 || a > b => b,
            Self::Decrement => a - 1,
            Self::FloatAdd => float.round(float.float(old) + float.float(data)).into(),
        })
    }
}

impl Core<'_> {
    fn place(&mut self, address: u64, lane: usize) -> Result<Place<'_>> {
        match address & !APERTURE_MASK {
            LDS_APERTURE => Ok(self.lds.at(address as u32)),
            PRIVATE_APERTURE => Ok(self.wave.private[lane].at(address as u32)),
            _ => self.memory.at(address),
        }
    }

    /// `address` is a flat address.
    pub(super) fn access(
        &mut self,
        access: Access,
        address: u64,
        lane: usize,
        registers: Registers,
    ) -> Result {
        // At most a register pair moves at a time: its offset in bytes, and its size.
        let pieces = |size: u32| {
            (0..size)
                .step_by(8)
                .map(move |offset| (offset, (size - offset).min(8) as usize))
        };
        match access {
            Access::Load { size, signed, slot } => {
                for (offset, size) in pieces(size) {
                    let target = registers.target + offset / 4;
                    let mut value = self
                        .place(address.wrapping_add(offset.into()), lane)?
                        .load(size)?;
                    if signed {
                        value = sign_extend(value.into(), 8 * size as i128) as u64;
                    }
                    let old = self.wave.vector(target, false, lane);
                    let value = match slot {
                        Slot::Whole => value,
                        Slot::LowHalf => old & !0xffff | value & 0xffff,
                        Slot::HighHalf => old & 0xffff | value << 16,
                    };
                    self.wave.set_vector(target, size == 8, lane, value);
                }
            }
            Access::Store { size, slot } => {
                for (offset, size) in pieces(size) {
                    let value = self
                        .wave
                        .vector(registers.data + offset / 4, size == 8, lane);
                    let value = if matches!(slot, Slot::HighHalf) {
                        value >> 16
                    } else {
                        value
                    };
                    self.place(address.wrapping_add(offset.into()), lane)?
                        .store(size, value)?;
                }
            }
            Access::Atomic {
                atomic,
                wide,
                returns,
            } => {
                let data = self.wave.vector(registers.data, wide, lane);
                let expected = match atomic {
                    Atomic::CompareSwap => self.wave.vector(registers.expected, wide, lane),
                    _ => 0,
                };
                let size = if wide { 8 } else { 4 };
                let old = self
                    .place(address, lane)?
                    .update(size, |old| atomic.apply(wide, old, data, expected))?;
                if returns {
                    self.wave.set_vector(registers.target, wide, lane, old);
                }
            }
        }
        Ok(())
    }
}
