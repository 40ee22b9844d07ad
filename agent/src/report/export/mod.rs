//! Writing coverage in the formats that other tools read.

pub(super) mod lcov;
