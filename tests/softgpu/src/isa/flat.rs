//! Vector memory instructions: `flat_`, `global_`, `scratch_`, and `buffer_` on private memory.

use super::Core;
use super::access::{Access, Atomic, Registers, Slot};
use super::number::Type::U32;
use super::number::sign_extend;
use super::wave::{LANES, lanes_of};
use crate::fault::{Result, unknown};
use crate::settings::Arch;
use crate::topology::PRIVATE_APERTURE;
use crate::{bit, bits};

/// The last word of the private segment's buffer descriptor: ADD_TID_ENABLE.
pub const PRIVATE_BUFFER_FLAGS: u32 = 1 << 23;
const NO_SCALAR_ADDRESS: u32 = 0x7f;

/// FLAT and MUBUF number their operations alike. `coherent` is the `glc` bit.
fn lookup(opcode: u32, coherent: bool) -> Result<Access> {
    let atomic = |atomic, wide| Access::Atomic {
        atomic,
        wide,
        returns: coherent,
    };
    Ok(match opcode {
        16..=19 => Access::Load {
            size: 1 + (opcode - 16) / 2,
            signed: opcode % 2 == 1,
            slot: Slot::Whole,
        },
        20..=23 => Access::load(4 * (opcode - 19)),
        24 | 26 => Access::store(1 + (opcode - 24) / 2),
        25 | 27 => Access::Store {
            size: 1 + (opcode - 24) / 2,
            slot: Slot::HighHalf,
        },
        28..=31 => Access::store(4 * (opcode - 27)),
        32..=37 => Access::load_half(opcode - 32),
        64..=76 | 96..=108 => {
            let operation = Atomic::from_repr(opcode as usize % 32);
            atomic(operation.expect("there are 13"), opcode >= 96)
        }
        77 | 79 => atomic(Atomic::FloatAdd, opcode == 79),
        _ => return unknown("vector memory opcode", opcode),
    })
}

fn private(offset: u64) -> u64 {
    PRIVATE_APERTURE | u64::from(offset as u32)
}

impl Core<'_> {
    fn registers(&self, access: Access, target: u32, data: u32, accumulators: bool) -> Registers {
        let first = if accumulators {
            self.wave.first_accumulator
        } else {
            0
        };
        let data_registers = if matches!(access, Access::Atomic { wide: true, .. }) {
            2
        } else {
            1
        };
        Registers {
            target: first + target,
            data: first + data,
            expected: first + data + data_registers,
        }
    }

    pub(super) fn flat(&mut self, word: u32) -> Result {
        const SCRATCH: u32 = 1;
        const GLOBAL: u32 = 2;
        let second = self.fetch()?;
        let coherent = bit(word, 16);
        let access = lookup(bits(word, 18, 7), coherent)?;
        let registers = self.registers(
            access,
            bits(second, 24, 8),
            bits(second, 8, 8),
            bit(second, 23),
        );
        let (segment, vector_address) = (bits(word, 14, 2), bits(second, 0, 8));
        let scalar_address = Some(bits(second, 16, 7)).filter(|&code| code != NO_SCALAR_ADDRESS);
        let offset = sign_extend(word.into(), 13) as u64;
        let scratch_has_vector = match self.wave.arch {
            Arch::Gfx90a => scalar_address.is_none(),
            Arch::Gfx942 => bit(word, 13),
        };
        let mut last = None;
        for lane in lanes_of(self.wave.exec()) {
            let wave = &*self.wave;
            let vector = |wide| wave.vector(vector_address, wide, lane);
            let address = match (segment, scalar_address) {
                (SCRATCH, _) => {
                    let base = scalar_address.map_or(0, |code| wave.scalars[code as usize].into());
                    private(
                        offset.wrapping_add(
                            base + if scratch_has_vector { vector(false) } else { 0 },
                        ),
                    )
                }
                (GLOBAL, Some(code)) => wave
                    .pair(code)
                    .wrapping_add(vector(false))
                    .wrapping_add(offset),
                _ => vector(true).wrapping_add(offset),
            };
            self.access(access, address, lane, registers)?;
            last = Some((address, lane));
        }
        if let (Some((address, lane)), Access::Load { .. }, true) = (last, access, coherent) {
            self.watch(address, self.wave.vectors[registers.target as usize][lane]);
        }
        Ok(())
    }

    /// A volatile or atomic load that keeps finding the same value is a wait for a flag.
    fn watch(&mut self, address: u64, value: u32) {
        if self.wave.last_watched == (address, value) {
            self.wave.note_polling();
        }
        self.wave.last_watched = (address, value);
    }

    pub(super) fn mubuf(&mut self, word: u32) -> Result {
        let second = self.fetch()?;
        let access = match bits(word, 18, 7) {
            40 | 41 | 62 | 63 => return Ok(()), // cache write-backs and invalidations
            opcode => lookup(opcode, bit(word, 14))?,
        };
        let descriptor = bits(second, 16, 5) * 4;
        let flags = self.wave.scalars[descriptor as usize + 3];
        let (has_index, to_lds) = (bit(word, 13), bit(word, 16));
        if flags != PRIVATE_BUFFER_FLAGS || has_index || to_lds {
            return unknown("use of a buffer whose descriptor ends in", flags);
        }
        let data = bits(second, 8, 8);
        let registers = self.registers(access, data, data, bit(second, 23));
        // The base and the scalar offset count the bytes of all lanes together.
        let wave_offset =
            self.scalar(descriptor, U32)? + U32.wrap(self.scalar(bits(second, 24, 8), U32)?.into());
        let offset = wave_offset / LANES as u64 + u64::from(bits(word, 0, 12));
        for lane in lanes_of(self.wave.exec()) {
            let lane_offset = if bit(word, 12) {
                self.wave.vector(bits(second, 0, 8), false, lane)
            } else {
                0
            };
            self.access(access, private(offset + lane_offset), lane, registers)?;
        }
        Ok(())
    }
}
