//! The GPU's write-back cache, for memory that the host cannot map.
//!
//! The cache is a second file with the layout of GPU memory, and the GPU works on that alone. So it
//! never evicts a line, which is the worst that hardware can do to an outside reader. Writing back
//! only copies, and may be repeated or cut off at any point: another process can do it while the
//! GPU's own process is stopped or dying.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use crate::view::{PAGE, View};

/// The cached copy of one buffer.
pub struct Lines {
    pub view: View,
    is_page_dirty: Vec<AtomicBool>,
    is_dirty: AtomicBool,
}

impl Lines {
    pub fn new(cache: impl AsFd, offset: u64, size: u64) -> nix::Result<Self> {
        Ok(Self {
            view: View::new(cache, offset, size)?,
            is_page_dirty: (0..size / PAGE).map(|_| false.into()).collect(),
            is_dirty: false.into(),
        })
    }

    /// For bytes that have just been written.
    pub fn mark_dirty(&self, offset: usize, size: usize) {
        for page in offset / PAGE as usize..(offset + size).div_ceil(PAGE as usize) {
            self.is_page_dirty[page].store(true, Release);
        }
        self.is_dirty.store(true, Release);
    }

    pub fn write_back(&self, memory: &View) {
        if !self.is_dirty.swap(false, AcqRel) {
            return;
        }
        let words = PAGE as usize / 8;
        let pages = (self.view.words().chunks(words)).zip(memory.words().chunks(words));
        for ((cached, stored), is_dirty) in pages.zip(&self.is_page_dirty) {
            if is_dirty.load(Acquire) && is_dirty.swap(false, AcqRel) {
                copy(cached, stored);
            }
        }
    }
}

/// For another process, which knows the two files and nothing of the buffers in them.
pub fn write_back_files(cache: BorrowedFd, memory: BorrowedFd) -> nix::Result<()> {
    let mut end = 0;
    loop {
        let start = match lseek(cache, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            found => found?,
        };
        end = lseek(cache, start, Whence::SeekHole)?;
        // A buffer that has been freed since leaves nothing.
        if end > start {
            let view = |file| View::new(file, start as u64, (end - start) as u64);
            copy(view(cache)?.words(), view(memory)?.words());
        }
    }
}

/// Of two that copy at once, neither replaces a value with an older one.
fn copy(cached: &[AtomicU64], stored: &[AtomicU64]) {
    for (cached, stored) in cached.iter().zip(stored) {
        let newer = |old| Some(cached.load(SeqCst)).filter(|&new| new != old);
        let _ = stored.fetch_update(SeqCst, SeqCst, newer);
    }
}
