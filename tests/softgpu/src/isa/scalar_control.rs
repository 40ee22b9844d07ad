//! Branches and waits (SOPP), and scalar loads (SMEM).

use super::number::Type::{U32, U64};
use super::number::sign_extend;
use super::wave::VCC;
use super::{Core, State};
use crate::fault::{Fault, Result, unknown};
use crate::{bit, bits, clock};

impl Core<'_> {
    pub(super) fn sopp(&mut self, word: u32) -> Result {
        let wave = &mut *self.wave;
        match bits(word, 16, 7) {
            // nop, wakeup, waitcnt, setprio, icache_inv
            0 | 3 | 12 | 15 | 19 => {}
            1 => wave.state = State::Ended,
            opcode @ (2 | 4..=9) => {
                let taken = match opcode {
                    4 => !wave.scc,
                    5 => wave.scc,
                    6 => wave.pair(VCC) == 0,
                    7 => wave.pair(VCC) != 0,
                    8 => wave.exec() == 0,
                    9 => wave.exec() != 0,
                    _ => true,
                };
                if taken {
                    wave.pc = wave.pc.wrapping_add_signed(4 * i64::from(word as i16));
                }
            }
            10 => wave.state = State::AtBarrier,
            14 => wave.note_polling(), // sleep
            18 => return Err(Fault::Trap(bits(word, 0, 8))),
            28 => wave.indexing = false, // set_gpr_idx_off
            opcode => return unknown("SOPP opcode", opcode),
        }
        Ok(())
    }

    pub(super) fn smem(&mut self, word: u32) -> Result {
        let second = self.fetch()?;
        let target = bits(word, 6, 7);
        match bits(word, 18, 8) {
            // load_dword to load_dwordx16
            opcode @ 0..=4 => {
                let (has_constant, has_register) = (bit(word, 17), bit(word, 14));
                let constant = if has_constant {
                    sign_extend(second.into(), 21) as i64
                } else {
                    0
                };
                let register = match (has_register, has_constant) {
                    (true, _) => self.scalar(bits(second, 25, 7), U32)?,
                    (false, false) => self.scalar(bits(second, 0, 7), U32)?,
                    (false, true) => 0,
                };
                let base = self.wave.pair(bits(word, 0, 6) * 2);
                let address = base.wrapping_add(register).wrapping_add_signed(constant) & !3;
                for index in 0..1 << opcode {
                    let value = self.memory.load32(address + 4 * u64::from(index))?;
                    self.wave.set_scalar(target + index, U32, value.into());
                }
            }
            32..=35 => {} // dcache_inv, dcache_wb
            36 | 37 => self.wave.set_scalar(target, U64, clock()), // memtime, memrealtime
            opcode => return unknown("SMEM opcode", opcode),
        }
        Ok(())
    }
}
