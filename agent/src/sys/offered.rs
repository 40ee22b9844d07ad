//! Which system calls this kernel has, and the agent's seccomp filter lets through. Each is tried
//! once, with arguments that make it do nothing.

use std::sync::LazyLock;

use nix::errno::Errno;

/// `pidfd_open` (Linux 5.3) and `pidfd_send_signal`.
pub(crate) static PIDFDS: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: both calls take integers here, which name no process.
    unsafe {
        is_offered(libc::syscall(libc::SYS_pidfd_open, 0, 0))
            && is_offered(libc::syscall(libc::SYS_pidfd_send_signal, -1, 0, 0, 0))
    }
});

pub(crate) static PROCESS_VM_READV: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: both lists are empty.
    is_offered(unsafe { libc::syscall(libc::SYS_process_vm_readv, 0, 0, 0, 0, 0, 0) })
});

/// `close_range` with the flag that it gained in Linux 5.11.
pub(super) static CLOSE_RANGE_CLOEXEC: LazyLock<bool> = LazyLock::new(|| {
    let (none, flag) = (u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
    // SAFETY: the call takes integers, and no descriptor has this number.
    unsafe { libc::syscall(libc::SYS_close_range, none, none, flag) == 0 }
});

/// Whether an error may be an old kernel's or a filter's answer to the call as such.
pub(crate) fn is_refusal(cause: Errno) -> bool {
    matches!(cause, Errno::ENOSYS | Errno::EPERM)
}

fn is_offered(result: libc::c_long) -> bool {
    !Errno::result(result).is_err_and(is_refusal)
}
