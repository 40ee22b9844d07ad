//! Reading a target's memory. Nothing in the agent writes to its data.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use super::shortage::noted;
use super::thread::AuxiliaryVector;
use super::{Address, Thread};
use crate::sys::offered;

/// Bytes in a name: a path with every byte percent-encoded, and a fragment.
const MAX_NAME: usize = 16 << 10;
pub(super) const PAGE: u64 = 4096;

/// A target's address space.
pub(crate) trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()>;

    /// Fills `into` with `len` bytes from each address, or fails.
    fn gather(&self, addresses: &[Address], len: usize, into: &mut [u8]) -> io::Result<()> {
        let mut pairs = addresses.iter().zip(into.chunks_mut(len));
        pairs.try_for_each(|(&address, into)| self.read(address, into))
    }
}

/// Ordinary memory, by the fastest way to it.
#[derive(Clone, Copy)]
pub(crate) struct HostMemory(pub(crate) Thread);

impl Memory for HostMemory {
    fn read(&self, mut address: Address, mut into: &mut [u8]) -> io::Result<()> {
        if !*offered::PROCESS_VM_READV {
            return self.through_file()?.read(address, into);
        }
        while !into.is_empty() {
            let remote = RemoteIoVec {
                base: address.get() as usize,
                len: into.len(),
            };
            let copied = noted(process_vm_readv(
                self.0.0,
                &mut [IoSliceMut::new(into)],
                &[remote],
            ))?;
            if copied == 0 {
                return Err(Errno::EFAULT.into());
            }
            address = address + copied as u64;
            into = &mut into[copied..];
        }
        Ok(())
    }

    fn gather(&self, addresses: &[Address], len: usize, into: &mut [u8]) -> io::Result<()> {
        const AT_ONCE: usize = libc::UIO_MAXIOV as usize;
        if !*offered::PROCESS_VM_READV {
            return self.through_file()?.gather(addresses, len, into);
        }
        for (addresses, into) in addresses
            .chunks(AT_ONCE)
            .zip(into.chunks_mut(AT_ONCE * len))
        {
            let remote = addresses.iter().map(|&base| RemoteIoVec {
                base: base.get() as usize,
                len,
            });
            let (remote, wanted) = (remote.collect::<Vec<_>>(), into.len());
            if noted(process_vm_readv(
                self.0.0,
                &mut [IoSliceMut::new(into)],
                &remote,
            ))? != wanted
            {
                return Err(Errno::EFAULT.into());
            }
        }
        Ok(())
    }
}

impl HostMemory {
    fn through_file(self) -> io::Result<impl Memory> {
        let file = self.0.open("mem")?;
        Ok(ImageMemory {
            file,
            mapped: Address::NULL,
        })
    }

    /// The C string at this address.
    pub(crate) fn path_at(self, address: Address) -> io::Result<Vec<u8>> {
        string_at(&self, address)
    }

    /// The random bytes that the kernel gave this image. A fork keeps them, and an exec does not.
    /// They seed the stack protector, so only a hash of them may leave the agent.
    pub(crate) fn image_seed(self) -> io::Result<[u8; 16]> {
        let mut seed = [0; 16];
        let address = self.0.auxiliary_value(libc::AT_RANDOM)?;
        self.read(Address::new(address), &mut seed)?;
        Ok(seed)
    }
}

/// /proc/PID/mem. It is slower, but it alone reaches GPU memory, which is mapped without rights or
/// pages. It stays tied to the image that it was opened for.
pub(crate) struct ImageMemory {
    file: File,
    /// That of the random bytes which the kernel gave the image, on the first thread's stack.
    ///
    /// At an unmapped address the kernel tries to grow the stack. The write lock that it takes for
    /// that is tens of milliseconds in coming while a thread waits in a probe.
    mapped: Address,
}

impl ImageMemory {
    pub(crate) fn open(thread: Thread, vector: &AuxiliaryVector) -> io::Result<Self> {
        Ok(Self {
            file: thread.open("mem")?,
            mapped: Address::new(vector.value(libc::AT_RANDOM).unwrap_or(0)),
        })
    }

    /// One near the top of the first thread's stack.
    pub(super) fn stack_address(&self) -> Address {
        self.mapped
    }

    /// After an exec or the end. While the image lives, reading an unmapped address is an error.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(noted(self.file.read_at(&mut [0], self.mapped.get())), Ok(0))
    }

    /// Whether `thread` has called exec since this was opened. The old memory can outlast that: a
    /// child of `vfork` may have it, and the kernel keeps it while it sets anybody's uprobe.
    pub(crate) fn is_left_by(&self, thread: Thread) -> bool {
        let differs = |memory: &dyn Memory| {
            let [mut own, mut its] = [[0; 16]; 2];
            let read = memory.read(self.mapped, &mut its);
            self.read(self.mapped, &mut own).is_ok()
                && match read {
                    Ok(()) => own != its,
                    Err(cause) => matches!(cause.raw_os_error(), Some(libc::EFAULT | libc::EIO)),
                }
        };
        // The quick way also fails at a page that the program has made unreadable.
        let memory = HostMemory(thread);
        differs(&memory) && memory.through_file().is_ok_and(|it| differs(&it))
    }
}

impl Memory for ImageMemory {
    /// The kernel cuts a read into pieces of a page's size from its first byte on, and amdgpu takes
    /// each for one physical page. So a read that starts inside a page must end with that page.
    fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        let to_boundary = (address.get().wrapping_neg() % PAGE) as usize;
        let (head, pages) = into.split_at_mut(to_boundary.min(into.len()));
        noted(self.file.read_exact_at(head, address.get()))?;
        noted((self.file).read_exact_at(pages, (address + head.len() as u64).get()))
    }
}

pub(super) fn string_at(memory: &dyn Memory, first: Address) -> io::Result<Vec<u8>> {
    let mut name = Vec::new();
    while name.len() < MAX_NAME {
        // The page after the terminator may not be mapped.
        let start = name.len();
        let address = first + start as u64;
        name.resize(start + (PAGE - address.get() % PAGE) as usize, 0);
        memory.read(address, &mut name[start..])?;
        if let Some(length) = name[start..].iter().position(|&byte| byte == 0) {
            name.truncate(start + length);
            return Ok(name);
        }
    }
    Err(io::Error::other(format!(
        "a name is longer than {MAX_NAME} bytes"
    )))
}
