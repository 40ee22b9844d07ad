//! The daemon's watch over the files that any process maps as code (`probes/src/watch.rs`).

use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use aya::Pod;
use aya::maps::{Array, HashMap, MapData, RingBuf};
use collector_common::Ticket;
use collector_common::watch::{
    FileKey, OVERFLOWED, ProgramKey, Sighting, UNANSWERED, UNKNOWN, Watching,
};
use nix::unistd::Pid;
use tokio::io::unix::AsyncFd;
use tracing::debug;

use super::keeper::Keeper;
use super::kernel_types::KernelTypes;
use super::object::{Object, check_hook};
use super::security_hooks::SecurityHooks;
use super::starts::{StartFile, StartProbes};
use super::uprobe::{Reach, Way};
use super::wait::{InProbe, Tickets};
use super::watch_links::{DEFERRING, HOLDING, REPORTING, WatchLinks, is_recent_kernel};
use super::{ProbesError, skips, task_works};
use crate::hold::Hold;
use crate::sys::bpf::Hook;
use crate::sys::{Plain, read_record, when_readable};

/// Starts the name of each map that only the watch uses.
pub(super) const MAP_PREFIX: &str = "WATCH";

/// A process that has mapped a file which is wanted, or which the watch does not know.
pub(crate) struct Sighted {
    pub(crate) pid: Pid,
    pub(crate) file: FileKey,
    pub(crate) program: ProgramKey,
    pub(crate) cgroup: u64,
    /// What the watch remembers of the file.
    pub(crate) kind: Option<u32>,
    /// `None` after an exec.
    pub(crate) descriptor: Option<RawFd>,
    /// `None` if the process runs on. It may have yet to come to where it will wait.
    pub(crate) hold: Option<Hold>,
    /// CLOCK_MONOTONIC in nanoseconds.
    held_since: u64,
}

impl Sighted {
    /// Gives the hold up unless the thread is bound for a probe in `file`.
    pub(crate) fn check_hold(&mut self, probes: &StartProbes, file: Option<&StartFile>) {
        let after_exec = self.descriptor.is_none();
        if !file.is_some_and(|file| probes.will_stop(file, after_exec, self.held_since)) {
            self.hold = None;
        }
    }
}

/// Where a starting process waits for the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartHold {
    /// On its way back from the system call that maps the file.
    Return,
    /// In the security module `bpf`, at its next `mmap` or `open`.
    SecurityHook,
    /// At a uprobe in its dynamic linker, or at the entry of a static executable.
    Linker,
    None,
}

/// How starting processes are to be held.
#[derive(Clone, Copy)]
pub(crate) struct Holding {
    pub(crate) patience: Duration,
    /// [`StartHold::Linker`] is allowed. Its breakpoints are in every private mapping of the file,
    /// where they kill a program under valgrind, and get into a copy that is made through `mmap`.
    pub(crate) may_probe: bool,
}

/// Why starting processes cannot be held.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("this kernel's eBPF programs cannot wait")]
    OldKernel,
    #[error("{0:#}")]
    NoHooks(anyhow::Error),
    #[error("this kernel can hang if a pid namespace ends while it has a security hook")]
    InNamespace,
    #[error(transparent)]
    Other(ProbesError),
}

impl Obstacle {
    pub(crate) fn remedy(&self) -> String {
        match self {
            Self::OldKernel => "use `profdrain run` for short processes, or Linux 6.1".into(),
            Self::NoHooks(_) => "boot with `bpf` added to the kernel's lsm= list, or read about \
                                 --start-probes in `profdrain daemon --help`"
                .into(),
            Self::InNamespace => "run the daemon in the machine's first pid namespace, as \
                                  `--pid=host` does, or use Linux 6.9"
                .into(),
            Self::Other(cause) => cause.remedy(),
        }
    }
}

impl From<anyhow::Error> for Obstacle {
    fn from(cause: anyhow::Error) -> Self {
        Self::Other(cause.into())
    }
}

impl From<ProbesError> for Obstacle {
    fn from(cause: ProbesError) -> Self {
        match cause {
            ProbesError::OldKernel => Self::OldKernel,
            _ => Self::Other(cause),
        }
    }
}

pub(crate) struct Watch {
    start_hold: StartHold,
    /// Those of the probes that a held process may get.
    links_are_cheap: bool,
    watching: Watching,
    settings: Array<MapData, Plain<Watching>>,
    patience: Array<MapData, u64>,
    flags: Array<MapData, u32>,
    files: HashMap<MapData, Plain<FileKey>, u32>,
    users: HashMap<MapData, u32, u8>,
    programs: HashMap<MapData, Plain<ProgramKey>, u8>,
    cgroups: HashMap<MapData, u64, u8>,
    tickets: Tickets,
    sightings: AsyncFd<RingBuf<MapData>>,
    keeper: Arc<Keeper>,
    /// None only while it starts.
    links: Option<WatchLinks>,
    start_probes: Option<Arc<StartProbes>>,
    /// Why no process is held, if that was asked for.
    obstacle: Option<Obstacle>,
}

