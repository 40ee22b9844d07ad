//! The header of a raw profile.

use std::ops::{Index, IndexMut};

use super::fields::Field::{self, *};
use super::fields::MOST_FIELDS;
use super::{Format, Layout, VTABLE_BYTES, VersionWord, word_at};

pub(crate) const MAGIC: u64 = 0xff6c_7072_6f66_7281;

/// Fields that a version lacks are zero.
pub(super) struct Header {
    pub(super) version: VersionWord,
    words: [u64; MOST_FIELDS],
}

/// Where each part of a file is.
pub(super) struct Parts {
    pub(super) binary_ids: Extent,
    pub(super) records: Extent,
    pub(super) counters: Extent,
    pub(super) bitmap: Extent,
    pub(super) uniform: Extent,
    pub(super) names: Extent,
    pub(super) vtables: Extent,
    pub(super) vtable_names: Extent,
    pub(super) values: usize,
}

type Extent = std::ops::Range<usize>;

impl Header {
    /// What the runtime of a module loaded at `bias` writes.
    pub(super) fn of(layout: &Layout, bias: u64) -> Self {
        let version = layout.version;
        let sections = layout.sections();
        let mut header = Self {
            version,
            words: [0; _],
        };
        header[Magic] = MAGIC;
        header[Version] = version.word();
        header[BinaryIdsSize] = layout
            .build_id()
            .map_or(0, |id| 8 + id.len().next_multiple_of(8) as u64);
        header[NumData] = layout.functions() as u64;
        header[NumCounters] = layout.counters() as u64;
        // Version 8 began to pad byte counters in LLVM 17, which also brought temporal profiles.
        if version.raw_version() > 8 || version.is_temporal() {
            header[PaddingAfterCounters] = padding(sections.counters.len);
        }
        header[NumBitmapBytes] = sections.bitmap.len;
        header[PaddingAfterBitmap] = padding(sections.bitmap.len);
        header[NumUniformCounters] = sections.uniform.len / 8;
        header[NamesSize] = sections.names.len;
        header[NumVTables] = sections.vtables.len / VTABLE_BYTES as u64;
        header[VNamesSize] = sections.vtable_names.len;
        header[ValueKindLast] = version.format().record.value_kinds as u64 - 1;

        let records = sections.records.start(bias);
        if !layout.is_correlated() || version.raw_version() < 11 {
            header[BitmapDelta] = sections.bitmap.start(bias).wrapping_sub(records);
        }
        if !layout.is_correlated() {
            header[CountersDelta] = sections.counters.start(bias).wrapping_sub(records);
            header[NamesDelta] = sections.names.start(bias);
            if sections.uniform.len != 0 {
                // Unlike the other deltas, this is a distance in the file.
                header[UniformCountersDelta] = sections.records.len
                    + sections.counters.len
                    + header[PaddingAfterCounters]
                    + sections.bitmap.len
                    + header[PaddingAfterBitmap];
            }
        }
        header
    }

    pub(super) fn parse(file: &[u8]) -> Option<Self> {
        let start = file.get(..16).filter(|start| word_at(start, 0) == MAGIC)?;
        let mut header = Self {
            version: word_at(start, 8).try_into().ok()?,
            words: [0; _],
        };
        let fields = header.format().header;
        let words = file.get(..8 * fields.len())?;
        for (index, &field) in fields.iter().enumerate() {
            header[field] = word_at(words, 8 * index);
        }
        Some(header)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let fields = self.format().header.iter();
        fields.flat_map(|&it| self[it].to_le_bytes()).collect()
    }

    /// Whether both describe sections of the same sizes in the same format.
    pub(super) fn has_sizes_of(&self, other: &Self) -> bool {
        [
            Version,
            NumData,
            NumCounters,
            NumBitmapBytes,
            NumUniformCounters,
            NamesSize,
            ValueKindLast,
        ]
        .into_iter()
        .all(|field| self[field] == other[field])
    }

    /// None if the sizes overflow.
    pub(super) fn parts(&self) -> Option<Parts> {
        let mut position = 8 * self.format().header.len();
        let mut take = |count: u64, unit: usize, padding: u64| {
            let start = position;
            let end = start.checked_add((count as usize).checked_mul(unit)?)?;
            position = end.checked_add(padding as usize)?;
            Some(start..end)
        };
        let record_bytes = self.format().record.bytes;
        let counter_bytes = self.version.counter_bytes();
        Some(Parts {
            binary_ids: take(self[BinaryIdsSize], 1, 0)?,
            records: take(self[NumData], record_bytes, self[PaddingBeforeCounters])?,
            counters: take(self[NumCounters], counter_bytes, self[PaddingAfterCounters])?,
            bitmap: take(self[NumBitmapBytes], 1, self[PaddingAfterBitmap])?,
            uniform: take(self[NumUniformCounters], 8, self[PaddingAfterUniform])?,
            names: take(self[NamesSize], 1, padding(self[NamesSize]))?,
            vtables: take(self[NumVTables], VTABLE_BYTES, 0)?,
            vtable_names: take(self[VNamesSize], 1, padding(self[VNamesSize]))?,
            values: position,
        })
    }

    fn format(&self) -> &'static Format {
        self.version.format()
    }
}

impl Index<Field> for Header {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.words[field as usize]
    }
}

impl IndexMut<Field> for Header {
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        &mut self.words[field as usize]
    }
}

/// The bytes that bring `len` to a multiple of eight.
pub(super) fn padding(len: u64) -> u64 {
    len.wrapping_neg() % 8
}
