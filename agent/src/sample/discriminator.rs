//! What LLVM packs into a DWARF discriminator (`llvm/Support/Discriminator.h`).

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    /// The base discriminator, the duplication factor and a copy's number, from the lowest bit up.
    Packed,
    /// `-enable-fs-discriminator`: the compiler wants it whole, and it has no factor.
    FlowSensitive,
}

impl Encoding {
    /// The number that tells blocks of one line apart in a profile.
    pub(super) fn base(self, discriminator: u32) -> u32 {
        match self {
            Self::Packed => first(discriminator).0,
            Self::FlowSensitive => discriminator,
        }
    }

    /// How many executions of the source one execution of unrolled or vectorized code stands for.
    pub(super) fn duplication_factor(self, discriminator: u32) -> u32 {
        match self {
            Self::Packed => first(first(discriminator).1).0.max(1),
            Self::FlowSensitive => 1,
        }
    }
}

/// The lowest number and the bits above it. A set bit is zero; else bit 6 tells 7 bits from 14.
fn first(bits: u32) -> (u32, u32) {
    let low = bits >> 1 & 0x1f;
    match (bits & 1, bits & 0x40) {
        (1, _) => (0, bits >> 1),
        (_, 0) => (low, bits >> 7),
        _ => (low | bits >> 2 & 0xfe0, bits >> 14),
    }
}

#[cfg(test)]
mod tests {
    use super::Encoding::{FlowSensitive, Packed};

    #[test]
    fn short_long_and_absent_parts_are_decoded() {
        for (bits, base, factor) in [
            (0, 0, 1),
            (0b10, 1, 1),
            (0b1001, 0, 2),
            (0x3e, 31, 1),
            (0xc0, 32, 1),
            (0x0802, 1, 8),
            (0x3ffe | 0xc0 << 14, 0xfff, 32),
            (0b1011, 0, 1),
        ] {
            let found = (Packed.base(bits), Packed.duplication_factor(bits));
            assert_eq!(found, (base, factor), "{bits:#x}");
            assert_eq!(FlowSensitive.base(bits), bits);
        }
    }
}
