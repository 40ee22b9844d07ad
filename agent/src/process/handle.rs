//! The descriptor that ties a [`Process`] to one process, and what can be asked through it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstatat};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, geteuid};
use procfs::FromRead;
use procfs::process::{Stat, Status};

use super::{Process, Thread, offered};

pub(super) enum Handle {
    Pidfd(File),
    /// The process's folder in /proc, where there are no pidfds. It is empty once the process has
    /// been reaped, whoever has its pid then.
    Folder(File),
}

impl Handle {
    pub(super) fn open(pid: Pid) -> io::Result<Self> {
        if *offered::PIDFDS {
            // SAFETY: the call takes two integers, and nothing else owns the descriptor it returns.
            return unsafe {
                let pidfd = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
                Ok(Self::Pidfd(File::from_raw_fd(pidfd as RawFd)))
            };
        }
        let folder = File::open(Thread(pid).path(""))?;
        // Each thread has such a folder too.
        match parse_in::<Status>(&folder, "status")?.tgid == pid.as_raw() {
            true => Ok(Self::Folder(folder)),
            false => Err(Errno::EINVAL.into()),
        }
    }

    /// Since Linux 6.9 this number is unique, even for a pid reused within one clock tick.
    pub(super) fn serial(&self) -> io::Result<u64> {
        match self {
            Self::Pidfd(pidfd) => Ok(pidfd.metadata()?.ino()),
            Self::Folder(_) => Ok(0),
        }
    }

    /// Until then its pid is its own, even if it has ended.
    fn is_reaped(&self) -> bool {
        match self {
            Self::Pidfd(pidfd) => send_signal(pidfd, 0) == Err(Errno::ESRCH),
            Self::Folder(folder) => matches!(
                fstatat(folder, "stat", AtFlags::empty()),
                Err(Errno::ENOENT | Errno::ESRCH)
            ),
        }
    }
}

impl Process {
    /// How often to ask [`Self::has_ended`] of a process that has no [`Self::pidfd`].
    pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(20);

    /// Becomes readable when the process has ended.
    pub(crate) fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        match &self.handle {
            Handle::Pidfd(pidfd) => Some(pidfd.as_fd()),
            Handle::Folder(_) => None,
        }
    }

    /// False after a look at /proc means that the look was at this process.
    pub(crate) fn has_ended(&self) -> bool {
        match &self.handle {
            Handle::Pidfd(pidfd) => {
                let mut end = [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)];
                poll(&mut end, PollTimeout::ZERO) == Ok(1)
            }
            // A first thread that ends before the others is a zombie too. No thread at all is
            // counted for one that is being removed, which another thread's exec also does.
            Handle::Folder(folder) => match parse_in::<Stat>(folder, "stat") {
                Ok(stat) if stat.num_threads > 0 => {
                    matches!(stat.state, 'Z' | 'X') && stat.num_threads == 1
                }
                _ => self.handle.is_reaped(),
            },
        }
    }

    /// Whether `wait` will tell of its end, because it is the agent's child or tracee.
    pub(crate) fn is_awaited(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid), flags) != Err(Errno::ECHILD) && !self.handle.is_reaped()
    }

    /// Does nothing to a process that has ended. Without pidfds that is two steps, between which
    /// the agent's own children keep their pids.
    pub(crate) fn signal(&self, signal: i32) {
        match &self.handle {
            Handle::Pidfd(pidfd) => drop(send_signal(pidfd, signal)),
            Handle::Folder(_) if self.has_ended() => {}
            // SAFETY: the call takes two integers.
            Handle::Folder(_) => drop(unsafe { libc::kill(self.pid.as_raw(), signal) }),
        }
    }

    /// A copy of one of its descriptors. This needs Linux 5.6, and in Docker SYS_PTRACE.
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
        // The kernel shows 0 to an agent that has no right to the process.
        let is_ours = (self.leader().path("io").metadata())
            .is_ok_and(|found| geteuid().is_root() || found.uid() == geteuid().as_raw());
        let of_zombie = self.leader().stat().ok().and_then(|stat| stat.exit_code);
        of_zombie
            .filter(|&status| (is_ours || status != 0) && !self.handle.is_reaped())
            .or_else(|| kept_status(self.pidfd()?))
    }
}

fn parse_in<T: FromRead>(folder: &File, entry: &str) -> io::Result<T> {
    let mut bytes = Vec::with_capacity(2048);
    File::from(openat(folder, entry, OFlag::O_CLOEXEC, Mode::empty())?).read_to_end(&mut bytes)?;
    super::parse(&bytes)
}

/// Signal 0 only tests for the process.
fn send_signal(pidfd: &File, signal: i32) -> nix::Result<()> {
    let pidfd = pidfd.as_raw_fd();
    // SAFETY: the call takes integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, 0, 0) })?;
    Ok(())
}

fn kept_status(pidfd: BorrowedFd<'_>) -> Option<i32> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // `struct pidfd_info` starts with a mask of what is wanted, and ends with the status.
    let mut info = [0_u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request names the array's size.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
}
