//! Reading one load of a code object, with as few transfers from the GPU as can be.

use std::sync::Arc;

use super::bytes::{ReadError, read_bytes};
use super::read::{Place, read_counts, read_frame};
use crate::format::{Counts, Frame, Layout, Region};
use crate::process::{Address, Memory, Pages};

/// `known` is the frame of an earlier reading.
///
/// Freed GPU memory can read as zeros. So the page on which the first record begins, with a hash of
/// its name, is read last: if that record is whole, the counters were too.
pub(crate) fn read_code_object(
    memory: &dyn Memory,
    layout: &Layout,
    place: &Place,
    known: Option<&Arc<Frame>>,
) -> Result<(Counts, Arc<Frame>), ReadError> {
    let (sections, bias) = (layout.sections(), place.bias);
    let has_values = !layout.value_functions().is_empty();
    // The runtime relocates a code object before it lists it.
    let is_settled = !has_values && !layout.frame_changes();
    let settled = (known.cloned().filter(|_| is_settled)).or_else(|| analysed_frame(layout, bias));
    let first_record = Region {
        len: (sections.records.len).min(layout.record_shape().bytes as u64),
        ..sections.records
    };
    let records = match settled {
        Some(_) => first_record,
        None => sections.records,
    };
    let pages = Pages::new(memory);
    let wanted = [
        sections.counters,
        sections.bitmap,
        sections.uniform,
        records,
    ];
    let ranges = wanted.map(|region| Address::loaded(bias, region.address).range(region.len));
    pages.fetch(&ranges, Address::loaded(bias, records.address))?;

    let frame = match settled {
        Some(frame) => frame,
        None => Arc::new(Frame {
            // These records are as new as the counters, so there is no later frame to look for.
            is_settled: true,
            ..read_frame(&pages, layout, bias)?
        }),
    };
    let counts = read_counts(&pages, layout, place, &frame)?;
    // Lists of values lead to pages that were not known in advance.
    let last_look: &dyn Memory = if has_values { memory } else { &pages };
    let start = Address::loaded(bias, first_record.address);
    let bytes = read_bytes(last_look, start, first_record.len)?;
    if (layout.records().first()).is_some_and(|&own| layout.parse_record(0, &bytes) != Some(own)) {
        return Err(ReadError::Contradiction("the function records differ"));
    }
    let same = known.filter(|&known| *known == frame).cloned();
    Ok((counts, same.unwrap_or(frame)))
}

/// The records that the analysis has read, where those never change.
fn analysed_frame(layout: &Layout, bias: u64) -> Option<Arc<Frame>> {
    let records = layout.unrelocated_records()?.clone();
    (layout.sections().vtables.len == 0).then(|| {
        Arc::new(Frame {
            bias,
            is_settled: true,
            vtables: Vec::new(),
            records,
        })
    })
}
