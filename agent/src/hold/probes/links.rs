//! The probes of one process. Each link names the process, so no other one ever meets a probe.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use aya::maps::MapData;
use collector_common::{Cookie, Followed, MAX_FOLLOWED};
use procfs::process::StatFlags;

use super::keeper::{Closing, Keeper, LinkId};
use super::lock;
use super::movable::ensure_code_stays;
use super::untraced::{Listing, ThreadWatch};
use super::uprobe::Uprobe;
use crate::hold::traps::can_be_probed;
use crate::hold::{
    Hold, LinkerSteps, ProcessKey, Site, SiteFiles, SiteKind, Traps, UntracedThreads,
};
use crate::module::FileCache;
use crate::process::{FileId, Process, Thread};
use crate::sys::Plain;

/// Links to system libraries that stay while those are not mapped, as libc is not after an exec.
const SPARE_LINKS: usize = 64;
/// How long a leader that is about to end may take to give up its memory.
const LEADER_PATIENCE: Duration = Duration::from_millis(100);

/// What the workers share.
pub(super) struct Loaded {
    pub(super) program: Uprobe,
    pub(super) keeper: Keeper,
    pub(super) followed: Mutex<aya::maps::HashMap<MapData, u64, Plain<Followed>>>,
    pub(super) linkers: Mutex<aya::maps::HashMap<MapData, u64, Plain<LinkerSteps>>>,
    /// Started when a process first needs it.
    pub(super) thread_watch: OnceLock<Option<Arc<Mutex<ThreadWatch>>>>,
}

struct Link {
    id: LinkId,
    file: FileId,
    /// Offsets in the file, each with its cookie.
    places: Vec<(u64, u64)>,
    /// For perf events, which may have to be opened again.
    opened: Option<File>,
    /// A plugin may be overwritten in place while it is closed, and a probe would then be put at
    /// its old offset in the new code. Nobody does that to libc or the dynamic linker.
    is_in_system_library: bool,
}

pub(super) struct Links {
    loaded: Arc<Loaded>,
    key: ProcessKey,
    process: Arc<Process>,
    files: Arc<FileCache>,
    is_listed: bool,
    links: Vec<Link>,
    /// The kernel ties a link to the leader's memory. Once the leader has ended, a new site can
    /// only be armed for all processes, and the probe itself passes over the others.
    leader_is_gone: bool,
    /// The thread that perf events belong to. They go silent when it ends.
    owner: Thread,
    were_silent: bool,
    /// For links that were withdrawn. They would report again once the process is listed.
    closing: Option<Closing>,
}

impl Links {
    pub(super) fn new(
        loaded: Arc<Loaded>,
        key: ProcessKey,
        process: Arc<Process>,
        files: Arc<FileCache>,
    ) -> Self {
        Self {
            loaded,
            key,
            owner: process.leader(),
            were_silent: false,
            closing: None,
            process,
            files,
            is_listed: false,
            links: Vec::new(),
            leader_is_gone: false,
        }
    }

    fn list_process(&mut self) -> io::Result<()> {
        self.closing.take().into_iter().for_each(Closing::wait);
        let thread = self.process.live_thread()?;
        self.leader_is_gone |= thread != self.process.leader();
        self.owner = thread;
        let followed = as_it_sees_itself(thread)?;
        lock(&self.loaded.followed)
            .insert(self.key.0, Plain(followed), 0)
            .map_err(|_| {
                io::Error::other(format!(
                    "the probes serve at most {MAX_FOLLOWED} processes at once"
                ))
            })?;
        self.is_listed = true;
        Ok(())
    }

    fn link(&mut self, sites: &[&Site], files: &dyn SiteFiles) -> io::Result<()> {
        if !self.is_listed {
            self.list_process()?;
        }
        let places: Vec<_> = sites
            .iter()
            .map(|site| (site.offset, Cookie::new(self.key.0, site.kind).0))
            .collect();
        let file = files.open(sites[0])?;
        ensure_code_stays(sites, &file, &self.files, &self.process)?;
        self.links.push(Link {
            id: self.place(&file, &places)?,
            file: sites[0].file,
            places,
            opened: self.uses_perf_events().then_some(file),
            is_in_system_library: !sites
                .iter()
                .any(|site| matches!(site.kind, SiteKind::Merge | SiteKind::Reset)),
        });
        Ok(())
    }

