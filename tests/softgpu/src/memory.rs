//! The address space that the GPUs share.
//!
//! GPU memory is one anonymous file. The runtime maps pieces of it where and how it likes, often
//! PROT_NONE, and the GPU uses a second mapping of its own. Host memory that the runtime
//! registers is reached in place. Any other address is a fault, as on hardware.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};

use crate::fault::{Fault, Result};

/// The file starts with the doorbell page, whose mappings must be aligned to its size.
pub const DOORBELL_BYTES: u64 = 8192;
pub const PAGE: u64 = 4096;
/// It is named after the device that it stands in for, as the real mappings are.
pub const FILE_NAME: &str = "softgpu/kfd";

struct Buffer {
    address: u64,
    size: u64,
    host_address: usize,
    /// `None` for registered host memory.
    file_offset: Option<u64>,
    freed: AtomicBool,
}

impl Buffer {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size && !self.freed.load(Acquire)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let (Some(_), Some(start)) = (
            self.file_offset,
            NonNull::new(self.host_address as *mut c_void),
        ) {
            // SAFETY: the mapping is this buffer's own, and no `Place` outlives its buffer.
            let _ = unsafe { munmap(start, self.size as usize) };
        }
    }
}

struct Allocations {
    by_address: BTreeMap<u64, Arc<Buffer>>,
    file_size: u64,
}

pub struct AddressSpace {
    pub file: OwnedFd,
    allocations: Mutex<Allocations>,
}

impl AddressSpace {
    pub fn new() -> nix::Result<Self> {
        let file = memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?;
        nix::unistd::ftruncate(&file, DOORBELL_BYTES as i64)?;
        let allocations = Allocations {
            by_address: BTreeMap::new(),
            file_size: DOORBELL_BYTES,
        };
        Ok(Self {
            file,
            allocations: Mutex::new(allocations),
        })
    }

    /// Puts zeroed GPU memory at `address`, and gives its offset in the file.
    pub fn allocate(&self, address: u64, size: u64) -> nix::Result<u64> {
        let size = size.next_multiple_of(PAGE);
        let length = NonZeroUsize::new(size as usize).ok_or(Errno::EINVAL)?;
        let mut allocations = self.allocations.lock().unwrap();
        let offset = allocations.file_size;
        nix::unistd::ftruncate(&self.file, (offset + size) as i64)?;
        allocations.file_size += size;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused range, and the advice concerns only that range.
        let start = unsafe {
            let start = mmap(
                None,
                length,
                access,
                MapFlags::MAP_SHARED,
                &self.file,
                offset as i64,
            )?;
            madvise(start, length.get(), MmapAdvise::MADV_DONTFORK)?;
            start
        };
        let host_address = start.as_ptr() as usize;
        let buffer = Buffer {
            address,
            size,
            host_address,
            file_offset: Some(offset),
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
            file_offset: None,
            freed: false.into(),
        };
        self.allocations
            .lock()
            .unwrap()
            .by_address
            .insert(address, Arc::new(buffer));
    }

    pub fn free(&self, address: u64) -> nix::Result<()> {
        let buffer = self
            .allocations
            .lock()
            .unwrap()
            .by_address
            .remove(&address)
            .ok_or(Errno::EINVAL)?;
        buffer.freed.store(true, Release);
        let Some(offset) = buffer.file_offset else {
            return Ok(());
        };
        let discard = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        loop {
            match fallocate(&self.file, discard, offset as i64, buffer.size as i64) {
                Err(Errno::EINTR) => {}
                result => return result,
            }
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

    pub fn copy(&mut self, to: u64, from: u64, size: u64) -> Result {
        let mut source_memory = Self::new(self.space);
        let mut done = 0;
        while done < size {
            let (source, target) = (source_memory.at(from + done)?, self.at(to + done)?);
            let length = source.length.min(target.length).min((size - done) as usize);
            // SAFETY: both places hold at least `length` bytes.
            unsafe { std::ptr::copy(source.start, target.start, length) };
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
    owner: PhantomData<&'a mut [u8]>,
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
        Ok(())
    }

    /// Changes an aligned word atomically, and gives its old value.
    pub fn update(&self, size: usize, change: impl Fn(u64) -> u64) -> Result<u64> {
        match self.word(size)? {
            Word::Single(word) => Ok(word
                .update(SeqCst, SeqCst, |old| change(old.into()) as u32)
                .into()),
            Word::Double(word) => Ok(word.update(SeqCst, SeqCst, change)),
            Word::Bytes => Err(self.fault()),
        }
    }
}
