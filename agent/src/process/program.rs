//! The file that a target is about to exec, and what its pidfd gives.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::files::{locate, open_located};
use super::{Process, Thread};

impl Thread {
    /// A program by the name that the thread gives to exec, if it could read that itself.
    pub(crate) fn open_program(self, path: &Path) -> io::Result<File> {
        let located = self.locate_program(path)?;
        self.with_its_rights(|| open_located(&located))
    }

    fn locate_program(self, path: &Path) -> io::Result<File> {
        match path.strip_prefix("/proc/self") {
            Ok(own) => locate(&self.path("").join(own)),
            Err(_) if path.is_relative() || path.starts_with(self.path("")) => {
                locate(&self.path("cwd").join(path))
            }
            Err(_) => self.locate_in_root(path),
        }
    }
}

/// Whether `thread`, if it were not traced, would get an id or a capability from this program.
pub(crate) fn gains_privileges(thread: Thread, program: &Path) -> bool {
    let look = || {
        let located = thread.locate_program(program).ok()?;
        let found = located.metadata().ok()?;
        let name = std::ffi::CString::new(format!("/proc/self/fd/{}", located.as_raw_fd())).ok()?;
        let attribute = c"security.capability";
        // SAFETY: both strings are terminated, and with a size of 0 nothing is written.
        let has_capabilities = unsafe {
            libc::getxattr(name.as_ptr(), attribute.as_ptr(), std::ptr::null_mut(), 0) > 0
        };
        let has = |bits| found.mode() & bits == bits;
        let (sets_user, sets_group) = (has(libc::S_ISUID), has(libc::S_ISGID | libc::S_IXGRP));
        if !(found.is_file() && (has_capabilities || sets_user || sets_group)) {
            return None;
        }
        let status = thread.status().ok()?;
        let is_honoured = status.nonewprivs != Some(1)
            && !fstatvfs(&located)
                .ok()?
                .flags()
                .contains(FsFlags::ST_NOSUID);
        let differs = sets_user && found.uid() != status.euid
            || sets_group && found.gid() != status.egid
            || has_capabilities && status.capprm == 0;
        Some(is_honoured && differs)
    };
    look().unwrap_or(false)
}

impl Process {
    /// Does nothing to a process that has ended.
    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: the call takes integers, and a pidfd or the process's folder in /proc alike.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.handle.as_raw_fd(),
                signal,
                0,
                0,
            )
        };
    }

    /// A copy of one of its descriptors.
    pub(crate) fn borrow_descriptor(&self, descriptor: RawFd) -> io::Result<OwnedFd> {
        let pidfd = self.pidfd().ok_or(Errno::ENOSYS)?.as_raw_fd();
        // SAFETY: the call takes three integers, and nothing else owns the descriptor it returns.
        unsafe {
            let copy = Errno::result(libc::syscall(libc::SYS_pidfd_getfd, pidfd, descriptor, 0))?;
            Ok(OwnedFd::from_raw_fd(copy as RawFd))
        }
    }

    /// The wait status of a process that has ended. /proc has it until the parent has waited, and
    /// from Linux 6.15 the pidfd has it afterwards.
    pub(crate) fn exit_status(&self) -> Option<i32> {
        const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
        const PIDFD_INFO_EXIT: u32 = 1 << 3;
        let pidfd = self.pidfd()?.as_raw_fd();
        // The kernel shows 0 to an agent that has no right to the process.
        let is_ours = self.leader().path("io").metadata().is_ok_and(|found| {
            nix::unistd::geteuid().is_root() || found.uid() == nix::unistd::geteuid().as_raw()
        });
        let of_zombie = self.leader().stat().ok().and_then(|stat| stat.exit_code);
        // `struct pidfd_info` starts with a mask of what is wanted, and ends with the status.
        let mut info = [0_u32; 16];
        info[0] = PIDFD_INFO_EXIT;
        // SAFETY: signal 0 only tests for the process, and the request names the array's size.
        unsafe {
            let test = Errno::result(libc::syscall(libc::SYS_pidfd_send_signal, pidfd, 0, 0, 0));
            let is_unreaped = matches!(test, Ok(_) | Err(Errno::EPERM));
            if is_unreaped && of_zombie.is_some_and(|status| is_ours || status != 0) {
                return of_zombie;
            }
            let is_told = libc::ioctl(pidfd, PIDFD_GET_INFO as _, info.as_mut_ptr()) == 0;
            (is_told && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
        }
    }
}