    /// Closing takes a while, but a probe that does not find its process returns at once.
    fn unlist(&mut self) {
        self.hold_each_linker_step();
        if std::mem::take(&mut self.is_listed) {
            let _ = lock(&self.loaded.followed).remove(&self.key.0);
        }
    }

    fn hold_each_linker_step(&self) {
        if self.is_listed {
            let _ = lock(&self.loaded.linkers).remove(&self.key.0);
        }
    }

    fn uses_perf_events(&self) -> bool {
        self.loaded.program.uses_perf_events()
    }

    fn place(&self, file: &File, places: &[(u64, u64)]) -> io::Result<LinkId> {
        let named = match self.uses_perf_events() {
            true => Some(self.owner),
            false => (!self.leader_is_gone).then(|| self.process.leader()),
        };
        (self.loaded.keeper).keep(self.loaded.program.link(file, places, named)?)
    }

    fn close_where(&mut self, mut is_unwanted: impl FnMut(&Link) -> bool) {
        for link in self.links.extract_if(.., |link| is_unwanted(link)) {
            let may_wait =
                link.opened.is_some() && (link.is_in_system_library || self.process.has_ended());
            self.loaded.keeper.close_soon(link.id, may_wait);
        }
    }

    /// A thread that runs on in the process, if the perf events' owner has ended.
    fn survivor(&self) -> Option<Thread> {
        if !self.uses_perf_events() || !self.is_listed || has_memory(self.owner) {
            return None;
        }
        self.process.live_thread().ok().filter(|&it| !is_dying(it))
    }

    /// The same for an end that the tracer does not tell of. At a traced process's end a thread
    /// outlives the leader only to be read.
    fn unannounced_survivor(&self) -> Option<Thread> {
        let agent = std::process::id() as i32;
        let is_traced = |thread: Thread| thread.status().is_ok_and(|it| it.tracerpid == agent);
        (self.survivor()).filter(|&thread| self.leader_is_gone || !is_traced(thread))
    }

    /// Opens the perf events again for another thread. Those that fail are tried at the next arming.
    fn hand_over(&mut self, owner: Thread) {
        (self.owner, self.leader_is_gone) = (owner, true);
        for mut link in std::mem::take(&mut self.links) {
            self.were_silent = true;
            self.loaded.keeper.close_soon(link.id, true);
            if let Some(Ok(id)) = (link.opened.as_ref()).map(|it| self.place(it, &link.places)) {
                link.id = id;
                self.links.push(link);
            }
        }
    }
}

fn has_memory(thread: Thread) -> bool {
    !fs::read_link(thread.path("exe")).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
}

