//! A profile without the addresses of its load, so that every process of a build gives the same.

use super::fields::Field;
use super::header::Header;
use super::{Counts, Frame, Layout, VTABLE_BYTES, decode_file, encode, vtable_extents};

/// Each record gets the next address.
const FIRST_FUNCTION: u64 = 0x1000;
const FIRST_VTABLE: u64 = 1 << 40;

/// The file of a build in which nothing has run. `layout` and `frame` come from [`decode_file`].
pub(crate) fn blank_file(layout: &Layout, frame: &Frame) -> Option<Vec<u8>> {
    let shape = layout.record_shape();
    let mut records = frame.records.to_vec();
    for (record, index) in records.chunks_exact_mut(shape.bytes).zip(0..) {
        shape.make_portable(record, FIRST_FUNCTION + index);
    }
    let (mut vtables, mut next) = (frame.vtables.clone(), FIRST_VTABLE);
    let extents = vtable_extents(&frame.vtables);
    for (vtable, extent) in vtables.chunks_exact_mut(VTABLE_BYTES).zip(extents) {
        vtable[8..16].copy_from_slice(&next.to_le_bytes());
        next += (extent.end - extent.start + 1).next_multiple_of(8);
    }
    let frame = Frame {
        bias: 0,
        records: records.into(),
        vtables,
        is_settled: true,
    };
    let mut file = encode(layout, &frame, &Counts::idle(layout)).concat();
    let mut header = Header::parse(&file)?;
    header[Field::NamesDelta] = 0;
    // A distance from or to a null pointer depends on the load too.
    if layout.sections().bitmap.len == 0 || layout.is_correlated() {
        header[Field::BitmapDelta] = 0;
    }
    let header = header.to_bytes();
    file[..header.len()].copy_from_slice(&header);
    decode_file(&file).is_some().then_some(file)
}
