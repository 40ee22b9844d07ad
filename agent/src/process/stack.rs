//! Copying a stack, and nothing above it. To read on could fault another mapping's pages in, or wait
//! for the target's own userfaultfd handler.

use std::ops::Range;

use super::{Address, HostMemory, Memory, Thread};

/// For a process whose mappings stay as they are meanwhile.
pub(crate) struct StackReader {
    thread: Thread,
    extents: Vec<Range<Address>>,
}

impl StackReader {
    pub(crate) fn new(thread: Thread) -> Self {
        let extents = thread.extents().unwrap_or_default();
        Self { thread, extents }
    }

    /// At `most` bytes from `start` on, and whether they reach the end of their mapping.
    pub(crate) fn read(&self, start: Address, most: usize) -> (Vec<u8>, bool) {
        let around = (self.extents).get(self.extents.partition_point(|it| it.end <= start));
        let around = around.filter(|it| it.contains(&start));
        let len = around.map_or(0, |it| it.end.offset_from(start) as usize);
        let mut bytes = vec![0; most.min(len)];
        // A stack that has overflowed starts in its guard page.
        match HostMemory(self.thread).read(start, &mut bytes) {
            Ok(()) => (bytes, (1..=most).contains(&len)),
            Err(_) => (Vec::new(), false),
        }
    }
}
