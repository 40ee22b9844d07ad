//! The address space that the GPUs share.
//!
//! GPU memory is one anonymous file. The runtime maps pieces of it where and how it likes, often
//! PROT_NONE, and the GPU uses a second mapping of its own. Host memory that the runtime
//! registers is reached in place, and memory that only the GPU uses through the [cache](crate::cache).
//! Any other address is a fault, as on hardware.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::ftruncate;

use crate::cache::Lines;
use crate::fault::{Fault, Result};
use crate::view::{PAGE, View};

/// The file starts with the doorbell page, whose mappings must be aligned to its size.
pub const DOORBELL_BYTES: u64 = 8192;
/// It is named after the device that it stands in for, as the real mappings are.
pub const FILE_NAME: &str = "softgpu/kfd";

struct Buffer {
    address: u64,
    size: u64,
    /// Where the GPU reads and writes.
    host_address: usize,
    /// `None` for registered host memory.
    in_file: Option<(u64, View)>,
    lines: Option<Lines>,
    freed: AtomicBool,
}

impl Buffer {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size && !self.freed.load(Acquire)
    }

    fn cache_and_memory(&self) -> Option<(&Lines, &View)> {
        Some((self.lines.as_ref()?, &self.in_file.as_ref()?.1))
    }
}

struct Allocations {
    by_address: BTreeMap<u64, Arc<Buffer>>,
    file_size: u64,
}

pub struct AddressSpace {
    pub file: OwnedFd,
    pub cache: OwnedFd,
    allocations: Mutex<Allocations>,
}

impl AddressSpace {
    pub fn new() -> nix::Result<Self> {
        let file = memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?;
        ftruncate(&file, DOORBELL_BYTES as i64)?;
        let allocations = Allocations {
            by_address: BTreeMap::new(),
            file_size: DOORBELL_BYTES,
        };
        Ok(Self {
            file,
            cache: memfd_create("softgpu/cache", MFdFlags::MFD_CLOEXEC)?,
            allocations: Mutex::new(allocations),
        })
    }

    /// Puts zeroed GPU memory at `address`, and gives its offset in the file.
    pub fn allocate(&self, address: u64, size: u64, is_cached: bool) -> nix::Result<u64> {
        let size = size.next_multiple_of(PAGE);
        let mut allocations = self.allocations.lock().unwrap();
        let offset = allocations.file_size;
        for file in [&self.file, &self.cache] {
            ftruncate(file, (offset + size) as i64)?;
        }
        allocations.file_size += size;
        let view = View::new(&self.file, offset, size)?;
        let lines = (is_cached.then(|| Lines::new(&self.cache, offset, size))).transpose()?;
        let buffer = Buffer {
            address,
            size,
            host_address: lines.as_ref().map_or(view.start, |lines| lines.view.start),
            in_file: Some((offset, view)),
            lines,
            freed: false.into(),
        };
        allocations.by_address.insert(address, Arc::new(buffer));
        Ok(offset)
    }

    /// Makes host memory visible at `address`.
    ///
    /// # Safety
    /// The memory stays mapped for as long as the GPU is asked to use it.
    pub unsafe fn register(&self, address: u64, size: u64, host_address: usize) {
        let buffer = Buffer {
            address,
            size,
            host_address,
            in_file: None,
            lines: None,
            freed: false.into(),
        };
        self.allocations
            .lock()
            .unwrap()
            .by_address
            .insert(address, Arc::new(buffer));
    }

    /// What the cache has of the buffer is lost with it.
    pub fn free(&self, address: u64) -> nix::Result<()> {
        let buffer = self
            .allocations
            .lock()
            .unwrap()
            .by_address
            .remove(&address)
            .ok_or(Errno::EINVAL)?;
        buffer.freed.store(true, Release);
        let Some((offset, _)) = buffer.in_file else {
            return Ok(());
        };
        let discard = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        for file in [&self.cache, &self.file] {
            while let Err(errno) = fallocate(file, discard, offset as i64, buffer.size as i64) {
                if errno != Errno::EINTR {
                    return Err(errno);
                }
            }
        }
        Ok(())
    }

    /// When this returns, memory has all that the GPU had written when it was called.
    pub fn write_back(&self) {
        let allocations = self.allocations.lock().unwrap();
        for (lines, memory) in
            (allocations.by_address.values()).filter_map(|it| it.cache_and_memory())
        {
            lines.write_back(memory);
        }
    }

    fn find(&self, address: u64) -> Option<Arc<Buffer>> {
        let allocations = self.allocations.lock().unwrap();
        let (_, buffer) = allocations.by_address.range(..=address).next_back()?;
        buffer.holds(address).then(|| buffer.clone())
    }
}

/// One thread's access to the address space, which remembers the buffers it used last.
pub struct Memory {
    space: &'static AddressSpace,
    recent: Vec<Arc<Buffer>>,
}

impl Memory {
    const REMEMBERED: usize = 8;

    pub fn new(space: &'static AddressSpace) -> Self {
        Self {
            space,
            recent: Vec::new(),
        }
    }

