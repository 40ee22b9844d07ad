//! Deciding whether a process is to be followed. All of this looks at /proc and at files, and so
//! runs off the main thread.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use collector_common::watch::{EVENT_SOURCE, FileKey, GPU_RUNTIME, INSTRUMENTED};
use nix::unistd::{Pid, getpid};

use super::filter::{Filter, Objections};
use crate::collector::Context;
use crate::hold::Sighted;
use crate::process::{Process, Thread};

/// What is found out about a sighting.
pub(super) struct Judgement {
    pub(super) sighted: Sighted,
    /// `None` if it has ended.
    pub(super) process: Option<Process>,
    /// What the file is, if that could be told.
    pub(super) kind: Option<u32>,
    pub(super) objections: Objections,
    /// The objections that hold for every process with this one's program, or in its cgroup.
    pub(super) lasting: Objections,
}

impl Filter {
    /// The kinds of file that make a process worth following.
    pub(super) fn wanted(&self) -> u32 {
        if self.gpu_only {
            GPU_RUNTIME
        } else {
            GPU_RUNTIME | INSTRUMENTED | EVENT_SOURCE
        }
    }

    pub(super) fn admits(&self, thread: Thread, kinds: u32) -> bool {
        kinds & self.wanted() != 0
            && self
                .objections(thread)
                .is_some_and(|objections| !objections.any())
    }
}

pub(super) fn judge(sighted: Sighted, context: &Context, filter: &Filter) -> Judgement {
    let look = || {
        let process = Process::open(sighted.pid).ok()?;
        let thread = process.live_thread().ok()?;
        let kind = sighted
            .kind
            .or_else(|| kind_of_file(&sighted, thread, context));
        let objections = filter.objections(thread)?;
        let lasting = Objections {
            executable: objections.executable
                && thread
                    .open_executable()
                    .is_ok_and(|file| is_file(&file, sighted.program.file)),
            cgroup: objections.cgroup
                && is_known_by_cgroup(thread)
                && sighted
                    .hold
                    .as_ref()
                    .is_some_and(|hold| hold.clone().release()),
            user: false,
        };
        Some((process, kind, objections, lasting))
    };
    let (process, kind, objections, lasting) = match look() {
        Some((process, kind, objections, lasting)) => (Some(process), kind, objections, lasting),
        None => (
            None,
            sighted.kind,
            Objections::default(),
            Objections::default(),
        ),
    };
    Judgement {
        sighted,
        process,
        kind,
        objections,
        lasting,
    }
}

/// The watch knows a process by its unified cgroup. Where systemd keeps a hierarchy of its own and
/// does not mirror it, every process is in the unified root.
fn is_known_by_cgroup(thread: Thread) -> bool {
    match thread.cgroups().as_deref() {
        Some([_]) => true,
        Some([own, unified]) => own == unified && own != "/",
        _ => false,
    }
}

/// Devices are not compared, since btrfs and overlayfs tell `stat` another one.
fn is_file(file: &File, key: FileKey) -> bool {
    file.metadata().is_ok_and(|found| found.ino() == key.inode)
}

/// The process may have gone on, so a file counts only if it is the one that was sighted.
fn kind_of_file(sighted: &Sighted, thread: Thread, context: &Context) -> Option<u32> {
    let is_it = |file: &File| is_file(file, sighted.file);
    let as_given = || match sighted.descriptor {
        Some(descriptor) => thread.open_mapping_source(descriptor).ok().filter(is_it),
        None => thread.open_executable().ok().filter(is_it),
    };
    let as_mapped = || {
        let mappings = thread.mappings().ok()?;
        thread
            .open_mapped(
                mappings
                    .iter()
                    .find(|mapping| mapping.file.inode == sighted.file.inode)?,
            )
            .ok()
    };
    match as_given().or_else(as_mapped) {
        Some(file) => context.kind_of_file(&file),
        // A device that is mapped as code, as GPU memory is, is no module.
        None => sighted
            .descriptor
            .is_some_and(|descriptor| thread.is_special_file(descriptor, sighted.file.inode))
            .then_some(0),
    }
}

/// Every other process in the daemon's pid namespace.
pub(super) fn all_pids() -> impl Iterator<Item = Pid> {
    let processes = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten();
    processes
        .map(|process| Pid::from_raw(process.pid))
        .filter(|&pid| pid != getpid())
}

/// A running process and its kinds of file, if it is to be followed.
pub(super) fn admitted(pid: Pid, context: &Context, filter: &Filter) -> Option<(Process, u32)> {
    let process = Process::open(pid).ok()?;
    filter
        .objections(process.live_thread().ok()?)
        .filter(|objections| !objections.any())?;
    let kinds = context.kinds_in(&process).ok()?;
    (kinds & filter.wanted() != 0).then_some((process, kinds))
}
