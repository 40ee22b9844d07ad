//! Deciding whether a process is to be followed. All of this looks at /proc and at files, and so
//! runs off the main thread.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use collector_common::watch::{EVENT_SOURCE, FileKey, GPU_RUNTIME, INSTRUMENTED};
use nix::unistd::{Pid, getpid};

use super::filter::{Filter, Objections};
use crate::collector::Context;
use crate::hold::{Sighted, StartFile, StartProbes, Unprobed};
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

/// With the judgement comes the process's start file, if that should get probes.
pub(super) fn judge(
    mut sighted: Sighted,
    context: &Context,
    filter: &Filter,
    probes: Option<&StartProbes>,
) -> (Judgement, Option<Unprobed>) {
    let mut unprobed = None;
    let mut look = || {
        let process = Process::open(sighted.pid).ok()?;
        let thread = process.live_thread().ok()?;
        let kind = sighted
            .kind
            .or_else(|| kind_of_file(&sighted, thread, context));
        let objections = filter.objections(thread)?;
        if let Some(probes) = probes {
            let is_wanted = kind.is_some_and(|it| it & filter.wanted() != 0) && !objections.any();
            let file = StartFile::of(thread);
            sighted.check_hold(probes, file.as_ref());
            let is_wanted_program = is_wanted && sighted.descriptor.is_none();
            unprobed = file.and_then(|it| lacking(it, probes, &process, is_wanted_program));
        }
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
    let judgement = Judgement {
        sighted,
        process,
        kind,
        objections,
        lasting,
    };
    (judgement, unprobed)
}

/// Every linker gets probes, since any of its programs may be wanted. A static executable gets them
/// if it is wanted itself.
fn lacking(
    file: StartFile,
    probes: &StartProbes,
    process: &Process,
    is_wanted: bool,
) -> Option<Unprobed> {
    let is_lacking = !probes.renew(&file, process) && (file.is_linker() || is_wanted);
    is_lacking.then(|| file.open(process.live_thread().ok()?, process))?
}

/// Has the later runs of a running process's linker or static executable held.
pub(super) fn probe_start_file(pid: Pid, probes: &StartProbes, is_wanted: bool) -> Option<()> {
    let process = Process::open(pid).ok()?;
    let file = StartFile::of(process.live_thread().ok()?)?;
    lacking(file, probes, &process, is_wanted).map(|unprobed| probes.place(unprobed))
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
