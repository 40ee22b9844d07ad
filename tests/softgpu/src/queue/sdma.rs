//! Copy queues: the SDMA packets that ROCm writes. Their ring pointers count bytes.

use super::Processor;
use crate::fault::{Result, unknown};
use crate::memory::Memory;
use crate::{bit, bits, clock};

// The operation is in the low byte of the header, and its variant in the next.
const NOP: u32 = 0x000;
const COPY_LINEAR: u32 = 0x001;
const COPY_RECTANGLE: u32 = 0x401;
const FENCE: u32 = 0x005;
const TRAP: u32 = 0x006;
const POLL: u32 = 0x008;
const ATOMIC: u32 = 0x00a;
const FILL: u32 = 0x00b;
const TIMESTAMP: u32 = 0x20d;

const POLL_EQUAL: u32 = 3;
const ATOMIC_ADD_64: u32 = 47;

pub fn run(queue: &mut Processor) -> Result {
    let write_pointer = queue.ring.write_pointer;
    let mut position = queue.memory.load64(queue.ring.read_pointer)?;
    loop {
        queue.wait_until(|memory| Ok(memory.load64(write_pointer)? > position))?;
        let packet = queue.ring.base + position % queue.ring.size;
        position += 4 * u64::from(execute(queue, packet)?);
        queue.memory.store64(queue.ring.read_pointer, position)?;
    }
}

fn words<const N: usize>(memory: &mut Memory, packet: u64) -> Result<[u32; N]> {
    let mut words = [0; N];
    for (word, index) in words.iter_mut().zip(0..) {
        *word = memory.load32(packet + 4 * index)?;
    }
    Ok(words)
}

/// Runs a packet, and gives its length in words.
fn execute(queue: &mut Processor, packet: u64) -> Result<u32> {
    let memory = &mut queue.memory;
    let header = memory.load32(packet)?;
    match bits(header, 0, 16) {
        NOP => Ok(1 + bits(header, 16, 14)),
        COPY_LINEAR => {
            let size = bits(memory.load32(packet + 4)?, 0, 30) + 1;
            let (from, to) = (memory.load64(packet + 12)?, memory.load64(packet + 20)?);
            memory.copy(to, from, size.into())?;
            Ok(7)
        }
        COPY_RECTANGLE => {
            let fields = words(memory, packet)?;
            copy_rectangle(memory, fields)?;
            Ok(13)
        }
        FENCE => {
            let (address, value) = (memory.load64(packet + 4)?, memory.load32(packet + 12)?);
            memory.at(address)?.store(4, value.into())?;
            Ok(4)
        }
        TRAP => {
            let event = bits(memory.load32(packet + 4)?, 0, 28);
            queue.interrupt(event);
            Ok(2)
        }
        // Polling a register is how the runtime flushes the host data path.
        POLL if !bit(header, 31) => Ok(6),
        POLL if bits(header, 28, 3) == POLL_EQUAL => {
            let address = memory.load64(packet + 4)?;
            let [reference, mask] = words(memory, packet + 12)?;
            queue.wait_until(|memory| Ok(memory.load32(address)? & mask == reference))?;
            Ok(6)
        }
        ATOMIC if bits(header, 25, 7) == ATOMIC_ADD_64 => {
            let (address, addend) = (memory.load64(packet + 4)?, memory.load64(packet + 12)?);
            memory
                .at(address)?
                .update(8, |value| value.wrapping_add(addend))?;
            Ok(8)
        }
        FILL if bits(header, 30, 2) == 2 => {
            let address = memory.load64(packet + 4)?;
            let [value, last_offset] = words(memory, packet + 12)?;
            for offset in (0..=bits(last_offset, 0, 22)).step_by(4) {
                memory
                    .at(address + u64::from(offset))?
                    .store(4, value.into())?;
            }
            Ok(5)
        }
        TIMESTAMP => {
            let address = memory.load64(packet + 4)?;
            memory.store64(address, clock())?;
            Ok(3)
        }
        _ => unknown("SDMA packet with header", header),
    }
}

/// Positions and pitches count elements; pitches and extents are stored less one.
fn copy_rectangle(memory: &mut Memory, packet: [u32; 13]) -> Result {
    let element_shift = bits(packet[0], 29, 3);
    let row_address = |side: &[u32], y: u32, z: u32| {
        let base = u64::from(side[0]) | u64::from(side[1]) << 32;
        let row = u64::from(bits(side[2], 16, 14) + y) * u64::from(bits(side[3], 13, 19) + 1);
        let slice = u64::from(bits(side[3], 0, 11) + z) * u64::from(bits(side[4], 0, 28) + 1);
        base + ((u64::from(bits(side[2], 0, 14)) + row + slice) << element_shift)
    };
    let row_size = u64::from(bits(packet[11], 0, 14) + 1) << element_shift;
    for z in 0..=bits(packet[12], 0, 11) {
        for y in 0..=bits(packet[11], 16, 14) {
            memory.copy(
                row_address(&packet[6..11], y, z),
                row_address(&packet[1..6], y, z),
                row_size,
            )?;
        }
    }
    Ok(())
}
