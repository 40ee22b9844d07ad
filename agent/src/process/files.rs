//! Opening a target's files, whose paths and kinds are the target's to choose.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};
use nix::unistd::{Gid, Uid, getpid, setfsgid, setfsuid};
use procfs::process::Status;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::shortage::noted;
use super::{Mapping, Thread, walk};
use crate::sys::offered;

/// A process's view of the file system, which outlasts the process.
pub(crate) struct Root {
    folder: File,
    /// Its mounts would go with the last process in it.
    _namespace: File,
}

impl Root {
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        open_located(&locate_under(&self.folder, path)?)
    }
}

/// A regular file in the agent's own view. A FIFO or a device is refused without being opened.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    open_located(&locate(path)?)
}

impl Thread {
    pub(crate) fn root(self) -> io::Result<Root> {
        Ok(Root {
            folder: locate(&self.path("root"))?,
            _namespace: File::open(self.path("ns/mnt"))?,
        })
    }

    /// The file behind a mapping, even one deleted since or in another mount namespace.
    pub(crate) fn open_mapped(self, mapping: &Mapping) -> io::Result<File> {
        open_located(&self.locate_mapped(mapping)?)
    }

    /// That file's metadata, in one call where the agent is privileged.
    pub(crate) fn stat_mapped(self, mapping: &Mapping) -> io::Result<Metadata> {
        match self.link_to(mapping).metadata() {
            Ok(found) if found.ino() == mapping.file.inode => Ok(found),
            _ => self.locate_mapped(mapping)?.metadata(),
        }
    }

    /// Only a privileged agent may follow these links.
    fn link_to(self, mapping: &Mapping) -> PathBuf {
        let (start, end) = (mapping.start.get(), mapping.end.get());
        self.path(&format!("map_files/{start:x}-{end:x}"))
    }

    fn locate_mapped(self, mapping: &Mapping) -> io::Result<File> {
        let is_it = |located: &File| {
            located
                .metadata()
                .is_ok_and(|found| found.ino() == mapping.file.inode)
        };
        locate(&self.link_to(mapping))
            .ok()
            .filter(is_it)
            .or_else(|| self.locate_in_root(&mapping.path).ok().filter(is_it))
            // The path of a target that changed its root is given from the agent's.
            .or_else(|| locate(&mapping.path).ok().filter(is_it))
            .or_else(|| locate(&self.path("exe")).ok().filter(is_it))
            .ok_or_else(|| {
                let cause = match mapping.deleted {
                    true => "it was deleted or replaced, and only root can open it now",
                    false => "the file at its path is not the one that is mapped",
                };
                io::Error::new(io::ErrorKind::NotFound, cause)
            })
    }

    pub(crate) fn open_executable(self) -> io::Result<File> {
        open_located(&locate(&self.path("exe"))?)
    }

    /// The regular file that the target is mapping from `descriptor`.
    pub(crate) fn open_mapping_source(self, descriptor: RawFd) -> io::Result<File> {
        open_located(&locate(&self.path(&format!("fd/{descriptor}")))?)
    }

    /// Whether `descriptor` is this inode, and is not a regular file.
    pub(crate) fn is_special_file(self, descriptor: RawFd, inode: u64) -> bool {
        let found = self.path(&format!("fd/{descriptor}")).metadata();
        found.is_ok_and(|found| found.ino() == inode && !found.is_file())
    }

    /// The regular file that the target has open as `descriptor`, if the target may read it.
    pub(crate) fn open_descriptor(self, descriptor: RawFd) -> io::Result<File> {
        let located = locate(&self.path(&format!("fd/{descriptor}")))?;
        self.with_its_rights(|| open_located(&located))
    }

    /// A file that the target names, opened only if the target could read it itself. A path that
    /// one of `mappings` has means that file, whatever has replaced it.
    pub(crate) fn open_named(self, path: &Path, mappings: &[Mapping]) -> io::Result<File> {
        if let Some(mapping) = mappings.iter().find(|mapping| mapping.path == path) {
            let located = self.locate_mapped(mapping)?;
            return self.with_its_rights(|| open_located(&located));
        }
        let root = locate(&self.path("root"))?;
        self.with_its_rights(|| open_located(&locate_under(&root, path)?))
    }

    pub(super) fn locate_in_root(self, path: &Path) -> io::Result<File> {
        locate_under(&locate(&self.path("root"))?, path)
    }

    /// Runs `open` on a thread that has no right to files beyond the target's.
    pub(super) fn with_its_rights(
        self,
        open: impl FnOnce() -> io::Result<File> + Send,
    ) -> io::Result<File> {
        let (own, its) = (Thread(getpid()).status()?, self.status()?);
        let namespace = |thread: Self| {
            thread
                .path("ns/user")
                .metadata()
                .map(|found| found.ino())
                .ok()
        };
        let same_users = namespace(self) == namespace(Thread(getpid()));
        // Capabilities in another user namespace give no rights in this one.
        let kept = own.capeff & if same_users { its.capeff } else { 0 };
        if (own.fuid, own.fgid, &own.groups, own.capeff) == (its.fuid, its.fgid, &its.groups, kept)
        {
            return open();
        }
        std::thread::scope(|scope| {
            let opener = std::thread::Builder::new().spawn_scoped(scope, || {
                take_rights(&own, &its, kept)?;
                open()
            })?;
            opener.join().expect("opening a file does not panic")
        })
    }
}

/// Changes the calling thread alone, for good. libc's wrappers would change every thread.
fn take_rights(own: &Status, its: &Status, capabilities: u64) -> io::Result<()> {
    // An agent with no capabilities has nothing that its own user's process could not get.
    if own.capeff == 0 {
        return Ok(());
    }
    if own.groups != its.groups {
        let groups: Vec<_> = (its.groups.iter().map(|&it| thread::Gid::from_raw(it))).collect();
        thread::set_thread_groups(&groups)?;
    }
    let (user, group) = (Uid::from_raw(its.fuid), Gid::from_raw(its.fgid));
    setfsgid(group);
    setfsuid(user);
    // These calls report no failure, only the value before.
    if (setfsuid(user), setfsgid(group)) != (user, group) {
        return Err(Errno::EPERM.into());
    }
    let kept = CapabilitySet::from_bits_retain(capabilities);
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Finds a file without opening it, which for a FIFO or a device could block or act.
pub(super) fn locate(path: &Path) -> io::Result<File> {
    noted(
        OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path),
    )
}

fn locate_under(root: &File, path: &Path) -> io::Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    match openat2(root, path, how) {
        // At `..` it gives up if anything on the machine was renamed or mounted meanwhile.
        Err(cause) if offered::is_refusal(cause) || cause == Errno::EAGAIN => {
            noted(walk::locate_under(root, path))
        }
        located => Ok(noted(located)?.into()),
    }
}

pub(super) fn open_located(located: &File) -> io::Result<File> {
    if !located.metadata()?.is_file()
        || [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fstatfs(located)?.filesystem_type())
    {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "not a regular file",
        ));
    }
    let opened = OpenOptions::new()
        .read(true)
        // Another process's lease on the file would otherwise block the call.
        .custom_flags(libc::O_NONBLOCK)
        .open(format!("/proc/self/fd/{}", located.as_raw_fd()));
    noted(opened)
}
