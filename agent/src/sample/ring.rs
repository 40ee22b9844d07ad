//! The buffer through which one CPU's records reach the agent.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event::{Counter, Sampler};

use super::record::Record;
use crate::sys::perf;

/// Five seconds of samples at 1 kHz, and half of what a user may lock for each CPU by default.
pub(super) const DATA_BYTES: usize = 256 << 10;

pub(super) struct Ring {
    pub(super) cpu: usize,
    sampler: Sampler,
}

impl Ring {
    pub(super) fn map(event: Counter, cpu: usize) -> io::Result<Self> {
        let sampler = event.sampled(DATA_BYTES)?;
        Ok(Self { cpu, sampler })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        perf::descriptor_of(&self.sampler)
    }

    /// Moves what the kernel has written to `records`.
    pub(super) fn drain(&mut self, records: &mut Vec<Record>) {
        while let Some(record) = self.sampler.next_record() {
            let body = record.to_contiguous();
            records.extend(Record::parse(
                record.ty(),
                record.misc().into(),
                &body,
                self.cpu,
            ));
        }
    }
}
