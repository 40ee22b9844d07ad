//! Another process that uses the soft GPU, as a debugger's driver sees it through /proc.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;

use crate::cache;
use crate::shared::{FILE_NAME, NAP, QueueState, Shared};

/// What /proc/TID/status says.
pub struct Task {
    pub id: i32,
    pub process: i32,
    pub tracer: i32,
    pub has_memory: bool,
    /// The ids of the process and of the task in their own pid namespace.
    inner_ids: (i32, i32),
    can_run: bool,
}

impl Task {
    pub fn get(id: i32) -> nix::Result<Self> {
        let status = fs::read(format!("/proc/{id}/status")).map_err(|_| Errno::ESRCH)?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let number = |name| {
            let last = field(name).and_then(|it| it.split_whitespace().last());
            last.and_then(|it| it.parse().ok()).ok_or(Errno::ESRCH)
        };
        Ok(Self {
            id,
            process: number("Tgid:")?,
            tracer: number("TracerPid:")?,
            has_memory: field("VmSize:").is_some(),
            inner_ids: (number("NStgid:")?, number("NSpid:")?),
            can_run: field("State:").is_some_and(|it| it.trim().starts_with(['R', 'S', 'D'])),
        })
    }
}

pub struct Debuggee {
    pub process: i32,
    pub shared: Shared,
    memory: OwnedFd,
    cache: OwnedFd,
}

fn open(path: impl AsRef<Path>) -> nix::Result<OwnedFd> {
    let file = File::options().read(true).write(true).open(path);
    file.map(OwnedFd::from).map_err(|_| Errno::ESRCH)
}

impl Debuggee {
    pub fn of(task: &Task) -> nix::Result<Self> {
        let folder = format!("/proc/{}/fd", task.id);
        let is_state = |link: &Path| link.to_string_lossy().contains(FILE_NAME);
        let shared = (fs::read_dir(&folder).into_iter().flatten().flatten())
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(|link| is_state(&link)))
            .filter_map(|entry| open(entry.path()).and_then(Shared::of).ok())
            .find(|shared| shared.pid.load(SeqCst) == task.inner_ids.0 as u32)
            .ok_or(Errno::ESRCH)?;
        Ok(Self {
            process: task.process,
            memory: open(format!("{folder}/{}", shared.memory_fd.load(SeqCst)))?,
            cache: open(format!("{folder}/{}", shared.cache_fd.load(SeqCst)))?,
            shared,
        })
    }

    /// Waits for a suspended queue to come to rest. If its thread is stopped or dead, it has.
    pub fn await_rest(&self, queue: &QueueState) {
        let thread_can_run = || {
            let entries = fs::read_dir(format!("/proc/{}/task", self.process));
            (entries.into_iter().flatten().flatten())
                .filter_map(|entry| Task::get(entry.file_name().to_str()?.parse().ok()?).ok())
                .any(|task| task.inner_ids.1 == queue.thread.load(SeqCst) && task.can_run)
        };
        while queue.is_busy.load(SeqCst) && thread_can_run() {
            std::thread::sleep(NAP);
        }
    }

    pub fn write_back(&self) -> nix::Result<()> {
        cache::write_back_files(self.cache.as_fd(), self.memory.as_fd())
    }
}
