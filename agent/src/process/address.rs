//! Addresses in a target, as a type apart from offsets, sizes and the addresses in a file.

use std::fmt;
use std::ops::{Add, Range};

/// Its arithmetic wraps, since what a target says can be any number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address(u64);

impl Address {
    pub(crate) const NULL: Self = Self(0);
    pub(crate) const ALL: Range<Self> = Self::NULL..Self(u64::MAX);

    pub(crate) const fn new(value: u64) -> Self {
        Self(value)
    }

    /// Where a module's link-time address is in the load that has this bias.
    pub(crate) const fn loaded(bias: u64, linked: u64) -> Self {
        Self(bias.wrapping_add(linked))
    }

    /// The reverse of [`Self::loaded`].
    pub(crate) const fn linked(self, bias: u64) -> u64 {
        self.0.wrapping_sub(bias)
    }

    pub(crate) const fn offset_from(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }

    /// It ends with the address space at the latest.
    pub(crate) const fn range(self, len: u64) -> Range<Self> {
        self..Self(self.0.saturating_add(len))
    }

    pub(crate) const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// For the kernel.
    pub(crate) const fn get(self) -> u64 {
        self.0
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}
