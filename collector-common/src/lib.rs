//! Types that cross between the eBPF probes and the agent.

#![no_std]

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
}
