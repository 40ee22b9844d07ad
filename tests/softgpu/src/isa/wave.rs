//! The registers of a wave, and the operand codes that name them.

use super::Core;
use super::number::Type;
use crate::fault::{Result, unknown};
use crate::memory::Segment;
use crate::settings::Arch;
use crate::topology::{APERTURE_MASK, LDS_APERTURE, PRIVATE_APERTURE};

pub const LANES: usize = 64;

pub const VCC: u32 = 106;
pub const M0: u32 = 124;
pub const EXEC: u32 = 126;
pub const LITERAL: u32 = 255;
pub const FIRST_VECTOR: u32 = 256;

const FLOAT_CONSTANTS: [f64; 9] = [
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.0,
    -2.0,
    4.0,
    -4.0,
    0.159_154_943_091_895_32,
];
/// After this many signs of polling, a wave gives up its turn.
const POLLS_A_TURN: u32 = 8;

/// A value for each lane.
pub type Lanes = [u64; LANES];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// Seems to be waiting for memory to change. It goes on at its next turn.
    Polling,
    AtBarrier,
    Ended,
}

pub struct Wave {
    pub state: State,
    /// Indexed by operand code, so VCC, M0 and EXEC are among them.
    pub scalars: [u32; 128],
    pub vectors: Vec<[u32; LANES]>,
    pub(super) arch: Arch,
    pub(super) pc: u64,
    pub(super) scc: bool,
    /// Whether `s_set_gpr_idx_on` is in force.
    pub(super) indexing: bool,
    /// The vector register that is also a0.
    pub(super) first_accumulator: u32,
    pub(super) private: Vec<Segment>,
    /// The address and value of the last volatile or atomic load.
    pub(super) last_watched: (u64, u32),
    polls: u32,
}

pub fn lanes_of(mask: u64) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| mask >> lane & 1 == 1)
}

impl Wave {
    pub fn new(
        arch: Arch,
        pc: u64,
        vector_registers: u32,
        first_accumulator: u32,
        private_size: u32,
    ) -> Self {
        Self {
            state: State::Running,
            scalars: [0; 128],
            vectors: vec![[0; LANES]; vector_registers as usize],
            arch,
            pc,
            scc: false,
            indexing: false,
            first_accumulator,
            private: vec![Segment::new("private", private_size); LANES],
            last_watched: (0, 0),
            polls: 0,
        }
    }

    pub(super) fn pair(&self, register: u32) -> u64 {
        u64::from(self.scalars[register as usize])
            | u64::from(self.scalars[register as usize + 1]) << 32
    }

    pub(super) fn set_scalar(&mut self, register: u32, kind: Type, value: u64) {
        self.scalars[register as usize] = value as u32;
        if kind.is_wide() {
            self.scalars[register as usize + 1] = (value >> 32) as u32;
        }
    }

    pub(super) fn exec(&self) -> u64 {
        self.pair(EXEC)
    }

    pub fn set_exec(&mut self, mask: u64) {
        self.set_scalar(EXEC, Type::U64, mask);
    }

    pub(super) fn vector(&self, register: u32, wide: bool, lane: usize) -> u64 {
        let high = if wide {
            self.vectors[register as usize + 1][lane]
        } else {
            0
        };
        u64::from(self.vectors[register as usize][lane]) | u64::from(high) << 32
    }

    pub(super) fn set_vector(&mut self, register: u32, wide: bool, lane: usize, value: u64) {
        self.vectors[register as usize][lane] = value as u32;
        if wide {
            self.vectors[register as usize + 1][lane] = (value >> 32) as u32;
        }
    }

    pub(super) fn note_polling(&mut self) {
        self.polls += 1;
        if self.polls == POLLS_A_TURN {
            (self.polls, self.state) = (0, State::Polling);
        }
    }
}

impl Core<'_> {
    pub(super) fn literal(&mut self) -> Result<u32> {
        let value = match self.literal {
            Some(value) => value,
            None => self.fetch()?,
        };
        self.literal = Some(value);
        Ok(value)
    }

    /// The bits of a scalar register or constant. Those above the type's width mean nothing.
    pub(super) fn scalar(&mut self, code: u32, kind: Type) -> Result<u64> {
        Ok(match code {
            _ if kind == Type::Unused => 0,
            0..=126 if kind.is_wide() => self.wave.pair(code),
            0..=127 => self.wave.scalars[code as usize].into(),
            128..=192 => (code - 128).into(),
            193..=208 => (192 - i64::from(code)) as u64,
            235 => LDS_APERTURE,
            236 => LDS_APERTURE | APERTURE_MASK,
            237 => PRIVATE_APERTURE,
            238 => PRIVATE_APERTURE | APERTURE_MASK,
            240..=248 => {
                let format = if kind.is_wide() { Type::F64 } else { Type::F32 };
                format.round(FLOAT_CONSTANTS[code as usize - 240])
            }
            251 => (self.wave.pair(VCC) == 0).into(),
            252 => (self.wave.exec() == 0).into(),
            253 => self.wave.scc.into(),
            LITERAL if kind == Type::F64 => u64::from(self.literal()?) << 32,
            LITERAL => self.literal()?.into(),
            _ => return unknown("operand code", code),
        })
    }

    /// The bits of any operand, in each lane.
    pub(super) fn lanes(&mut self, code: u32, kind: Type) -> Result<Lanes> {
        Ok(match kind {
            Type::Unused => [0; LANES],
            Type::LaneIndex => std::array::from_fn(|lane| lane as u64),
            Type::LaneBit => {
                let mask = self.scalar(code, kind)?;
                std::array::from_fn(|lane| mask >> lane & 1)
            }
            _ if code >= FIRST_VECTOR => std::array::from_fn(|lane| {
                self.wave.vector(code - FIRST_VECTOR, kind.is_wide(), lane)
            }),
            _ => [self.scalar(code, kind)?; LANES],
        })
    }
}
