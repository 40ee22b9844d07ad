//! What the driver knows of a process and a debugger must reach: its runtime and its queues.
//!
//! The real driver is outside both processes. Here that state is a file of the GPU's process, which
//! the debugger opens through /proc. It has only atomics, since either may stop or die at any
//! instruction. A debugger's session is a lock on the file, and so ends when the debugger does.

use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::memory::AddressSpace;
use crate::view::View;

pub const FILE_NAME: &str = "softgpu/state";
/// How long either side sleeps while it waits for the other.
pub const NAP: Duration = Duration::from_micros(200);

pub const QUEUE_IS_NEW: u64 = 1 << 30;
pub const RUNTIME_CHANGED: u64 = 1 << 47;
pub const AQL_QUEUE: u32 = 2;

const MAX_QUEUES: usize = 1024;
/// The bytes that a debugger locks: one to be the only one, and then one to put that into effect.
const CLAIM: i64 = 0;
const SESSION: i64 = 1;

#[repr(C)]
pub struct State {
    /// As the process itself knows it. A forked child has its parent's file too.
    pub pid: AtomicU32,
    /// The process's descriptors of GPU memory and of the cache.
    pub memory_fd: AtomicI32,
    pub cache_fd: AtomicI32,
    pub is_runtime_enabled: AtomicBool,
    pub has_trap_temporaries: AtomicBool,
    pub r_debug: AtomicU64,
    /// Those of the process that the debugger has yet to clear, and those that it asks for.
    pub exceptions: AtomicU64,
    pub wanted_exceptions: AtomicU64,
    /// A semaphore. A runtime that starts or shuts down in a session waits for the debugger's answer.
    pub answers: AtomicU32,
    /// The driver no longer knows whose the session is, so it outlasts its debugger.
    pub is_orphaned: AtomicBool,
    pub queues: [QueueState; MAX_QUEUES],
}

#[repr(C)]
pub struct QueueState {
    is_taken: AtomicBool,
    /// Set once the description is whole.
    pub exists: AtomicBool,
    pub is_being_destroyed: AtomicBool,
    /// The debugger's wish, which holds only while its session does.
    pub is_suspended: AtomicBool,
    /// The queue's thread may be executing something.
    pub is_busy: AtomicBool,
    /// That thread, as its own process knows it.
    pub thread: AtomicI32,
    pub kind: AtomicU32,
    pub exceptions: AtomicU64,
    /// Its ring, write pointer, read pointer and context save area.
    pub addresses: [AtomicU64; 4],
    pub gpu_id: AtomicU32,
    pub ring_size: AtomicU32,
    pub save_area_size: AtomicU32,
}

impl QueueState {
    pub fn free(&self) {
        self.exists.store(false, SeqCst);
        self.is_taken.store(false, SeqCst);
    }
}

pub struct Shared {
    pub file: OwnedFd,
    view: View,
}

impl Deref for Shared {
    type Target = State;

    fn deref(&self) -> &State {
        // SAFETY: the view is that large, and starts as zeros, which are a value of every field.
        unsafe { &*(self.view.start as *const State) }
    }
}

impl Shared {
    pub fn new(memory: &AddressSpace) -> nix::Result<Self> {
        let file = memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?;
        nix::unistd::ftruncate(&file, size_of::<State>() as i64)?;
        let shared = Self::of(file)?;
        shared.memory_fd.store(memory.file.as_raw_fd(), SeqCst);
        shared.cache_fd.store(memory.cache.as_raw_fd(), SeqCst);
        shared.pid.store(std::process::id(), SeqCst);
        Ok(shared)
    }

    pub fn of(file: OwnedFd) -> nix::Result<Self> {
        let size = size_of::<State>() as u64;
        if nix::sys::stat::fstat(&file)?.st_size as u64 != size {
            return Err(Errno::ESRCH);
        }
        let view = View::new(&file, 0, size)?;
        Ok(Self { file, view })
    }

    /// The lowest free id, as the real driver chooses it, with its place.
    pub fn take_queue(&self) -> nix::Result<(u32, &QueueState)> {
        let mut places = (0..).zip(&self.queues);
        let (id, queue) =
            (places.find(|(_, it)| !it.is_taken.swap(true, SeqCst))).ok_or(Errno::ENOMEM)?;
        queue.is_being_destroyed.store(false, SeqCst);
        queue.is_suspended.store(false, SeqCst);
        queue.exceptions.store(QUEUE_IS_NEW, SeqCst);
        Ok((id, queue))
    }

    pub fn existing_queues(&self) -> impl Iterator<Item = (u32, &QueueState)> {
        (0..)
            .zip(&self.queues)
            .filter(|(_, it)| it.exists.load(SeqCst))
    }

    /// It lasts until this value is dropped.
    pub fn begin_session(&self) -> nix::Result<()> {
        let lock = |byte| fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock_of(byte)));
        if self.is_orphaned.load(SeqCst) || lock(CLAIM).is_err() {
            return Err(Errno::EALREADY);
        }
        // What an earlier debugger has left.
        self.exceptions.store(0, SeqCst);
        (self.queues.iter()).for_each(|queue| queue.is_suspended.store(false, SeqCst));
        lock(SESSION).map(drop)
    }

    /// Whether another has begun one.
    pub fn is_in_session(&self) -> bool {
        let mut lock = lock_of(SESSION);
        let is_locked = fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && lock.l_type != libc::F_UNLCK as i16;
        is_locked || self.is_orphaned.load(SeqCst)
    }

    pub fn keeps_suspended(&self, queue: &QueueState) -> bool {
        queue.is_suspended.load(SeqCst) && self.is_in_session()
    }
}

fn lock_of(byte: i64) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}
