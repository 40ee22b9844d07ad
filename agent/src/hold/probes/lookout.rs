//! The daemon's watch over the files that any process maps as code (`probes/src/watch.rs`).

use std::fs;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use aya::Pod;
use aya::maps::{Array, HashMap, MapData, RingBuf};
use collector_common::watch::{
    FileKey, OVERFLOWED, ProgramKey, Sighting, UNANSWERED, UNKNOWN, Watching,
};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::debug;

use super::keeper::Keeper;
use super::kernel_types::KernelTypes;
use super::object::Object;
use super::syscall::{self, Hook};
use super::{InProbe, Plain, ProbesError, Tickets};
use crate::hold::Hold;

/// Starts the name of each map that only the watch uses.
pub(super) const MAP_PREFIX: &str = "WATCH";

// SAFETY: it is `repr(C)`, all integers and without padding.
unsafe impl Pod for Plain<Watching> {}
// SAFETY: as above.
unsafe impl Pod for Plain<FileKey> {}
// SAFETY: as above.
unsafe impl Pod for Plain<ProgramKey> {}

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
    /// `None` if the process runs on.
    pub(crate) hold: Option<Hold>,
}

/// Where a starting process waits for the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartHold {
    /// At the end of the system call that maps the file.
    Tracepoint,
    /// At a uprobe in its dynamic linker, or at the entry of a static executable.
    #[allow(dead_code, reason = "no program waits there yet")]
    Linker,
    None,
}

pub(crate) struct Lookout {
    start_hold: StartHold,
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
    keeper: Keeper,
}

impl Lookout {
    /// With a `patience`, processes are held if the kernel allows it. Nothing is reported before
    /// [`Self::look_for`].
    pub(crate) fn start(patience: Option<Duration>) -> Result<Self, ProbesError> {
        let mut object = Object::load(|map| {
            map.starts_with(MAP_PREFIX) || matches!(map, "WAITING" | "PATIENCE")
        })?;
        let keeper =
            Keeper::start(object.map_descriptor("PATIENCE")).map_err(anyhow::Error::from)?;
        let watching = Watching {
            offsets: KernelTypes::load()?.offsets()?,
            namespace: fs::metadata("/proc/self/ns/pid")
                .context("/proc is not mounted")?
                .ino() as u32,
            daemon: std::process::id(),
            ..Watching::default()
        };
        // The kernel's types took tens of megabytes, which glibc would keep.
        // SAFETY: the call only gives free memory back.
        unsafe { libc::malloc_trim(0) };

        let sightings = object.take_map("WATCH_SIGHTINGS")?;
        let mut lookout = Self {
            start_hold: StartHold::None,
            watching,
            settings: object.take_map("WATCHING")?,
            patience: object.take_map("PATIENCE")?,
            flags: object.take_map("WATCH_FLAGS")?,
            files: object.take_map("WATCH_FILES")?,
            users: object.take_map("WATCH_USERS")?,
            programs: object.take_map("WATCH_PROGRAMS")?,
            cgroups: object.take_map("WATCH_CGROUPS")?,
            tickets: Arc::new(Mutex::new(object.take_map("WAITING")?)),
            // SAFETY: a `RingBuf` owns its descriptor, and never changes it.
            sightings: unsafe { AsyncFd::register_with_interest(sightings, Interest::READABLE) }
                .map_err(|cause| anyhow::Error::from(std::io::Error::from(cause)))?,
            keeper,
        };
        let attach = |program, hook| {
            let link = syscall::attach(&object.program(program, hook)?, c"sys_exit")?;
            lookout.keeper.keep(link)
        };
        let holding = patience.and_then(|_| {
            attach("watch_and_hold", Hook::SleepableTracepoint)
                .inspect_err(|cause| debug!("the watch cannot wait: {cause}"))
                .ok()
        });
        if holding.is_none() {
            attach("watch", Hook::Tracepoint).context("the watch over new processes")?;
        }
        if holding.is_some() {
            lookout.start_hold = StartHold::Tracepoint;
        }
        lookout.set_patience(patience.unwrap_or_default());
        Ok(lookout)
    }

    /// Loads and attaches what the daemon would, and reports and holds nobody. Call it within a
    /// tokio runtime.
    #[allow(dead_code, reason = "`doctor` is about to call it")]
    pub(crate) fn check() -> Result<StartHold, ProbesError> {
        Ok(Self::start(Some(Duration::ZERO))?.start_hold)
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

    /// Whether the watch has stopped, because somebody killed the process that owns its link.
    pub(crate) fn is_blind(&self) -> bool {
        self.keeper.is_gone()
    }

    pub(crate) async fn next(&mut self) -> Sighted {
        let sighting = loop {
            if let Some(record) = self.sightings.get_mut().next() {
                assert_eq!(record.len(), size_of::<Sighting>());
                // SAFETY: the record is a `Sighting`, which is all integers.
                break unsafe { record.as_ptr().cast::<Sighting>().read_unaligned() };
            }
            self.sightings
                .readable_mut()
                .await
                .expect("the runtime outlives its loop")
                .clear_ready();
        };
        let _ = self.flags.set(UNANSWERED, 0, 0);
        let waiting = || InProbe {
            tickets: self.tickets.clone(),
            ticket: Plain(sighting.ticket),
        };
        Sighted {
            pid: Pid::from_raw(sighting.pid as i32),
            file: sighting.file,
            program: sighting.program,
            cgroup: sighting.cgroup,
            kind: (sighting.kind != UNKNOWN).then_some(sighting.kind),
            descriptor: (sighting.descriptor >= 0).then_some(sighting.descriptor as RawFd),
            hold: (self.start_hold != StartHold::None).then(|| Hold::new(waiting())),
        }
    }
}

impl Drop for Lookout {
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
