//! A target as the kernel shows it: who it is, what it has mapped, its memory and its files.

mod companion;
mod denial;
mod files;
mod handle;
mod identity;
mod launch;
mod lists;
mod maps;
mod memory;
mod offered;
mod program;
mod query;
mod relay;
mod uri;
mod vfork;
mod waker;
mod walk;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use nix::errno::Errno;
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{Stat, StatFlags, Status};
use sha2::{Digest, Sha256};

pub(crate) use companion::companion;
pub(crate) use denial::AccessError;
pub(crate) use denial::{may_trace_anything, ptrace_scope};
pub(crate) use files::{Root, open_regular};
use handle::Handle;
pub(crate) use identity::{Identity, short_hash};
pub(crate) use launch::{Inherited, Suspended};
pub(crate) use lists::{ListEntry, ListState, LoaderList};
pub(crate) use maps::{FileId, Mapping};
pub(crate) use memory::{HostMemory, ImageMemory};
pub(crate) use program::gains_privileges;
pub(crate) use query::MappingQuery;
pub(crate) use relay::{Relay, witness_signals};
pub(crate) use uri::{CodeObjectUri, file_uri};
pub(crate) use waker::{Waker, wake_agent};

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
        Ok(fs::read_dir(self.leader().path("task"))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .map(|tid| Thread(Pid::from_raw(tid)))
            .collect())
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
}

/// A thread of a target, by its id in the agent's pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Thread(pub(crate) Pid);

impl Thread {
    pub(crate) fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    pub(crate) fn stat(self) -> io::Result<Stat> {
        self.parse("stat")
    }

    pub(crate) fn status(self) -> io::Result<Status> {
        self.parse("status")
    }

    fn parse<T: FromRead>(self, entry: &str) -> io::Result<T> {
        parse(&fs::read(self.path(entry))?)
    }

    /// Tells this image from the others that the process has had, by the addresses it was given.
    pub(crate) fn image_id(self) -> io::Result<u64> {
        let hash = Sha256::digest(fs::read(self.path("auxv"))?);
        Ok(bytemuck::pod_read_unaligned(&hash[..8]))
    }

    /// The environment that the current image started with.
    pub(crate) fn environment(self) -> Environment {
        Environment(fs::read(self.path("environ")).unwrap_or_default())
    }
}

/// Whether the agent is in the machine's own, whose inode the kernel fixes.
pub(crate) fn is_in_first_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|found| found.ino() == 0xefff_fffc)
}

/// The process chooses its name, which its files in /proc hold and procfs expects to be UTF-8.
fn parse<T: FromRead>(bytes: &[u8]) -> io::Result<T> {
    T::from_read(String::from_utf8_lossy(bytes).as_bytes()).map_err(io::Error::other)
}

pub(crate) struct Environment(Vec<u8>);

impl Environment {
    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}
