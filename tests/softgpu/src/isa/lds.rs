//! DS instructions: a workgroup's local data share, and shuffles between lanes.

use super::Core;
use super::access::Atomic::*;
use super::access::{Access, Registers, Slot};
use super::number::Type::U32;
use super::wave::{FIRST_VECTOR, LANES, lanes_of};
use crate::fault::{Result, unknown};
use crate::topology::LDS_APERTURE;
use crate::{bit, bits};

const SWIZZLE: u32 = 61;
const PERMUTE: u32 = 62;
const BACKWARD_PERMUTE: u32 = 63;

/// The access and, for `read2` and `write2`, the unit of their two offsets.
fn lookup(opcode: u32) -> Result<(Access, Option<u32>)> {
    // Bit 6 of most opcodes doubles the size, and bit 5 makes an atomic return the old value.
    let (wide, returns) = (bit(opcode, 6), bit(opcode, 5));
    let size = if wide { 8 } else { 4 };
    let atomic = |atomic| Access::Atomic {
        atomic,
        wide,
        returns,
    };
    let access = match opcode {
        13 | 77 => Access::store(size),
        14 | 78 => return Ok((Access::store(size), Some(size))),
        15 | 79 => return Ok((Access::store(size), Some(64 * size))),
        30 | 31 => Access::store(opcode - 29),
        54 | 118 => Access::load(size),
        55 | 119 => return Ok((Access::load(size), Some(size))),
        56 | 120 => return Ok((Access::load(size), Some(64 * size))),
        57..=60 => Access::Load {
            size: 1 + (opcode - 57) / 2,
            signed: opcode % 2 == 1,
            slot: Slot::Whole,
        },
        84 | 85 => Access::Store {
            size: opcode - 83,
            slot: Slot::HighHalf,
        },
        86..=91 => Access::load_half(opcode - 86),
        21 | 53 | 92 | 124 => atomic(FloatAdd),
        222 | 223 => Access::store(4 * (opcode - 219)),
        254 | 255 => Access::load(4 * (opcode - 251)),
        _ => atomic(match opcode & !0x60 {
            0 => Add,
            1 => Subtract,
            3 => Increment,
            4 => Decrement,
            5 => SignedMin,
            6 => SignedMax,
            7 => UnsignedMin,
            8 => UnsignedMax,
            9 => And,
            10 => Or,
            11 => Xor,
            13 => Swap,
            16 => CompareSwap,
            _ => return unknown("DS opcode", opcode),
        }),
    };
    Ok((access, None))
}

impl Core<'_> {
    pub(super) fn ds(&mut self, word: u32) -> Result {
        let second = self.fetch()?;
        let (opcode, offset, address) = (bits(word, 17, 8), bits(word, 0, 16), bits(second, 0, 8));
        let first = if bit(word, 25) {
            self.wave.first_accumulator
        } else {
            0
        };
        let [data, more_data, target] = [8, 16, 24].map(|low| first + bits(second, low, 8));
        if bit(word, 16) {
            return unknown("global data share opcode", opcode);
        }
        if (SWIZZLE..=BACKWARD_PERMUTE).contains(&opcode) {
            return self.shuffle(opcode, offset, [address, data, target]);
        }
        let (access, pair_unit) = lookup(opcode)?;
        let registers = match access {
            Access::Atomic {
                atomic: CompareSwap,
                ..
            } => Registers {
                target,
                data: more_data,
                expected: data,
            },
            _ => Registers {
                target,
                data,
                expected: more_data,
            },
        };
        for lane in lanes_of(self.wave.exec()) {
            let base = self.wave.vectors[address as usize][lane];
            let at = |offset: u32| LDS_APERTURE | u64::from(base.wrapping_add(offset));
            let Some(unit) = pair_unit else {
                self.access(access, at(offset), lane, registers)?;
                continue;
            };
            let next = Registers {
                target: target + 1 + bits(opcode, 6, 1),
                data: more_data,
                ..registers
            };
            self.access(access, at(unit * bits(word, 0, 8)), lane, registers)?;
            self.access(access, at(unit * bits(word, 8, 8)), lane, next)?;
        }
        Ok(())
    }

    /// An inactive lane gives 0.
    fn shuffle(&mut self, opcode: u32, offset: u32, [address, data, target]: [u32; 3]) -> Result {
        let exec = self.wave.exec();
        let addresses = self.lanes(FIRST_VECTOR + address, U32)?;
        let values = if opcode == SWIZZLE {
            addresses
        } else {
            self.lanes(FIRST_VECTOR + data, U32)?
        };
        let mut results = [0; LANES];
        for lane in lanes_of(exec) {
            let addressed = (addresses[lane] + u64::from(offset)) as usize / 4 % LANES;
            let (from, to) = match opcode {
                PERMUTE => (lane, addressed),
                BACKWARD_PERMUTE => (addressed, lane),
                _ => (swizzle(offset, lane as u32)? as usize, lane),
            };
            results[to] = values[from] * (exec >> from & 1);
        }
        for lane in lanes_of(exec) {
            self.wave.set_vector(target, false, lane, results[lane]);
        }
        Ok(())
    }
}

fn swizzle(pattern: u32, lane: u32) -> Result<u32> {
    match bits(pattern, 14, 2) {
        0 | 1 => {
            Ok(lane & 32
                | (lane & bits(pattern, 0, 5) | bits(pattern, 5, 5)) ^ bits(pattern, 10, 5))
        }
        2 => Ok(lane & !3 | bits(pattern, 2 * (lane & 3), 2)),
        _ => unknown("swizzle pattern", pattern),
    }
}
