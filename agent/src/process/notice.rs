//! The signal with which the kernel tells of an event on a descriptor.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use super::Thread;

const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

impl Thread {
    /// Has this thread alone get `signal`, in place of SIGIO.
    pub(crate) fn take_notices_of(self, file: &File, signal: i32) -> nix::Result<()> {
        let owner = [F_OWNER_TID, self.0.as_raw()];
        // SAFETY: the owner has the layout of `struct f_owner_ex`, and outlives the call.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) })?;
        // SAFETY: the call takes only integers.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, signal) }).map(drop)
    }
}
