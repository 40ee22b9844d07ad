//! The debugger's requests to amdkfd, AMD's compute driver. Numbers and layouts are those of Linux's
//! `kfd_ioctl.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::unistd::Pid;

pub(crate) const DEVICE: &str = "/dev/kfd";

const ENABLE: u32 = 0;
const DISABLE: u32 = 1;
const SEND_RUNTIME_EVENT: u32 = 2;
const SUSPEND_QUEUES: u32 = 6;
const GET_QUEUE_SNAPSHOT: u32 = 13;

const EC_QUEUE_NEW: u64 = 1 << (31 - 1);
const EC_PROCESS_RUNTIME: u64 = 1 << (48 - 1);
/// The driver allows a process no more.
const MAX_QUEUES: usize = 1024;

/// All but the first two fields are a union, whose members in use here have this one shape.
#[repr(C)]
struct DebugRequest {
    pid: i32,
    operation: u32,
    exceptions: u64,
    pointer: u64,
    numbers: [u32; 2],
}

#[derive(Default)]
#[repr(C)]
struct RuntimeInfo {
    r_debug: u64,
    state: u32,
    ttmp_setup: u32,
}

/// Whether the driver has put a process's GPUs into debug mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RuntimeState {
    /// Its runtime has not announced itself to the driver, or has shut down.
    Disabled,
    Enabled,
    Busy,
    Failed,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Queue {
    exceptions_and_addresses: [u64; 5],
    pub(crate) id: u32,
    gpu_id: u32,
    ring_size: u32,
    kind: u32,
    rest: [u32; 2],
}

impl Queue {
    /// The other kinds are those of the copy engines.
    pub(crate) fn runs_kernels(&self) -> bool {
        const COMPUTE: u32 = 0;
        const COMPUTE_AQL: u32 = 2;
        matches!(self.kind, COMPUTE | COMPUTE_AQL)
    }
}

pub(crate) struct Kfd(File);

impl Kfd {
    pub(crate) fn open() -> io::Result<Self> {
        File::options()
            .read(true)
            .write(true)
            .open(DEVICE)
            .map(Self)
    }

    /// That of the driver's interface: major, minor.
    pub(crate) fn version(&self) -> nix::Result<[u32; 2]> {
        let mut version = [0; 2];
        let request = nix::request_code_read!(b'K', 0x01, size_of_val(&version));
        // SAFETY: the driver writes two numbers.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut version) })?;
        Ok(version)
    }

    /// Only for the process's tracer. The driver logs a line if the answer is no.
    pub(crate) fn has_debugger(&self, pid: Pid) -> nix::Result<bool> {
        let no_room = [0, size_of::<Queue>() as u32];
        // SAFETY: with no room for an entry, the driver does not use the pointer.
        match unsafe { self.debug(pid, GET_QUEUE_SNAPSHOT, 0, std::ptr::null_mut(), no_room) } {
            Err(Errno::EINVAL) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Becomes the debugger of a process. It asks for no exceptions, so that they all still go to the
    /// process's own runtime, and nothing is written to `notifier`.
    pub(crate) fn enable(&self, pid: Pid, notifier: BorrowedFd) -> nix::Result<RuntimeState> {
        let mut info = RuntimeInfo::default();
        let numbers = [size_of_val(&info) as u32, notifier.as_raw_fd() as u32];
        // SAFETY: the driver writes no more than the size given.
        unsafe { self.debug(pid, ENABLE, 0, (&raw mut info).cast(), numbers) }?;
        Ok(match info.state {
            0 => RuntimeState::Disabled,
            1 => RuntimeState::Enabled,
            2 => RuntimeState::Busy,
            _ => RuntimeState::Failed,
        })
    }

    /// Resumes the queues, and leaves debug mode. `thread` is any of the process that has its memory.
    pub(crate) fn disable(&self, thread: Pid) -> nix::Result<()> {
        // SAFETY: this request has no pointer.
        unsafe { self.debug(thread, DISABLE, 0, std::ptr::null_mut(), [0; 2]) }.map(drop)
    }

    /// Lets the process's runtime through one start or shutdown, now or later.
    pub(crate) fn answer_runtime(&self, pid: Pid) -> nix::Result<()> {
        let none = std::ptr::null_mut();
        // SAFETY: this request has no pointer; the ids in its place are ignored for this event.
        unsafe { self.debug(pid, SEND_RUNTIME_EVENT, EC_PROCESS_RUNTIME, none, [0; 2]) }.map(drop)
    }

    /// Also marks them as seen, without which they cannot be suspended.
    pub(crate) fn queues(&self, pid: Pid) -> nix::Result<Vec<Queue>> {
        let mut queues = vec![Queue::default(); MAX_QUEUES];
        let (start, room) = (
            queues.as_mut_ptr().cast(),
            [MAX_QUEUES as u32, size_of::<Queue>() as u32],
        );
        // SAFETY: the driver writes no more entries, and none larger, than it is told.
        let (_, [count, _]) =
            unsafe { self.debug(pid, GET_QUEUE_SNAPSHOT, EC_QUEUE_NEW, start, room) }?;
        if count as usize > MAX_QUEUES {
            return Err(Errno::E2BIG);
        }
        queues.truncate(count as usize);
        Ok(queues)
    }

    /// Returns how many of them are suspended now. Their waves get no time to finish.
    pub(crate) fn suspend(&self, pid: Pid, mut ids: Vec<u32>) -> nix::Result<usize> {
        let (start, numbers) = (ids.as_mut_ptr().cast(), [ids.len() as u32, 0]);
        // SAFETY: the driver reads and writes as many ids as it is told.
        let (count, _) = unsafe { self.debug(pid, SUSPEND_QUEUES, 0, start, numbers) }?;
        Ok(count)
    }

    /// Returns the driver's result, and what it has made of `numbers`.
    ///
    /// # Safety
    /// `pointer` is valid for what `operation` and `numbers` make the driver do with it.
    unsafe fn debug(
        &self,
        pid: Pid,
        operation: u32,
        exceptions: u64,
        pointer: *mut u8,
        numbers: [u32; 2],
    ) -> nix::Result<(usize, [u32; 2])> {
        let mut argument = DebugRequest {
            pid: pid.as_raw(),
            operation,
            exceptions,
            pointer: pointer as u64,
            numbers,
        };
        let request = nix::request_code_readwrite!(b'K', 0x26, size_of::<DebugRequest>());
        loop {
            // SAFETY: `argument` has the size that the request states, and the caller answers for
            // its pointer.
            match Errno::result(unsafe {
                libc::ioctl(self.0.as_raw_fd(), request, &raw mut argument)
            }) {
                Err(Errno::EINTR) => {}
                result => return Ok((result? as usize, argument.numbers)),
            }
        }
    }
}
