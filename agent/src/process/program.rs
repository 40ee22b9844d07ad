//! The file that a target is about to exec.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::Thread;
use super::files::{locate, open_located};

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
        let name = format!("/proc/self/fd/{}", located.as_raw_fd());
        let size = rustix::fs::getxattr(name, "security.capability", &mut [0_u8; 0]);
        let has_capabilities = size.is_ok_and(|size| size > 0);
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
