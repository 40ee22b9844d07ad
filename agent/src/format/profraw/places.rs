//! Where each function's counters are among those of its module.

use std::ops::Range;

use super::{Layout, VersionWord};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CounterPlace {
    pub(crate) name_hash: u64,
    /// Of the function's control flow.
    pub(crate) hash: u64,
    /// Indexes into [`super::Counts::counter_values`], without any timestamp.
    pub(crate) counters: Range<usize>,
    /// Bytes of the MC/DC bitmap.
    pub(crate) bitmap: Range<usize>,
}

/// The places that a profile's `records` give.
pub(crate) fn counter_places(layout: &Layout, records: &[u8]) -> Vec<CounterPlace> {
    let (bytes, sections) = (layout.record_shape().bytes, layout.sections());
    let place = |(index, record): (usize, &[u8])| {
        let address = (sections.records.address).wrapping_add((index * bytes) as u64);
        let starts =
            [sections.counters, sections.bitmap].map(|it| it.address.wrapping_sub(address));
        CounterPlace::of_record(record, layout.version, starts)
    };
    records.chunks_exact(bytes).enumerate().map(place).collect()
}

impl CounterPlace {
    /// `starts` are the values that the record's pointers would have for the first counter and the
    /// first byte of the bitmap. A record that points elsewhere gives ranges that fit nothing.
    pub(crate) fn of_record(record: &[u8], version: VersionWord, starts: [u64; 2]) -> Self {
        let shape = &version.format().record;
        let ((counters, count), (bitmap, len)) = (shape.counters(record), shape.bitmap(record));
        let bitmap = match len {
            0 => 0,
            _ => bitmap.wrapping_sub(starts[1]) as usize,
        };
        Self {
            bitmap: bitmap..bitmap.saturating_add(len as usize),
            ..Self::new(
                shape.hashes(record),
                counters.wrapping_sub(starts[0]),
                count,
                version,
            )
        }
    }

    /// A function without a bitmap, whose counters start `offset` bytes into their section.
    pub(crate) fn new(hashes: [u64; 2], offset: u64, count: u32, version: VersionWord) -> Self {
        let first = offset as usize / version.counter_bytes();
        let timestamp = usize::from(version.is_temporal()) * 8 / version.counter_bytes();
        Self {
            name_hash: hashes[0],
            hash: hashes[1],
            counters: first.saturating_add(timestamp)..first.saturating_add(count as usize),
            bitmap: 0..0,
        }
    }
}
