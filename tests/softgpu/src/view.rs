//! The soft GPU's own mapping of a part of one of its files.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};

pub const PAGE: u64 = 4096;

/// A forked child does not get it.
pub struct View {
    pub start: usize,
    size: usize,
}

impl View {
    pub fn new(file: impl AsFd, offset: u64, size: u64) -> nix::Result<Self> {
        let length = NonZeroUsize::new(size as usize).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused range, and the advice concerns only that range.
        let start = unsafe {
            let start = mmap(
                None,
                length,
                access,
                MapFlags::MAP_SHARED,
                file,
                offset as i64,
            )?;
            madvise(start, length.get(), MmapAdvise::MADV_DONTFORK)?;
            start
        };
        Ok(Self {
            start: start.as_ptr() as usize,
            size: length.get(),
        })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, of this size, and there while `self` is.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU64, self.size / 8) }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Some(start) = NonNull::new(self.start as *mut _) {
            // SAFETY: the mapping is this value's own, and nothing borrowed from it is left.
            let _ = unsafe { munmap(start, self.size) };
        }
    }
}
