//! Operand types. An integer operation is written once, on exact values: its type says how the
//! operands are extended, and whether the result wrapped.

/// Wide enough for any result before it is cut to its type.
pub type Exact = i128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    U16,
    I16,
    U24,
    I24,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
    /// A lane's own bit of a 64-bit scalar.
    LaneBit,
    /// Not read from the instruction: the number of the lane.
    LaneIndex,
    Unused,
}

impl Type {
    pub fn width(self) -> u32 {
        match self {
            Self::U16 | Self::I16 => 16,
            Self::U24 | Self::I24 => 24,
            Self::U32 | Self::I32 | Self::F32 | Self::LaneIndex | Self::Unused => 32,
            Self::U64 | Self::I64 | Self::F64 | Self::LaneBit => 64,
        }
    }

    pub fn is_wide(self) -> bool {
        self.width() == 64
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::I16 | Self::I24 | Self::I32 | Self::I64)
    }

    pub fn integer(self, raw: u64) -> Exact {
        let spare = 64 - self.width();
        if self.is_signed() {
            ((raw << spare) as i64 >> spare).into()
        } else {
            (raw << spare >> spare).into()
        }
    }

    pub fn wrap(self, value: Exact) -> u64 {
        value as u64 & (u64::MAX >> (64 - self.width()))
    }

    pub fn saturate(self, value: Exact) -> Exact {
        let least = if self.is_signed() {
            -(1 << (self.width() - 1))
        } else {
            0
        };
        value.clamp(least, least + (1 << self.width()) - 1)
    }

    pub fn float(self, raw: u64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(raw as u32).into(),
            Self::F64 => f64::from_bits(raw),
            _ => self.integer(raw) as f64,
        }
    }

    /// Rounds to a float type, or truncates and saturates to an integer type.
    pub fn round(self, value: f64) -> u64 {
        match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => self.wrap(self.saturate(value as Exact)),
        }
    }
}

pub fn low_ones(count: Exact) -> Exact {
    (1 << count) - 1
}

pub fn sign_extend(value: Exact, width: Exact) -> Exact {
    if width == 0 {
        0
    } else {
        value << (128 - width) >> (128 - width)
    }
}

/// The index of the lowest set bit, or -1.
pub fn first_one(value: Exact) -> Exact {
    if value == 0 {
        -1
    } else {
        value.trailing_zeros().into()
    }
}

/// How many leading bits of a `width`-bit value equal its sign, or -1 if all do.
pub fn leading_run(value: Exact, width: u32) -> Exact {
    match value.max(!value) {
        0 => -1,
        magnitude => (magnitude.leading_zeros() + width - 128).into(),
    }
}
