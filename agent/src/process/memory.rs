//! Reading a target's memory. Nothing in the agent writes to it.

use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use super::Thread;
use crate::reading::Memory;

/// Ordinary memory, by the fastest way to it.
#[derive(Clone, Copy)]
pub(crate) struct HostMemory(pub(crate) Thread);

impl Memory for HostMemory {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let remote = RemoteIoVec {
                base: address as usize,
                len: into.len(),
            };
            let copied = process_vm_readv(self.0.0, &mut [IoSliceMut::new(into)], &[remote])?;
            if copied == 0 {
                return Err(Errno::EFAULT.into());
            }
            address += copied as u64;
            into = &mut into[copied..];
        }
        Ok(())
    }
}

impl HostMemory {
    /// The C string at this address.
    pub(crate) fn path_at(self, address: u64) -> io::Result<Vec<u8>> {
        super::lists::string_at(&self, address)
    }

    /// The random bytes that the kernel gave this image. A fork keeps them, and an exec does not.
    /// They seed the stack protector, so only a hash of them may leave the agent.
    pub(crate) fn image_seed(self) -> io::Result<[u8; 16]> {
        let vector = fs::read(self.0.path("auxv"))?;
        let address = vector
            .chunks_exact(16)
            .map(bytemuck::pod_read_unaligned::<[u64; 2]>)
            .find_map(|[key, value]| (key == libc::AT_RANDOM).then_some(value))
            .ok_or(Errno::ESRCH)?;
        let mut seed = [0; 16];
        self.read(address, &mut seed)?;
        Ok(seed)
    }
}

/// /proc/PID/mem. It is slower, but it alone reaches GPU memory, which is mapped without rights or
/// pages. It stays tied to the image that it was opened for.
pub(crate) struct ImageMemory(File);

impl ImageMemory {
    pub(crate) fn open(thread: Thread) -> io::Result<Self> {
        File::open(thread.path("mem")).map(Self)
    }

    /// After an exec or the end. While the image lives, reading an unmapped address is an error.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }
}

impl Memory for ImageMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(into, address)
    }
}