    /// The bytes from `address` to the end of its buffer.
    pub fn at(&mut self, address: u64) -> Result<Place<'_>> {
        let index = match self.recent.iter().position(|buffer| buffer.holds(address)) {
            Some(index) => index,
            None => {
                let buffer = self.space.find(address).ok_or(Fault::Memory {
                    space: "global",
                    address,
                })?;
                self.recent.truncate(Self::REMEMBERED - 1);
                self.recent.insert(0, buffer);
                0
            }
        };
        let buffer = &self.recent[index];
        let offset = (address - buffer.address) as usize;
        let start = (buffer.host_address + offset) as *mut u8;
        Ok(Place {
            start,
            length: buffer.size as usize - offset,
            space: "global",
            address,
            cached: buffer.cache_and_memory().map(|(lines, memory)| Cached {
                lines,
                memory,
                offset,
            }),
            owner: PhantomData,
        })
    }

    pub fn load32(&mut self, address: u64) -> Result<u32> {
        Ok(self.at(address)?.load(4)? as u32)
    }

    pub fn load64(&mut self, address: u64) -> Result<u64> {
        self.at(address)?.load(8)
    }

    pub fn store64(&mut self, address: u64, value: u64) -> Result {
        self.at(address)?.store(8, value)
    }

    /// As a copy engine does it, which writes past the cache.
    pub fn copy(&mut self, to: u64, from: u64, size: u64) -> Result {
        let mut source_memory = Self::new(self.space);
        let mut done = 0;
        while done < size {
            let (source, target) = (source_memory.at(from + done)?, self.at(to + done)?);
            let length = source.length.min(target.length).min((size - done) as usize);
            // SAFETY: both places hold at least `length` bytes.
            unsafe { std::ptr::copy(source.start, target.start, length) };
            if let Some(Cached { memory, offset, .. }) = target.cached {
                // SAFETY: the memory behind a cached buffer is as long as that.
                unsafe { std::ptr::copy(target.start, (memory.start + offset) as *mut u8, length) };
            }
            done += length as u64;
        }
        Ok(())
    }
}

/// A workgroup's LDS or a lane's private memory, kept in words so that atomics are aligned.
#[derive(Clone)]
pub struct Segment {
    name: &'static str,
    words: Vec<u64>,
}

impl Segment {
    pub fn new(name: &'static str, size: u32) -> Self {
        Self {
            name,
            words: vec![0; size.div_ceil(8) as usize],
        }
    }

    pub fn at(&mut self, offset: u32) -> Place<'_> {
        Place {
            start: self
                .words
                .as_mut_ptr()
                .cast::<u8>()
                .wrapping_add(offset as usize),
            length: (self.words.len() * 8).saturating_sub(offset as usize),
            space: self.name,
            address: offset.into(),
            cached: None,
            owner: PhantomData,
        }
    }
}

/// Bytes that the GPU may use. The host may use them at the same time, so aligned words are
/// accessed atomically. Every `size` is in bytes, and at most 8.
pub struct Place<'a> {
    start: *mut u8,
    length: usize,
    space: &'static str,
    address: u64,
    cached: Option<Cached<'a>>,
    owner: PhantomData<&'a mut [u8]>,
}

struct Cached<'a> {
    lines: &'a Lines,
    /// What is behind them.
    memory: &'a View,
    offset: usize,
}

enum Word<'a> {
    Single(&'a AtomicU32),
    Double(&'a AtomicU64),
    Bytes,
}

impl Place<'_> {
    fn fault(&self) -> Fault {
        Fault::Memory {
            space: self.space,
            address: self.address,
        }
    }

    fn word(&self, size: usize) -> Result<Word<'_>> {
        if size > self.length.min(8) {
            return Err(self.fault());
        }
        // SAFETY: the bytes are in bounds, aligned, and alive while `self` is.
        Ok(unsafe {
            match size {
                4 if self.start.addr().is_multiple_of(4) => {
                    Word::Single(AtomicU32::from_ptr(self.start.cast()))
                }
                8 if self.start.addr().is_multiple_of(8) => {
                    Word::Double(AtomicU64::from_ptr(self.start.cast()))
                }
                _ => Word::Bytes,
            }
        })
    }

    pub fn load(&self, size: usize) -> Result<u64> {
        Ok(match self.word(size)? {
            Word::Single(word) => word.load(Acquire).into(),
            Word::Double(word) => word.load(Acquire),
            Word::Bytes => {
                let mut bytes = [0; 8];
                // SAFETY: `word` checked `size` against both lengths.
                unsafe { std::ptr::copy(self.start, bytes.as_mut_ptr(), size) };
                u64::from_le_bytes(bytes)
            }
        })
    }

    pub fn store(&self, size: usize, value: u64) -> Result {
        match self.word(size)? {
            Word::Single(word) => word.store(value as u32, Release),
            Word::Double(word) => word.store(value, Release),
            // SAFETY: `word` checked `size` against both lengths.
            Word::Bytes => unsafe {
                std::ptr::copy(value.to_le_bytes().as_ptr(), self.start, size);
            },
        }
        self.mark_dirty(size);
        Ok(())
    }

    fn mark_dirty(&self, size: usize) {
        if let Some(Cached { lines, offset, .. }) = self.cached {
            lines.mark_dirty(offset, size);
        }
    }

    /// Changes an aligned word atomically, and gives its old value.
    pub fn update(&self, size: usize, change: impl Fn(u64) -> u64) -> Result<u64> {
        let old = match self.word(size)? {
            Word::Single(word) => word
                .update(SeqCst, SeqCst, |old| change(old.into()) as u32)
                .into(),
            Word::Double(word) => word.update(SeqCst, SeqCst, change),
            Word::Bytes => return Err(self.fault()),
        };
        self.mark_dirty(size);
        Ok(old)
    }
}
