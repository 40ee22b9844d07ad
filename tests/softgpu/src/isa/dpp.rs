//! Data-parallel primitives: a first source that comes from another lane.

use super::wave::{LANES, Lanes, lanes_of};
use crate::fault::{Result, unknown};
use crate::{bit, bits};

const ROW: usize = 16;

/// The second word of a DPP instruction.
#[derive(Clone, Copy)]
pub struct Dpp(pub u32);

impl Dpp {
    /// The value that each lane gets, and the lanes that then write a result.
    pub fn shuffle(self, values: &Lanes, exec: u64) -> Result<(Lanes, u64)> {
        let zero_if_missing = bit(self.0, 19);
        let (mut shuffled, mut active) = ([0; LANES], 0);
        for lane in lanes_of(exec) {
            let (row, bank) = (lane / ROW, lane % ROW / 4);
            let source = self.source(lane)?.filter(|source| exec >> source & 1 == 1);
            if bit(self.0, 28 + row as u32)
                && bit(self.0, 24 + bank as u32)
                && (source.is_some() || zero_if_missing)
            {
                shuffled[lane] = source.map_or(0, |source| values[source]);
                active |= 1 << lane;
            }
        }
        Ok((shuffled, active))
    }

    fn source(self, lane: usize) -> Result<Option<usize>> {
        let control = bits(self.0, 8, 9) as usize;
        let (row_start, column, amount) = (lane - lane % ROW, lane % ROW, control % ROW);
        Ok(match control {
            0x000..=0x0ff => Some(lane & !3 | control >> (2 * (lane & 3)) & 3), // quad_perm
            0x101..=0x10f => (column + amount < ROW).then_some(lane + amount),  // row_shl
            0x111..=0x11f => (column >= amount).then(|| lane - amount),         // row_shr
            0x121..=0x12f => Some(row_start + (column + ROW - amount) % ROW),   // row_ror
            0x130 => (lane + 1 < LANES).then_some(lane + 1),                    // wave_shl
            0x134 => Some((lane + 1) % LANES),                                  // wave_rol
            0x138 => lane.checked_sub(1),                                       // wave_shr
            0x13c => Some((lane + LANES - 1) % LANES),                          // wave_ror
            0x140 => Some(lane ^ 15),                                           // row_mirror
            0x141 => Some(lane ^ 7),                                            // row_half_mirror
            0x142 => row_start.checked_sub(1),                                  // row_bcast:15
            0x143 => (lane >= 32).then_some(31),                                // row_bcast:31
            0x150..=0x15f => Some(row_start + amount),                          // row_newbcast
            _ => return unknown("DPP control", control as u32),
        })
    }
}
