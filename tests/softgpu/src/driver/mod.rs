//! What the kernel keeps for one process, and the ioctls that change it.

mod debug;
mod debuggee;
mod drm;
mod events;
mod kfd;
mod runtime;
mod snapshots;

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use nix::errno::Errno;
use nix::sys::stat::fstat;

use crate::bits;
use crate::fault::fail;
use crate::memory::AddressSpace;
use crate::queue::Queue;
use crate::shared::Shared;
use crate::topology::Machine;

/// Never freed, so that queue threads outlive exit handlers. No lock guards it, because a forked
/// child could inherit one that is held.
static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(null_mut());

pub struct Driver {
    pub machine: Machine,
    pub memory: AddressSpace,
    pub events: events::Events,
    pub shared: Shared,
    queues: Mutex<HashMap<u32, Queue>>,
    sessions: debug::Sessions,
    pid: u32,
    file_identity: (u64, u64),
}

fn identity(fd: BorrowedFd) -> nix::Result<(u64, u64)> {
    fstat(fd).map(|status| (status.st_dev, status.st_ino))
}

impl Driver {
    fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { DRIVER.load(Acquire).as_ref() }
    }

    /// A descriptor for /dev/kfd or a render node. Each process gets a driver of its own.
    pub fn open() -> nix::Result<OwnedFd> {
        loop {
            let current = Self::current();
            if let Some(driver) = current.filter(|driver| driver.pid == std::process::id()) {
                return driver.memory.file.try_clone().map_err(|_| Errno::last());
            }
            let stale = current.map_or(null_mut(), |driver| std::ptr::from_ref(driver).cast_mut());
            let fresh = Box::into_raw(Box::new(Self::new()?));
            // If another thread came first, the next round finds its driver.
            let _ = DRIVER.compare_exchange(stale, fresh, AcqRel, Acquire);
        }
    }

    fn new() -> nix::Result<Self> {
        let memory = AddressSpace::new()?;
        Ok(Self {
            machine: Machine::get(),
            file_identity: identity(std::os::fd::AsFd::as_fd(&memory.file))?,
            shared: Shared::new(&memory)?,
            memory,
            events: events::Events::default(),
            queues: Mutex::default(),
            sessions: debug::Sessions::default(),
            pid: std::process::id(),
        })
    }
}

/// An ioctl whose argument is known to be as its request number describes.
struct Request {
    code: u32,
    argument: *mut c_void,
}

impl Request {
    fn number(&self) -> u32 {
        bits(self.code, 0, 8)
    }

    /// The leading fields of the argument. `T` holds only integers and raw pointers.
    fn argument<T>(&mut self) -> nix::Result<&mut T> {
        if size_of::<T>() > bits(self.code, 16, 14) as usize {
            return Err(Errno::EINVAL);
        }
        // SAFETY: the argument has the size that the request states, and any bytes make a `T`.
        unsafe { self.argument.cast::<T>().as_mut() }.ok_or(Errno::EFAULT)
    }

    fn unknown(&self, device: &str) -> ! {
        fail(format_args!(
            "unknown {device} ioctl {:#04x} (request {:#x})",
            self.number(),
            self.code
        ))
    }
}

/// Answers an ioctl, if `fd` is one of the driver's.
///
/// # Safety
/// `argument`, and every pointer in it, is what the real driver would require.
pub unsafe fn ioctl(fd: c_int, code: u32, argument: *mut c_void) -> Option<nix::Result<c_int>> {
    let answer = match bits(code, 8, 8) as u8 {
        b'K' if fd >= 0 => kfd::answer,
        b'd' if fd >= 0 => |driver, request| drm::answer(driver, request).map(|()| 0),
        _ => return None,
    };
    let driver = Driver::current()?;
    // SAFETY: the descriptor is only passed to fstat, which refuses one that is closed.
    if identity(unsafe { BorrowedFd::borrow_raw(fd) }) != Ok(driver.file_identity) {
        return None;
    }
    // KFD, too, refuses a descriptor that came through fork.
    if driver.pid != std::process::id() {
        return Some(Err(Errno::EBADF));
    }
    Some(answer(driver, Request { code, argument }))
}