impl Watch {
    /// With `holding`, processes are held if the kernel allows it. Nothing is reported before
    /// [`Self::look_for`].
    pub(crate) fn start(holding: Option<Holding>) -> Result<Self, ProbesError> {
        check_hook(Hook::Tracepoint)?;
        let types = KernelTypes::load()?;
        let schedule = is_recent_kernel()
            .then(|| types.function(task_works::FUNCTION))
            .flatten();
        let is_needed = |map: &str| match map {
            task_works::MAP | task_works::MAP_OF_NOTES => schedule.is_some(),
            skips::MAP_OF_THREADS => schedule.is_some() && holding.is_some(),
            _ => map.starts_with(MAP_PREFIX) || matches!(map, "WAITING" | "PATIENCE"),
        };
        let mut object = Object::load(is_needed, types.allocation())?;
        schedule
            .into_iter()
            .for_each(|it| object.link_task_works(it));
        // The kernel cancels the works when their map is closed, which is best not raced with new ones.
        let works = schedule.map(|_| object.map_descriptor(task_works::MAP));
        let keeper =
            Keeper::start(object.map_descriptor("PATIENCE"), works).map_err(anyhow::Error::from)?;
        let watching = Watching {
            spared: UNKNOWN,
            ..types.watching()?
        };
        let sightings = object.take_map("WATCH_SIGHTINGS")?;
        let mut watch = Self {
            start_hold: StartHold::None,
            links_are_cheap: !matches!(Way::choose(Reach::OneProcess), Ok(Way::PerfEvents { .. })),
            watching,
            settings: object.take_map("WATCHING")?,
            patience: object.take_map("PATIENCE")?,
            flags: object.take_map("WATCH_FLAGS")?,
            files: object.take_map("WATCH_FILES")?,
            users: object.take_map("WATCH_USERS")?,
            programs: object.take_map("WATCH_PROGRAMS")?,
            cgroups: object.take_map("WATCH_CGROUPS")?,
            tickets: Arc::new(Mutex::new(object.take_map("WAITING")?)),
            sightings: when_readable(sightings).map_err(anyhow::Error::from)?,
            keeper: Arc::new(keeper),
            links: None,
            start_probes: None,
            obstacle: None,
        };
        if schedule.is_some() {
            let hooks = watch.security_hooks(&object, &types);
            let links = WatchLinks::at_security_hooks(&hooks, &watch.keeper);
            watch.links = (links.inspect_err(|cause| debug!("no security hooks: {cause:#}"))).ok();
        }
        if let Some(holding) = holding {
            match watch.attach_holding(&object, &types, holding, schedule.is_some()) {
                Ok(start_hold) => watch.start_hold = start_hold,
                Err(cause) => watch.obstacle = Some(cause),
            }
            watch.set_patience(holding.patience);
        }
        if watch.links.is_none() {
            watch.links = Some(REPORTING.attach(&object, &types, &watch.keeper)?);
        }
        Ok(watch)
    }

    /// Tries each place to wait at, the best first.
    fn attach_holding(
        &mut self,
        object: &Object,
        types: &KernelTypes,
        holding: Holding,
        has_task_works: bool,
    ) -> Result<StartHold, Obstacle> {
        // The watch at the security hooks needs only patience.
        if self.links.is_some() {
            return Ok(StartHold::Return);
        }
        match has_task_works.then(|| HOLDING.attach(object, types, &self.keeper)) {
            Some(Ok(links)) => {
                self.links = Some(links);
                return Ok(StartHold::Return);
            }
            Some(Err(cause)) => debug!("no task works: {cause:#}"),
            None => {}
        }
        // They came after the helpers that a wait is made of, so without them no place will do.
        check_hook(Hook::PerfUprobe)?;
        let hooked = match types.hooks_can_hang_this_namespace() {
            true => Err(Obstacle::InNamespace),
            false => self.wait_at_hooks(object, types).map_err(Obstacle::NoHooks),
        };
        match hooked {
            Ok(()) => {
                self.links = Some(DEFERRING.attach(object, types, &self.keeper)?);
                return Ok(StartHold::SecurityHook);
            }
            Err(cause) if holding.may_probe => debug!("no security hooks: {cause}"),
            Err(cause) => return Err(cause),
        }
        let uprobe = Way::choose(Reach::AllProcesses)?.load(object, "start_at_probe")?;
        let probes = StartProbes::new(uprobe, self.keeper.clone())?;
        self.links = Some(DEFERRING.attach(object, types, &self.keeper)?);
        // A thread in a perf event's probe keeps its CPU's other threads out of theirs, so a daemon
        // that has stopped would hold up every start.
        if probes.block_each_other() {
            self.watching.spared = u32::MAX;
        }
        self.start_probes = Some(Arc::new(probes));
        Ok(StartHold::Linker)
    }

