//! The buffer through which one CPU's records reach the agent.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::record::{HEADER_BYTES, Record};

const PAGE_BYTES: usize = 4096;
/// Five seconds of samples at 1 kHz, and half of what a user may lock for each CPU by default.
pub(super) const DATA_BYTES: usize = 64 * PAGE_BYTES;

pub(super) struct Ring {
    pub(super) cpu: usize,
    pub(super) event: File,
    /// A page of positions, then the data.
    memory: MmapRaw,
}

impl Ring {
    pub(super) fn map(event: File, cpu: usize) -> io::Result<Self> {
        let length = PAGE_BYTES + DATA_BYTES;
        let memory = MmapOptions::new().len(length).map_raw(&event)?;
        Ok(Self { cpu, event, memory })
    }

    /// Moves what the kernel has written to `records`.
    pub(super) fn drain(&mut self, records: &mut Vec<Record>) {
        let positions = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with this structure, whose two aligned words the kernel
        // accesses atomically too.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*positions).data_head),
                AtomicU64::from_ptr(&raw mut (*positions).data_tail),
            )
        };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let length = (to.wrapping_sub(from) as usize).min(DATA_BYTES);
        let start = from as usize % DATA_BYTES;
        let before_wrap = length.min(DATA_BYTES - start);
        let mut bytes = vec![0; length];
        // SAFETY: both pieces lie within the data and together fill `bytes`. The kernel leaves
        // them alone until the tail has passed them.
        unsafe {
            let (data, copy) = (self.memory.as_ptr().add(PAGE_BYTES), bytes.as_mut_ptr());
            ptr::copy_nonoverlapping(data.add(start), copy, before_wrap);
            ptr::copy_nonoverlapping(data, copy.add(before_wrap), length - before_wrap);
        }
        tail.store(to, Ordering::Release);

        let mut rest = &bytes[..];
        while let Some(&[.., low, high]) = rest.first_chunk::<HEADER_BYTES>() {
            let size = usize::from(u16::from_ne_bytes([low, high]));
            let (record, after) = rest.split_at(size.clamp(HEADER_BYTES, rest.len()));
            records.extend(Record::parse(record, self.cpu));
            rest = after;
        }
    }
}
