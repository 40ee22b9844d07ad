//! Reading raw profiles: merge pools, files mapped in continuous mode, and our own.

use super::fields::Field;
use super::header::{Header, Parts};
use super::{Contents, Counts, Frame, Layout, Region, Sections, value_data, word_at};

/// How much of a mapped file [`continuous_offsets`] can use: the header, the build id and the
/// first records. A mapping is never shorter.
pub(crate) const HEADER_BYTES: usize = 4096;

const PAGE_BYTES: u64 = 4096;

/// Where a file mapped under `%c` holds the live counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Continuous {
    pub(crate) counters_offset: u64,
    pub(crate) bitmap_offset: u64,
    /// False if the header came from a load at another address, as in a `%c%m` pool that an
    /// earlier process created.
    pub(crate) same_load: bool,
}

/// The counts in a file of this module, or None if its runtime would refuse to merge the file.
pub(crate) fn decode(layout: &Layout, file: &[u8]) -> Option<Counts> {
    let header = Header::parse(file)?;
    let parts = header.parts()?;
    let is_compatible = header.has_sizes_of(&Header::of(layout, 0))
        && has_functions_of(layout, file.get(parts.records.clone())?);
    is_compatible.then(|| counts(layout, file, &parts))?
}

/// Recognises the start of the file that this module, loaded at `bias`, mapped for `%c`.
pub(crate) fn continuous_offsets(layout: &Layout, bias: u64, start: &[u8]) -> Option<Continuous> {
    let (header, own) = (Header::parse(start)?, Header::of(layout, bias));
    let parts = header.parts()?;
    let moved_by = header[Field::NamesDelta].wrapping_sub(own[Field::NamesDelta]);
    let records = start.get(parts.records.start..parts.records.end.min(start.len()));
    let binary_ids = start.get(parts.binary_ids.clone());
    let same_build = header[Field::CountersDelta] == own[Field::CountersDelta]
        && moved_by.is_multiple_of(PAGE_BYTES)
        && binary_ids.is_none_or(|ids| build_id(ids) == layout.build_id());
    // A pool is shared by every build whose records match, so `same_build` is not required.
    let matches =
        header.has_sizes_of(&own) && has_functions_of(layout, records.unwrap_or_default());
    matches.then_some(Continuous {
        counters_offset: parts.counters.start as u64,
        bitmap_offset: parts.bitmap.start as u64,
        same_load: same_build && moved_by == 0,
    })
}

/// Takes one of our own files apart with no binary at hand. Encoding the result gives the file.
pub(crate) fn decode_file(file: &[u8]) -> Option<(Layout, Frame, Counts)> {
    let header = Header::parse(file)?;
    let parts = header.parts()?;
    let part = |extent: &std::ops::Range<usize>| file.get(extent.clone());
    let (records, names) = (part(&parts.records)?, part(&parts.names)?);

    // The file gives only distances from the records, which may therefore be anywhere.
    let base: u64 = if records.is_empty() { 0 } else { 1 << 62 };
    let region = |address, extent: &std::ops::Range<usize>| Region {
        address,
        len: extent.len() as u64,
    };
    let relative = |delta, extent| region(base.wrapping_add(header[delta]), extent);
    let sections = Sections {
        records: region(base, &parts.records),
        counters: relative(Field::CountersDelta, &parts.counters),
        bitmap: relative(Field::BitmapDelta, &parts.bitmap),
        uniform: relative(Field::UniformCountersDelta, &parts.uniform),
        names: region(header[Field::NamesDelta], &parts.names),
        vtables: region(0, &parts.vtables),
        vtable_names: region(0, &parts.vtable_names),
        ..Sections::default()
    };
    let contents = Contents {
        records: records.into(),
        names: names.into(),
        vtable_names: part(&parts.vtable_names)?.into(),
        build_id: build_id(part(&parts.binary_ids)?).map(Vec::from),
    };
    let layout = Layout::new(header.version, Region::default(), sections, contents).ok()?;
    let frame = Frame {
        bias: 0,
        records: records.to_vec().into(),
        vtables: part(&parts.vtables)?.into(),
        is_settled: true,
    };
    let counts = counts(&layout, file, &parts)?;
    Some((layout, frame, counts))
}

fn counts(layout: &Layout, file: &[u8], parts: &Parts) -> Option<Counts> {
    Some(Counts {
        counters: file.get(parts.counters.clone())?.into(),
        bitmap: file.get(parts.bitmap.clone())?.into(),
        uniform: file.get(parts.uniform.clone())?.into(),
        values: value_data::decode(layout, file.get(parts.values..)?)?,
        later_frame: None,
    })
}

/// Compares as many records as there are, in the fields that the runtime compares.
fn has_functions_of(layout: &Layout, records: &[u8]) -> bool {
    let shape = layout.record_shape();
    let mut pairs = records.chunks_exact(shape.bytes).zip(layout.records());
    pairs.all(|(record, own)| {
        shape.hashes(record) == own.hashes && shape.counters(record).1 == own.counters
    })
}

pub(super) fn build_id(binary_ids: &[u8]) -> Option<&[u8]> {
    let (len, rest) = binary_ids.split_at_checked(8)?;
    rest.get(..word_at(len, 0) as usize)
}
