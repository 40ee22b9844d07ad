//! The uprobes at which starting processes wait where the watch cannot (`probes/src/start.rs`).
//! They are in the files that processes start in: dynamic linkers and static executables.
//!
//! A uprobe outlasts a rewrite of its file, and would then put the old instruction into the new
//! program. So the keeper holds a lease on the file, and closes the links before a writer gets in.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use collector_common::watch::{AT_CLOSE, AT_ENTRY};
use nix::sys::statfs::{self, FsType, fstatfs};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::getpid;
use tracing::debug;

use super::keeper::{Keeper, LeaseEnd, LinkId};
use super::lock;
use super::uprobe::Uprobe;
use crate::module::StartSites;
use crate::process::{Address, FileId, Mapping, Process, Thread, open_regular};
use crate::text::Text;

/// Beyond this, the file that was used longest ago loses its probes.
const MAX_FILES: usize = 64;
/// A probe keeps its file system from being unmounted, so one that nobody uses does not stay.
const MAX_IDLE: Duration = Duration::from_secs(10 * 60);
/// Those on which a lease sees every writer. Another machine can write to a network's file unseen.
const LOCAL_FILE_SYSTEMS: [FsType; 9] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    FsType(0x2fc1_2fc1), // ZFS
    FsType(0x7371_7368), // squashfs
    FsType(0xe0f5_e1e2), // EROFS
];

/// The file in which a process has started.
pub(crate) struct StartFile {
    mapping: Mapping,
    is_linker: bool,
}

impl StartFile {
    pub(crate) fn of(thread: Thread) -> Option<Self> {
        let vector = fs::read(thread.path("auxv")).ok()?;
        let value = |wanted| {
            let mut pairs = (vector.chunks_exact(16)).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
            pairs.find_map(|[key, value]| (key == wanted && value != 0).then_some(value))
        };
        let linker = value(libc::AT_BASE);
        let address = Address::new(linker.or_else(|| value(libc::AT_ENTRY))?);
        let mut mappings = thread.mappings().ok()?.into_iter();
        Some(Self {
            mapping: mappings.find(|it| (it.start..it.end).contains(&address))?,
            is_linker: linker.is_some(),
        })
    }

    pub(crate) fn is_linker(&self) -> bool {
        self.is_linker
    }

    /// Opens it while the process still has it, so that probes can be placed afterwards.
    pub(crate) fn open(self, thread: Thread, process: &Process) -> Option<Unprobed> {
        Some(Unprobed {
            file: thread.open_mapped(&self.mapping).ok()?,
            id: self.mapping.file,
            path: self.mapping.path,
            user: Process::open(process.pid()).ok(),
        })
    }
}

/// A start file that has no probes yet.
pub(crate) struct Unprobed {
    file: File,
    id: FileId,
    path: PathBuf,
    user: Option<Process>,
}

struct Probed {
    links: LinkId,
    /// `None` if it is the machine's linker and has no lease.
    lease_end: Option<LeaseEnd>,
    /// Not the leased descriptor, which would keep the lease.
    file: File,
    has_close: bool,
    /// CLOCK_MONOTONIC in nanoseconds, as in a ticket.
    since: u64,
    /// A process that started in the file, and may go on to load libraries.
    user: Option<Process>,
    last_used: Instant,
}

impl Probed {
    fn is_closed(&self) -> bool {
        self.lease_end.as_ref().is_some_and(LeaseEnd::has_come)
    }

    fn is_in_use(&self) -> bool {
        self.user.as_ref().is_some_and(|user| !user.has_ended())
    }
}

#[derive(Default)]
struct Files {
    probed: HashMap<FileId, Probed>,
    placing: HashSet<FileId>,
    /// The daemon's own linker, which stands for the machine's.
    own: Option<FileId>,
}

pub(crate) struct StartProbes {
    program: Uprobe,
    keeper: Arc<Keeper>,
    files: Mutex<Files>,
    /// Where the daemon's own linker was, and where an upgrade puts the next one.
    linker_path: Option<PathBuf>,
}

impl StartProbes {
    /// Places the probes in the daemon's own linker.
    pub(super) fn new(program: Uprobe, keeper: Arc<Keeper>) -> anyhow::Result<Self> {
        let own = Process::open(getpid())?;
        let linker = StartFile::of(own.leader()).filter(StartFile::is_linker);
        let linker = linker.and_then(|linker| linker.open(own.leader(), &own));
        let probes = Self {
            program,
            keeper,
            files: Mutex::default(),
            linker_path: linker.as_ref().map(|linker| linker.path.clone()),
        };
        if let Some(linker) = linker {
            let id = linker.id;
            lock(&probes.files).own = Some(id);
            let probed = probes.link(linker).context("the dynamic linker")?;
            lock(&probes.files).probed.insert(id, probed);
        }
        Ok(probes)
    }

    pub(super) fn block_each_other(&self) -> bool {
        self.program.uses_perf_events()
    }

