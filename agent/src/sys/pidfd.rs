//! The calls on a pidfd that rustix does not offer.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// Any signal, a real-time one too. Signal 0 only tests for the process.
pub(crate) fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> nix::Result<()> {
    let pidfd = pidfd.as_raw_fd();
    // SAFETY: the call takes integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, 0, 0) })?;
    Ok(())
}

/// The wait status of a process that has been reaped, from Linux 6.15.
pub(crate) fn kept_status(pidfd: BorrowedFd<'_>) -> Option<i32> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // `struct pidfd_info` starts with a mask of what is wanted, and ends with the status.
    let mut info = [0_u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request names the array's size.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
}