    fn security_hooks<'a>(
        &'a self,
        object: &'a Object,
        types: &'a KernelTypes,
    ) -> SecurityHooks<'a> {
        SecurityHooks {
            object,
            types,
            flags: &self.flags,
        }
    }

    fn wait_at_hooks(&self, object: &Object, types: &KernelTypes) -> anyhow::Result<()> {
        let programs = ["mmap_file", "file_open"].map(|hook| ("start_at_hook", hook));
        let (_, links) = self.security_hooks(object, types).attach(programs)?;
        self.keeper.keep(links)?;
        Ok(())
    }

    /// Why no process is held although that was asked for.
    pub(crate) fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_ref()
    }

    /// `None` unless processes wait at [`StartHold::Linker`].
    pub(crate) fn start_probes(&self) -> Option<Arc<StartProbes>> {
        self.start_probes.clone()
    }

    /// Loads and attaches what the daemon would by default, and reports and holds nobody. Returns
    /// what would keep it from holding starting processes. Call it within a tokio runtime.
    pub(crate) fn check() -> Result<Option<Obstacle>, ProbesError> {
        let holding = Holding {
            patience: Duration::ZERO,
            may_probe: false,
        };
        Ok(Self::start(Some(holding))?.obstacle.take())
    }

    /// Whether and where a process waits until its sighting is dropped.
    pub(crate) fn start_hold(&self) -> StartHold {
        self.start_hold
    }

    fn set_patience(&mut self, patience: Duration) {
        self.patience
            .set(0, patience.as_nanos() as u64, 0)
            .expect("an array's element can always be set");
    }

    /// Reports files of the `wanted` kinds, for the processes of `users` or, with none, of all.
    /// What other filters had kept out is forgotten.
    pub(crate) fn look_for(&mut self, wanted: u32, users: &[u32]) -> anyhow::Result<()> {
        users
            .iter()
            .try_for_each(|user| self.users.insert(user, 0, 0))
            .context("too many users")?;
        self.watching.wanted = wanted;
        self.watching.filters_users = u32::from(!users.is_empty());
        self.settings.set(0, Plain(self.watching), 0)?;
        forget(&mut self.users, |user| !users.contains(user));
        forget(&mut self.programs, |_| true);
        forget(&mut self.cgroups, |_| true);
        Ok(())
    }

    pub(crate) fn remember_file(&mut self, file: FileKey, kind: u32) {
        remember(&mut self.files, Plain(file), kind);
    }

    pub(crate) fn kind_of(&self, file: FileKey) -> Option<u32> {
        self.files.get(&Plain(file), 0).ok()
    }

    pub(crate) fn pass_over_program(&mut self, program: ProgramKey) {
        remember(&mut self.programs, Plain(program), 0);
    }

    pub(crate) fn pass_over_cgroup(&mut self, cgroup: u64) {
        remember(&mut self.cgroups, cgroup, 0);
    }

    /// Whether a sighting has been lost since the last call.
    pub(crate) fn has_overflowed(&mut self) -> bool {
        self.flags.get(&OVERFLOWED, 0).is_ok_and(|flag| flag != 0)
            && self.flags.set(OVERFLOWED, 0, 0).is_ok()
    }

    /// Whether the kernel has passed the watch by since the last call.
    pub(crate) fn was_skipped(&mut self) -> bool {
        (self.links.as_mut()).is_some_and(|it| it.were_skipped(&self.keeper))
    }

    /// Whether the watch has stopped, because somebody killed the process that owns its link.
    pub(crate) fn is_blind(&self) -> bool {
        self.keeper.is_gone()
    }

    pub(crate) async fn next(&mut self) -> Sighted {
        let sighting = loop {
            if let Some(record) = self.sightings.get_mut().next() {
                break read_record::<Sighting>(&record);
            }
            self.sightings
                .readable_mut()
                .await
                .expect("the runtime outlives its loop")
                .clear_ready();
        };
        let _ = self.flags.set(UNANSWERED, 0, 0);
        let hold = (sighting.ticket != Ticket::NONE).then(|| {
            Hold::new(InProbe::new(
                &self.tickets,
                sighting.ticket,
                None,
                self.links_are_cheap,
            ))
        });
        Sighted {
            pid: Pid::from_raw(sighting.pid as i32),
            file: sighting.file,
            program: sighting.program,
            cgroup: sighting.cgroup,
            kind: (sighting.kind != UNKNOWN).then_some(sighting.kind),
            descriptor: (sighting.descriptor >= 0).then_some(sighting.descriptor as RawFd),
            hold,
            held_since: sighting.ticket.since,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.set_patience(Duration::ZERO);
    }
}

/// A full map starts afresh, which costs each file or program one more sighting.
fn remember<K: Pod, V: Pod>(map: &mut HashMap<MapData, K, V>, key: K, value: V) {
    if map.insert(key, value, 0).is_err() {
        forget(map, |_| true);
        let _ = map.insert(key, value, 0);
    }
}

fn forget<K: Pod, V: Pod>(map: &mut HashMap<MapData, K, V>, is_stale: impl Fn(&K) -> bool) {
    for key in map.keys().flatten().filter(is_stale).collect::<Vec<_>>() {
        let _ = map.remove(&key);
    }
}