    /// Whether the file has probes. If so, they stay while the process lives and for a while after.
    pub(crate) fn renew(&self, file: &StartFile, process: &Process) -> bool {
        let mut files = lock(&self.files);
        let probed = files.probed.get_mut(&file.mapping.file);
        let Some(probed) = probed.filter(|probed| !probed.is_closed()) else {
            return false;
        };
        probed.last_used = Instant::now();
        if !probed.is_in_use() {
            probed.user = Process::open(process.pid()).ok();
        }
        true
    }

    /// Whether a thread that got its ticket at `time` comes to a probe before it runs the file.
    pub(super) fn will_stop(&self, file: &StartFile, after_exec: bool, time: u64) -> bool {
        let files = lock(&self.files);
        files.probed.get(&file.mapping.file).is_some_and(|probed| {
            probed.since < time && (after_exec || probed.has_close) && !probed.is_closed()
        })
    }

    /// This can block until every wait is over, so no hold may depend on it.
    pub(crate) fn place(&self, unprobed: Unprobed) {
        let (id, path) = (unprobed.id, unprobed.path.clone());
        {
            let mut files = lock(&self.files);
            let has_probes = files.probed.get(&id).is_some_and(|it| !it.is_closed());
            if has_probes || !files.placing.insert(id) {
                return;
            }
        }
        let linked = self.link(unprobed);
        let mut files = lock(&self.files);
        files.placing.remove(&id);
        match linked {
            Ok(probed) => drop(files.probed.insert(id, probed)),
            Err(cause) => return debug!("no start probes in {}: {cause:#}", Text::of(&path)),
        }
        debug!("placed start probes in {}", Text::of(&path));
        if files.probed.len() > MAX_FILES {
            let others = (files.probed.iter()).filter(|(id, _)| Some(**id) != files.own);
            let oldest = others.min_by_key(|(_, it)| (it.is_in_use(), it.last_used));
            if let Some(probed) =
                (oldest.map(|(id, _)| *id)).and_then(|id| files.probed.remove(&id))
            {
                self.keeper.close(probed.links);
            }
        }
    }

    fn link(&self, unprobed: Unprobed) -> anyhow::Result<Probed> {
        let file = &unprobed.file;
        let lease = || {
            let kind = fstatfs(file)?.filesystem_type();
            ensure!(
                LOCAL_FILE_SYSTEMS.contains(&kind),
                "it is not on a local file system"
            );
            self.keeper.lease(file).context("it cannot be leased")
        };
        // Overwriting the machine's linker would crash every process, probes or not.
        let needs_lease = lock(&self.files).own != Some(unprobed.id);
        let leased = match lease() {
            Err(cause) if needs_lease => return Err(cause),
            leased => leased.ok(),
        };
        // Only now can the file no longer change.
        let sites = StartSites::of(file).context("no x86-64 process starts in it")?;
        let close = sites.close.map(|offset| (offset, AT_CLOSE));
        let places: Vec<_> = [(sites.entry, AT_ENTRY)].into_iter().chain(close).collect();
        let unleased = locate_again(file)?;
        let links = self.program.link(file, &places, None)?;
        let since = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
        let (links, lease_end) = match leased {
            Some(leased) => {
                (self.keeper.keep_leased(leased, links)).map(|(id, end)| (id, Some(end)))?
            }
            None => (self.keeper.keep(links)?, None),
        };
        Ok(Probed {
            links,
            lease_end,
            file: unleased,
            has_close: sites.close.is_some(),
            since,
            user: unprobed.user,
            last_used: Instant::now(),
        })
    }

    /// Takes the probes out of files that are deleted or no longer used.
    pub(crate) fn sweep(&self) {
        let mut files = lock(&self.files);
        let own = files.own;
        files.probed.retain(|&id, probed| {
            if probed.is_in_use() || Some(id) == own {
                probed.last_used = Instant::now();
            }
            let stays = !probed.is_closed()
                && probed.last_used.elapsed() < MAX_IDLE
                && probed.file.metadata().is_ok_and(|found| found.nlink() > 0);
            if !stays {
                debug!("took the start probes out of inode {}", id.inode);
                self.keeper.close(probed.links);
            }
            stays
        });
        if own.is_some_and(|id| !files.probed.contains_key(&id)) {
            drop(files);
            self.follow_upgrade();
        }
    }

    /// The machine's linker has been replaced.
    fn follow_upgrade(&self) -> Option<()> {
        let path = self.linker_path.clone()?;
        let file = open_regular(&path).ok()?;
        // Its device is the old one's, which `stat` may not tell as /proc does.
        let id = FileId {
            inode: file.metadata().ok()?.ino(),
            ..lock(&self.files).own?
        };
        lock(&self.files).own = Some(id);
        self.place(Unprobed {
            file,
            id,
            path,
            user: None,
        });
        Some(())
    }
}

fn locate_again(file: &File) -> std::io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
