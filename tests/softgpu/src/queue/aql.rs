//! Compute queues: the HSA standard's 64-byte AQL packets, and two of AMD's own.

use super::{Processor, dispatch};
use crate::fault::{Result, unknown};
use crate::{bits, clock};

const PACKET_BYTES: u64 = 64;
const COMPLETION_SIGNAL: u64 = 56;

const VENDOR: u32 = 0;
const INVALID: u32 = 1;
const KERNEL_DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
const BARRIER_OR: u32 = 5;

/// A release of any smaller scope leaves what the GPU has written in its cache.
const SYSTEM_SCOPE: u32 = 2;

const VENDOR_PM4_BUFFER: u32 = 1;
const VENDOR_BARRIER_VALUE: u32 = 2;

// Fields of `amd_signal_t`.
const SIGNAL_VALUE: u64 = 8;
const SIGNAL_MAILBOX: u64 = 16;
const SIGNAL_EVENT: u64 = 24;
const SIGNAL_START_TIME: u64 = 32;
const SIGNAL_END_TIME: u64 = 40;

pub fn run(queue: &mut Processor) -> Result {
    let write_pointer = queue.ring.write_pointer;
    for index in queue.memory.load64(queue.ring.read_pointer)?.. {
        let packet = queue.ring.base + index * PACKET_BYTES % queue.ring.size;
        queue.wait_until(|memory| {
            Ok(memory.load64(write_pointer)? > index
                && bits(memory.load32(packet)?, 0, 8) != INVALID)
        })?;
        let start_time = clock();
        let header = queue.memory.load32(packet)?;
        match (bits(header, 0, 8), bits(header, 16, 8)) {
            (KERNEL_DISPATCH, _) => dispatch::run(queue, packet, index)?,
            (kind @ (BARRIER_AND | BARRIER_OR), _) => barrier(queue, packet, kind == BARRIER_AND)?,
            (VENDOR, VENDOR_PM4_BUFFER) => pm4_buffer(queue, packet)?,
            (VENDOR, VENDOR_BARRIER_VALUE) => barrier_value(queue, packet)?,
            (VENDOR, format) => return unknown("AQL vendor packet format", format),
            (kind, _) => return unknown("AQL packet type", kind),
        }
        if bits(header, 11, 2) == SYSTEM_SCOPE {
            queue.driver.memory.write_back();
        }
        let signal = queue.memory.load64(packet + COMPLETION_SIGNAL)?;
        queue.memory.at(packet)?.store(4, INVALID.into())?;
        queue.memory.store64(queue.ring.read_pointer, index + 1)?;
        if signal != 0 {
            complete(queue, signal, start_time)?;
        }
    }
    Ok(())
}

fn complete(queue: &mut Processor, signal: u64, start_time: u64) -> Result {
    let memory = &mut queue.memory;
    memory.store64(signal + SIGNAL_START_TIME, start_time)?;
    memory.store64(signal + SIGNAL_END_TIME, clock())?;
    // Read first: the signal may be destroyed as soon as its value changes.
    let has_event = memory.load64(signal + SIGNAL_MAILBOX)? != 0;
    let event = memory.load32(signal + SIGNAL_EVENT)?;
    memory
        .at(signal + SIGNAL_VALUE)?
        .update(8, |value| value.wrapping_sub(1))?;
    if has_event {
        queue.interrupt(event);
    }
    Ok(())
}

fn barrier(queue: &mut Processor, packet: u64, needs_all: bool) -> Result {
    let mut pending = (1..=5)
        .map(|slot| queue.memory.load64(packet + 8 * slot))
        .collect::<Result<Vec<_>>>()?;
    pending.retain(|&signal| signal != 0);
    queue.wait_until(|memory| {
        for index in (0..pending.len()).rev() {
            if memory.load64(pending[index] + SIGNAL_VALUE)? == 0 {
                if !needs_all {
                    return Ok(true);
                }
                pending.remove(index);
            }
        }
        Ok(pending.is_empty())
    })
}

fn barrier_value(queue: &mut Processor, packet: u64) -> Result {
    let signal = queue.memory.load64(packet + 8)?;
    let reference = queue.memory.load64(packet + 16)? as i64;
    let mask = queue.memory.load64(packet + 24)?;
    let holds = match queue.memory.load32(packet + 32)? {
        0 => i64::eq,
        1 => i64::ne,
        2 => i64::lt,
        3 => i64::ge,
        condition => return unknown("signal condition", condition),
    };
    queue.wait_until(|memory| {
        Ok(signal == 0
            || holds(
                &((memory.load64(signal + SIGNAL_VALUE)? & mask) as i64),
                &reference,
            ))
    })
}

/// The runtime uses PM4 only to invalidate the caches of instructions, and there are none.
fn pm4_buffer(queue: &mut Processor, packet: u64) -> Result {
    const NOP: u32 = 0x10;
    const ACQUIRE_MEM: u32 = 0x58;
    let mut command = queue.memory.load64(packet + 8)? & !3;
    let end = command + 4 * u64::from(bits(queue.memory.load32(packet + 16)?, 0, 20));
    while command < end {
        let header = queue.memory.load32(command)?;
        match bits(header, 8, 8) {
            NOP | ACQUIRE_MEM => command += 4 * u64::from(bits(header, 16, 14) + 2),
            opcode => return unknown("PM4 packet", opcode),
        }
    }
    Ok(())
}