fn is_dying(thread: Thread) -> bool {
    let ending = (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits();
    let killed = 1 << (libc::SIGKILL - 1);
    (thread.stat().ok()).is_none_or(|stat| stat.flags & ending != 0 || stat.signal & killed != 0)
}

pub(super) fn as_it_sees_itself(thread: Thread) -> io::Result<Followed> {
    let namespace = fs::metadata(thread.path("ns/pid"))?;
    let status = thread.status()?;
    Ok(Followed {
        namespace_device: namespace.dev(),
        namespace_inode: namespace.ino(),
        pid: status
            .nstgid
            .and_then(|pids| pids.last().copied())
            .unwrap_or(status.tgid) as u32,
        overflowed: 0,
    })
}

impl Traps for Links {
    fn arm(
        &mut self,
        wanted: &[Site],
        files: &dyn SiteFiles,
        _: Option<&Hold>,
    ) -> Vec<(Site, String)> {
        if let Some(survivor) = self.unannounced_survivor() {
            self.hand_over(survivor);
        }
        let mut armed: HashSet<(FileId, u64)> = self
            .links
            .iter()
            .flat_map(|link| link.places.iter().map(|&(offset, _)| (link.file, offset)))
            .collect();
        let mut by_file: BTreeMap<FileId, Vec<&Site>> = BTreeMap::new();
        let mut causes = HashMap::new();
        for site in wanted {
            if !can_be_probed(site) {
                causes.insert((site.file, site.offset), "no probe is safe there".into());
                continue;
            }
            let sites = by_file.entry(site.file).or_default();
            if armed.insert((site.file, site.offset)) {
                sites.push(site);
            }
        }
        for (file, sites) in by_file.iter().filter(|(_, sites)| !sites.is_empty()) {
            if let Err(cause) = self.link(sites, files) {
                causes.extend(
                    sites
                        .iter()
                        .map(|site| ((*file, site.offset), cause.to_string())),
                );
            }
        }

        // Last, since no perf event can be opened while one is closed under a held thread.
        let mut spare = self
            .links
            .iter()
            .filter(|link| !by_file.contains_key(&link.file))
            .count();
        self.close_where(|link| {
            let is_excess = (spare > SPARE_LINKS || !link.is_in_system_library)
                && !by_file.contains_key(&link.file);
            spare -= usize::from(is_excess);
            is_excess
        });

        let failure = |site: &Site| Some((*site, causes.get(&(site.file, site.offset))?.clone()));
        wanted.iter().filter_map(failure).collect()
    }

    fn pass_linker_steps(&mut self, steps: LinkerSteps) {
        if self.is_listed
            && (lock(&self.loaded.linkers).insert(self.key.0, Plain(steps), 0)).is_err()
        {
            self.hold_each_linker_step();
        }
    }

    fn can_hold_untraced_threads(&self, wanted: &[Site], files: &dyn SiteFiles) -> bool {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        (wanted.iter()).for_each(|site| by_file.entry(site.file).or_default().push(site));
        let stays = |sites: &Vec<&Site>| {
            ensure_code_stays(sites, &files.open(sites[0])?, &self.files, &self.process)
        };
        wanted.iter().all(can_be_probed) && by_file.values().all(|sites| stays(sites).is_ok())
    }

    fn watch_untraced_threads(&self) -> Option<Box<dyn UntracedThreads>> {
        let watch = self.loaded.thread_watch.get()?.as_ref()?;
        Some(Box::new(Listing::new(watch, self.process.pid())?))
    }

    fn arm_for_untraced_threads(&mut self, wanted: &[Site], files: &dyn SiteFiles) -> bool {
        let earlier: Vec<_> = self.links.iter().map(|link| link.id).collect();
        let is_armed = self.arm(wanted, files, None).is_empty();
        if !is_armed {
            // Patches may go on serving these sites, and no call must be reported twice.
            let new = self.links.extract_if(.., |it| !earlier.contains(&it.id));
            (self.loaded.keeper)
                .close_all(new.map(|link| link.id))
                .wait();
        }
        is_armed
    }

    fn withdraw(&mut self) {
        self.unlist();
        let ids = self.links.drain(..).map(|link| link.id);
        self.closing = Some(self.loaded.keeper.close_all(ids));
    }

    fn forget_files(&mut self) {
        (self.loaded.keeper)
            .close_all(self.links.drain(..).map(|link| link.id))
            .wait();
    }

    fn note_exec(&mut self) {
        self.hold_each_linker_step();
        // The thread that called exec is the leader now, and can be named again.
        if std::mem::take(&mut self.leader_is_gone) {
            self.close_where(|_| true);
        }
        (self.owner, self.were_silent) = (self.process.leader(), false);
    }

    fn note_leader_gone(&mut self) {
        self.leader_is_gone = true;
        let has_others = || self.process.threads().is_ok_and(|all| all.len() > 1);
        if !self.uses_perf_events() || !has_others() {
            return;
        }
        // With two live owners, each call would be reported twice.
        let started = Instant::now();
        while has_memory(self.process.leader()) && started.elapsed() < LEADER_PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
        if let Some(survivor) = self.survivor() {
            self.hand_over(survivor);
        }
    }

    fn may_have_missed(&self) -> bool {
        let overflowed = || {
            let entry = lock(&self.loaded.followed).get(&self.key.0, 0);
            entry.is_ok_and(|Plain(followed)| followed.overflowed != 0)
        };
        let went_silent = || self.were_silent || self.unannounced_survivor().is_some();
        self.is_listed && (overflowed() || self.loaded.keeper.is_gone() || went_silent())
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.unlist();
        self.close_where(|_| true);
    }
}
