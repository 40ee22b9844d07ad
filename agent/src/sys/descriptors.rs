//! Leases on files, mappings of files, and descriptors that another process passes.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use memmap2::Mmap;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// The kernel's limit on descriptors in one message.
pub(crate) const MAX_PASSED: usize = 253;

/// Its break is signalled to the process `owner`.
pub(crate) fn take_read_lease(file: &File, owner: i32) -> io::Result<()> {
    let file = file.as_raw_fd();
    // SAFETY: both commands take an integer.
    unsafe {
        Errno::result(libc::fcntl(file, libc::F_SETOWN, owner))?;
        Errno::result(libc::fcntl(file, libc::F_SETLEASE, libc::F_RDLCK))?;
    }
    Ok(())
}

/// False once somebody wants to write to the file.
pub(crate) fn has_read_lease(file: BorrowedFd<'_>) -> bool {
    // SAFETY: the command takes no argument.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) == libc::F_RDLCK }
}

/// Receives one message into `bytes`. `None` once the sender is gone, or if descriptors were lost.
pub(crate) fn receive(socket: BorrowedFd<'_>, bytes: &mut [u8]) -> Option<Vec<OwnedFd>> {
    let mut space = nix::cmsg_space!([i32; MAX_PASSED]);
    loop {
        let (mut into, flags) = ([IoSliceMut::new(bytes)], MsgFlags::empty());
        let message = match recvmsg::<()>(socket.as_raw_fd(), &mut into, Some(&mut space), flags) {
            Err(Errno::EINTR) => continue,
            received => received.ok().filter(|message| message.bytes > 0)?,
        };
        let rights = message.cmsgs().ok()?.flat_map(|control| match control {
            ControlMessageOwned::ScmRights(rights) => rights,
            _ => Vec::new(),
        });
        // SAFETY: the kernel has just given this process the descriptors.
        let owned = rights.map(|it| unsafe { OwnedFd::from_raw_fd(it) });
        return Some(owned.collect());
    }
}

pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is only read, and every access is bounds-checked. Like any tool that
    // maps gigabytes of debug information, this relies on nobody rewriting the file meanwhile.
    unsafe { Mmap::map(file) }
}
