//! Writing a raw profile as LLVM's runtime does.

use std::borrow::Cow;

use super::fields::Field;
use super::header::{Header, padding};
use super::{Counts, Frame, Layout, value_data};

/// The file, in pieces for `writev`. No piece is empty.
pub(crate) fn encode<'a>(
    layout: &'a Layout,
    frame: &'a Frame,
    counts: &'a Counts,
) -> Vec<Cow<'a, [u8]>> {
    let frame = counts.latest_frame(frame);
    let header = Header::of(layout, frame.bias);
    let zeros = |len: u64| Cow::Borrowed(&[0; 8][..len as usize]);
    let pad = |bytes: &[u8]| zeros(padding(bytes.len() as u64));

    let mut start = header.to_bytes();
    if let Some(id) = layout.build_id() {
        start.extend((id.len() as u64).to_le_bytes());
        start.extend(id);
        start.extend(&*pad(id));
    }
    let mut pieces = vec![
        start.into(),
        records(layout, frame, header[Field::UniformCountersDelta]),
        Cow::from(&counts.counters),
        zeros(header[Field::PaddingAfterCounters]),
        Cow::from(&counts.bitmap),
        pad(&counts.bitmap),
        Cow::from(&counts.uniform),
        layout.names().into(),
        pad(layout.names()),
        Cow::from(&frame.vtables),
        layout.vtable_names().into(),
        pad(layout.vtable_names()),
        value_data::encode(layout, &counts.values).into(),
    ];
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

/// The header gives the uniform counters' distance in the file, so the records must do the same.
fn records<'a>(layout: &Layout, frame: &'a Frame, uniform_delta: u64) -> Cow<'a, [u8]> {
    let shape = layout.record_shape();
    let sections = layout.sections();
    let mut records = Cow::from(&frame.records[..]);
    if let Some(field) = shape.uniform_pointer.filter(|_| sections.uniform.len != 0) {
        let in_memory = (sections.uniform.address).wrapping_sub(sections.records.address);
        let shift = uniform_delta.wrapping_sub(in_memory);
        for record in records.to_mut().chunks_exact_mut(shape.bytes) {
            if let Some(distance) = shape.uniform(record) {
                let moved = distance.wrapping_add(shift);
                record[field..field + 8].copy_from_slice(&moved.to_le_bytes());
            }
        }
    }
    records
}
