//! Types that cross between the eBPF probes and the agent.

#![no_std]

pub mod events;
pub mod linker;
pub mod untraced;
pub mod watch;

/// A function of the target at which the agent wants a thread to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum SiteKind {
    /// `exit`.
    Exit,
    /// `_exit`.
    ImmediateExit,
    /// `execve`.
    Exec,
    /// `execveat` and `fexecve`.
    ExecDescriptor,
    /// `fdopen`, with which every profile runtime opens a merge pool.
    PoolOpen,
    /// The dynamic linker's `r_brk`.
    HostLoader,
    /// The HSA runtime's `r_brk`.
    DeviceLoader,
    /// `hsa_executable_freeze`, by when the HSA runtime has published its `r_brk`.
    HsaFreeze,
    /// `hsa_shut_down`.
    HsaShutDown,
    /// A call for LeakSanitizer's check, which must trace the process itself.
    LeakCheck,
    /// `__llvm_profile_merge_from_buffer`.
    Merge,
    /// `__llvm_profile_reset_counters`.
    Reset,
    /// The `munmap` that glibc's dynamic linker has for itself.
    Unmap,
    /// `prctl` and `syscall`, with which a program restricts its own system calls.
    Sandbox,
    /// The instruction with which a module's own code sets out to make an exec system call.
    RawExec,
    /// `_Fork`, `vfork`, `posix_spawn` and their like.
    Spawn,
    /// `clone`, when it makes a process.
    Clone,
}

impl SiteKind {
    pub const ALL: [Self; 17] = [
        Self::Exit,
        Self::ImmediateExit,
        Self::Exec,
        Self::ExecDescriptor,
        Self::PoolOpen,
        Self::HostLoader,
        Self::DeviceLoader,
        Self::HsaFreeze,
        Self::HsaShutDown,
        Self::LeakCheck,
        Self::Merge,
        Self::Reset,
        Self::Unmap,
        Self::Sandbox,
        Self::RawExec,
        Self::Spawn,
        Self::Clone,
    ];

    /// Whether the thread goes on to something that only its tracer hears of.
    pub const fn needs_tracer(self) -> bool {
        matches!(
            self,
            Self::Exit | Self::Exec | Self::ExecDescriptor | Self::Spawn | Self::Clone
        )
    }
}

/// The mode in which a profile runtime opens a merge pool, with its terminator.
pub const POOL_MODE: [u8; 4] = *b"r+b\0";

/// Processes that can be followed at once.
pub const MAX_FOLLOWED: u32 = 1 << 16;
/// Threads that can wait in a probe at once.
pub const MAX_WAITING: u32 = 1 << 11;

/// What an attached probe knows of itself: whose it is, and where.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Cookie(pub u64);

impl Cookie {
    pub const fn new(process: u64, site: SiteKind) -> Self {
        Self(process << 8 | site as u64)
    }

    /// The agent's key for the process, which is never used again, unlike a pid.
    pub const fn process(self) -> u64 {
        self.0 >> 8
    }

    pub const fn is_at(self, site: SiteKind) -> bool {
        self.0 as u8 == site as u8
    }

    pub fn site(self) -> Option<SiteKind> {
        SiteKind::ALL.into_iter().find(|&site| self.is_at(site))
    }
}

/// A process that probes may hold, as its own pid namespace sees it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Followed {
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub pid: u32,
    /// Not 0 once a probe has had no room to report.
    pub overflowed: u32,
}

/// Names one wait. The thread goes on when the agent deletes it from the map of waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Ticket {
    pub thread: u64,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub since: u64,
}

impl Ticket {
    /// For a thread that does not wait.
    pub const NONE: Self = Self {
        thread: 0,
        since: 0,
    };
}

/// A ticket's value in the map of waits, while its thread runs on towards the place where it will wait.
pub const WAIT_IS_DUE: u8 = 0;
/// The same once the thread waits.
pub const WAIT_HAS_BEGUN: u8 = 1;

/// A thread has come to a site.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Arrival {
    pub cookie: Cookie,
    /// [`Ticket::NONE`] at [the end of a removal](linker::Step::EndOfRemoval).
    pub ticket: Ticket,
    /// In the process's own pid namespace.
    pub tid: u64,
    pub address: u64,
    pub stack: u64,
    pub frame_pointer: u64,
    pub arguments: [u64; 2],
}
