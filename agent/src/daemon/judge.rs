//! Deciding whether a process is to be followed. All of this looks at /proc and at files, and so
//! runs off the main thread.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use collector_common::watch::FileKey;
use nix::unistd::Pid;

use super::filter::{Filter, Objections};
use crate::follow::Context;
use crate::hold::{Sighted, StartFile, StartProbes, Unprobed};
use crate::process::{Process, Thread};

/// What is found out about a sighting.
pub(super) struct Judgement {
    pub(super) sighted: Sighted,
    /// `None` if it has ended.
    pub(super) process: Option<Process>,
    /// What the file is, if that could be told.
    pub(super) kind: Option<u32>,
    /// The file was its executable, and it has called exec since.
    pub(super) has_moved_on: bool,
    pub(super) objections: Objections,
    /// The objections that hold for every process with this one's program, or in its cgroup.
    pub(super) lasting: Objections,
}

/// What a decision needs, to be taken to another thread.
#[derive(Clone)]
pub(super) struct Judge {
    context: Arc<Context>,
    filter: Arc<Filter>,
    probes: Option<Arc<StartProbes>>,
}

impl Judge {
    pub(super) fn new(
        context: Arc<Context>,
        filter: Arc<Filter>,
        probes: Option<Arc<StartProbes>>,
    ) -> Self {
        Self {
            context,
            filter,
            probes,
        }
    }

    /// Tells its judgement before it places any probes, which is slow.
    pub(super) fn sighted(&self, sighted: Sighted, tell: impl FnOnce(Judgement)) {
        let probes = self.probes.as_deref();
        let (judgement, unprobed) = judge(sighted, &self.context, &self.filter, probes);
        tell(judgement);
        if let Some((probes, unprobed)) = probes.zip(unprobed) {
            probes.place(unprobed);
        }
    }

    /// A running process and its kinds of file, if it is to be followed.
    pub(super) fn running(&self, pid: Pid) -> Option<(Process, u32)> {
        let admitted = Process::open(pid).ok().and_then(|process| {
            let objections = self.filter.objections(process.live_thread().ok()?);
            objections.filter(|objections| !objections.any())?;
            let kinds = self.context.kinds_in(&process).ok()?;
            (kinds & self.filter.wanted() != 0).then_some((process, kinds))
        });
        if let Some(probes) = &self.probes {
            probe_start_file(pid, probes, admitted.is_some());
        }
        admitted
    }
}

/// With the judgement comes the process's start file, if that should get probes.
fn judge(
    mut sighted: Sighted,
    context: &Context,
    filter: &Filter,
    probes: Option<&StartProbes>,
) -> (Judgement, Option<Unprobed>) {
    let (mut unprobed, mut has_moved_on) = (None, false);
    let mut look = || {
        let process = Process::open(sighted.pid).ok()?;
        let thread = process.live_thread().ok()?;
        let kind = sighted
            .kind
            .or_else(|| kind_of_file(&sighted, thread, context));
        let objections = filter.objections(thread)?;
        has_moved_on = sighted.descriptor.is_none()
            && (thread.open_executable()).is_ok_and(|file| !is_file(&file, sighted.file));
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
        has_moved_on,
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
fn probe_start_file(pid: Pid, probes: &StartProbes, is_wanted: bool) -> Option<()> {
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
