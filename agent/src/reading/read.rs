//! Reading one load of a module.

use std::io;
use std::sync::Arc;

use super::bytes::{ReadError, read_bytes, read_region};
use super::lists;
use crate::counts::Refusal;
use crate::format::{Counts, Frame, Layout, Region, word_at};
use crate::process::{Address, Memory};
use crate::sys::buffers;

/// Where a load is. Under `%c` the counters and the bitmap are at addresses of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) bias: u64,
    pub(crate) counters: Option<Address>,
    pub(crate) bitmap: Option<Address>,
}

/// Reads the records, and checks that they are this module's.
pub(crate) fn read_frame(
    memory: &dyn Memory,
    layout: &Layout,
    bias: u64,
) -> Result<Frame, ReadError> {
    let sections = layout.sections();
    let records = match layout.unrelocated_records() {
        Some(known)
            if holds(
                memory,
                Address::loaded(bias, sections.records.address),
                known,
            )? =>
        {
            known.clone()
        }
        _ => Arc::new(read_records(memory, layout, bias)?),
    };
    Ok(Frame {
        bias,
        is_settled: is_settled(layout, &records, bias),
        vtables: read_region(memory, sections.vtables, bias)?,
        records,
    })
}

/// Compares in pieces that stay in the processor's cache.
fn holds(memory: &dyn Memory, address: Address, expected: &[u8]) -> io::Result<bool> {
    const PIECE: usize = 64 << 10;
    let mut buffer = vec![0; expected.len().min(PIECE)];
    for (index, expected) in expected.chunks(PIECE).enumerate() {
        let found = &mut buffer[..expected.len()];
        memory.read(address + (index * PIECE) as u64, found)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_records(memory: &dyn Memory, layout: &Layout, bias: u64) -> Result<Vec<u8>, ReadError> {
    let records = read_region(memory, layout.sections().records, bias)?;
    let mut pairs = (records.chunks_exact(layout.record_shape().bytes))
        .zip(layout.records())
        .enumerate();
    if !pairs.all(|(index, (bytes, own))| layout.parse_record(index, bytes) == Some(*own)) {
        return Err(ReadError::Contradiction("the function records differ"));
    }
    if !layout.has_value_sites_of(&records) {
        return Err(Refusal::ValueSitesChanged.into());
    }
    Ok(records)
}

/// Copies what running changes.
pub(crate) fn read_counts(
    memory: &dyn Memory,
    layout: &Layout,
    place: &Place,
    frame: &Frame,
) -> Result<Counts, ReadError> {
    let sections = layout.sections();
    // Counters only rise, so the file must be read second.
    let left_behind = (place.counters.is_some())
        .then(|| read_region(memory, sections.counters, place.bias))
        .transpose()?;
    let mut counters = buffers::take(sections.counters.len as usize);
    if !counters.is_empty() {
        let linked = Address::loaded(place.bias, sections.counters.address);
        memory.read(place.counters.unwrap_or(linked), &mut counters)?;
    }
    if left_behind.is_some_and(|section| has_more(layout, &section, &counters)) {
        return Err(Refusal::PartlyContinuous.into());
    }
    // Before LLVM 19, `%c` leaves the bitmap in its section.
    let mut bitmap = read_region(memory, sections.bitmap, place.bias)?;
    if let Some(address) = place.bitmap {
        let mapped = read_bytes(memory, address, sections.bitmap.len)?;
        (bitmap.iter_mut().zip(mapped)).for_each(|(bits, more)| *bits |= more);
    }
    let later_frame = match frame.is_settled {
        true => None,
        false => Some(read_frame(memory, layout, frame.bias)?).filter(|later| later != frame),
    };
    Ok(Counts {
        counters,
        bitmap,
        uniform: read_region(memory, sections.uniform, place.bias)?,
        values: lists::read(memory, layout, later_frame.as_ref().unwrap_or(frame))?,
        later_frame,
    })
}

/// Under `%c`, code that was built without relocation goes on counting in the section. That cannot be
/// added to the file, which began as a copy of what had been counted there by then.
fn has_more(layout: &Layout, section: &[u8], file: &[u8]) -> bool {
    if layout.version.has_byte_counters() {
        return (section.iter().zip(file)).any(|(&section, &file)| section == 0 && file == 0xff);
    }
    let mut pairs = section.chunks_exact(8).zip(file.chunks_exact(8));
    pairs.any(|(section, file)| word_at(section, 0) > word_at(file, 0))
}

/// A module is announced before it is relocated, and with `-vp-static-alloc=false` the runtime
/// stores each `Values` pointer at its first use.
fn is_settled(layout: &Layout, records: &[u8], bias: u64) -> bool {
    let shape = layout.record_shape();
    let is_in = |region: Region, address: u64| {
        address != 0 && region.offset_of(address.wrapping_sub(bias), 1).is_some()
    };
    if layout.value_functions().is_empty() {
        // Only a build that can profile call targets records functions' addresses.
        let mut records = records.chunks_exact(shape.bytes);
        return !layout.version.is_ir_level()
            || records.any(|record| is_in(layout.span, shape.function(record)));
    }
    layout.value_functions().iter().all(|function| {
        let record = &records[function.record * shape.bytes..];
        is_in(layout.sections().value_heads, shape.values(record))
    })
}
