//! A process, and the descriptor that keeps it from being mistaken for another.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstatat};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, geteuid};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags, Status};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{AccessError, Thread};
use crate::sys::pidfd::{kept_status, send_signal};
use crate::sys::{offered, tasks};

enum Handle {
    Pidfd(File),
    /// The process's folder in /proc, where there are no pidfds. It is empty once the process has
    /// been reaped, whoever has its pid then.
    Folder(File),
}

impl Handle {
    fn open(pid: Pid) -> io::Result<Self> {
        if *offered::PIDFDS {
            let pid = rustix::process::Pid::from_raw(pid.as_raw()).ok_or(Errno::EINVAL)?;
            return Ok(Self::Pidfd(pidfd_open(pid, PidfdFlags::empty())?.into()));
        }
        let folder = File::open(Thread(pid).path(""))?;
        // Each thread has such a folder too.
        match parse_in::<Status>(&folder, "status")?.tgid == pid.as_raw() {
            true => Ok(Self::Folder(folder)),
            false => Err(Errno::EINVAL.into()),
        }
    }

    /// Since Linux 6.9 this number is unique, even for a pid reused within one clock tick.
    fn serial(&self) -> io::Result<u64> {
        match self {
            Self::Pidfd(pidfd) => Ok(pidfd.metadata()?.ino()),
            Self::Folder(_) => Ok(0),
        }
    }

    /// Until then its pid is its own, even if it has ended.
    fn is_reaped(&self) -> bool {
        match self {
            Self::Pidfd(pidfd) => send_signal(pidfd.as_fd(), 0) == Err(Errno::ESRCH),
            Self::Folder(folder) => matches!(
                fstatat(folder, "stat", AtFlags::empty()),
                Err(Errno::ENOENT | Errno::ESRCH)
            ),
        }
    }
}

/// One process, which stays the same one when its pid is reused.
pub(crate) struct Process {
    pid: Pid,
    handle: Handle,
}

impl Process {
    pub(crate) fn open(pid: Pid) -> Result<Self, AccessError> {
        let handle = Handle::open(pid).map_err(|cause| AccessError::explain(pid, cause))?;
        Ok(Self { pid, handle })
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    pub(crate) fn leader(&self) -> Thread {
        Thread(self.pid)
    }

    pub(crate) fn threads(&self) -> io::Result<Vec<Thread>> {
        self.leader().siblings()
    }

    /// A thread through which the memory can be seen. A leader that ended first has none.
    pub(crate) fn live_thread(&self) -> io::Result<Thread> {
        let has_memory = |thread: &Thread| match fs::read_link(thread.path("exe")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            other => other.map(|_| true),
        };
        if has_memory(&self.leader())? {
            return Ok(self.leader());
        }
        self.threads()?
            .into_iter()
            .find(|thread| has_memory(thread).unwrap_or(false))
            .ok_or_else(|| Errno::ESRCH.into())
    }

    /// Whether `thread` is still one of this process's.
    pub(crate) fn has_thread(&self, thread: Thread) -> bool {
        (thread.0 == self.pid || self.leader().path(&format!("task/{}", thread.0)).exists())
            && !self.has_ended()
    }

    pub(crate) fn children(&self) -> Vec<Pid> {
        let lists = self
            .threads()
            .unwrap_or_default()
            .into_iter()
            .filter_map(|thread| {
                fs::read_to_string(self.leader().path(&format!("task/{}/children", thread.0))).ok()
            });
        lists
            .collect::<String>()
            .split_whitespace()
            .filter_map(|pid| pid.parse().ok().map(Pid::from_raw))
            .collect()
    }

    /// Every process below this one but the agent, which is one when it is aimed at its own shell.
    pub(crate) fn descendants(&self) -> Vec<Pid> {
        let (mut found, mut unvisited) = (Vec::new(), self.children());
        while let Some(pid) = unvisited.pop() {
            if pid != nix::unistd::getpid() {
                found.push(pid);
                unvisited.extend(Self::open(pid).iter().flat_map(Self::children));
            }
        }
        found
    }

    /// Whether it still runs the image, and so carries the counts, that it was forked with.
    pub(crate) fn is_unexeced_fork(&self) -> bool {
        self.leader()
            .stat()
            .is_ok_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
    }

    /// How often to ask [`Self::has_ended`] of a process that has no [`Self::pidfd`].
    pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(20);

    pub(super) fn serial(&self) -> io::Result<u64> {
        self.handle.serial()
    }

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
            Handle::Pidfd(pidfd) => drop(send_signal(pidfd.as_fd(), signal)),
            Handle::Folder(_) if self.has_ended() => {}
            Handle::Folder(_) => drop(tasks::kill(self.pid, signal)),
        }
    }

    /// A copy of one of its descriptors. This needs Linux 5.6, and in Docker SYS_PTRACE.
    pub(crate) fn borrow_descriptor(&self, descriptor: RawFd) -> io::Result<OwnedFd> {
        let pidfd = self.pidfd().ok_or(Errno::ENOSYS)?;
        Ok(pidfd_getfd(pidfd, descriptor, PidfdGetfdFlags::empty())?)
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
    super::thread::parse(&bytes)
}
