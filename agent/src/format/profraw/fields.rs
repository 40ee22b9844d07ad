//! Which words the header has in each raw version.

use Field::*;

/// The header's words, named as in `InstrProfData.inc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Magic,
    Version,
    BinaryIdsSize,
    NumData,
    PaddingBeforeCounters,
    NumCounters,
    PaddingAfterCounters,
    NumBitmapBytes,
    PaddingAfterBitmap,
    NumUniformCounters,
    PaddingAfterUniform,
    UniformCountersDelta,
    NamesSize,
    CountersDelta,
    BitmapDelta,
    NamesDelta,
    NumVTables,
    VNamesSize,
    ValueKindLast,
}

pub(super) const MOST_FIELDS: usize = ValueKindLast as usize + 1;

#[rustfmt::skip]
pub(super) const V8: &[Field] = &[
    Magic, Version, BinaryIdsSize, NumData, PaddingBeforeCounters, NumCounters,
    PaddingAfterCounters, NamesSize, CountersDelta, NamesDelta, ValueKindLast,
];
#[rustfmt::skip]
pub(super) const V9: &[Field] = &[
    Magic, Version, BinaryIdsSize, NumData, PaddingBeforeCounters, NumCounters,
    PaddingAfterCounters, NumBitmapBytes, PaddingAfterBitmap, NamesSize, CountersDelta,
    BitmapDelta, NamesDelta, ValueKindLast,
];
#[rustfmt::skip]
pub(super) const V10: &[Field] = &[
    Magic, Version, BinaryIdsSize, NumData, PaddingBeforeCounters, NumCounters,
    PaddingAfterCounters, NumBitmapBytes, PaddingAfterBitmap, NamesSize, CountersDelta,
    BitmapDelta, NamesDelta, NumVTables, VNamesSize, ValueKindLast,
];
#[rustfmt::skip]
pub(super) const V11: &[Field] = &[
    Magic, Version, BinaryIdsSize, NumData, PaddingBeforeCounters, NumCounters,
    PaddingAfterCounters, NumBitmapBytes, PaddingAfterBitmap, NumUniformCounters,
    PaddingAfterUniform, UniformCountersDelta, NamesSize, CountersDelta, BitmapDelta, NamesDelta,
    NumVTables, VNamesSize, ValueKindLast,
];
