//! The probes of one process. Each link names the process, so no other one ever meets a probe.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use collector_common::{Cookie, Followed, MAX_FOLLOWED};

use super::keeper::LinkId;
use super::{Loaded, Plain, lock, syscall};
use crate::hold::{ProcessKey, Site, SiteKind, Traps};
use crate::process::{FileId, Process, Thread};

/// Links to system libraries that stay while those are not mapped, as libc is not after an exec.
const SPARE_LINKS: usize = 64;

struct Link {
    id: LinkId,
    file: FileId,
    offsets: Vec<u64>,
    /// A plugin may be overwritten in place while it is closed, and a probe would then be put at
    /// its old offset in the new code. Nobody does that to libc or the dynamic linker.
    is_in_system_library: bool,
}

pub(super) struct Links {
    loaded: Arc<Loaded>,
    key: ProcessKey,
    process: Arc<Process>,
    is_listed: bool,
    links: Vec<Link>,
    /// The kernel ties a link to the leader's memory. Once the leader has ended, a new site can
    /// only be armed for all processes, and the probe itself passes over the others.
    leader_is_gone: bool,
}

impl Links {
    pub(super) fn new(loaded: Arc<Loaded>, key: ProcessKey, process: Arc<Process>) -> Self {
        Self {
            loaded,
            key,
            process,
            is_listed: false,
            links: Vec::new(),
            leader_is_gone: false,
        }
    }

    fn list_process(&mut self) -> io::Result<()> {
        let thread = self.process.live_thread()?;
        self.leader_is_gone |= thread != self.process.leader();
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

    fn link(
        &mut self,
        sites: &[&Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> io::Result<()> {
        if !self.is_listed {
            self.list_process()?;
        }
        let places: Vec<_> = sites
            .iter()
            .map(|site| (site.offset, Cookie::new(self.key.0, site.kind).0))
            .collect();
        let pid = (!self.leader_is_gone).then(|| self.process.pid());
        let link = syscall::link(&self.loaded.program, &open(sites[0])?, &places, pid)?;
        self.links.push(Link {
            id: self.loaded.keeper.keep(link)?,
            file: sites[0].file,
            offsets: sites.iter().map(|site| site.offset).collect(),
            is_in_system_library: !sites
                .iter()
                .any(|site| matches!(site.kind, SiteKind::Merge | SiteKind::Reset)),
        });
        Ok(())
    }

    fn close_where(&mut self, mut is_unwanted: impl FnMut(&Link) -> bool) {
        for link in self.links.extract_if(.., |link| is_unwanted(link)) {
            self.loaded.keeper.close(link.id);
        }
    }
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
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> Vec<(Site, String)> {
        let mut armed: HashSet<(FileId, u64)> = self
            .links
            .iter()
            .flat_map(|link| link.offsets.iter().map(|&offset| (link.file, offset)))
            .collect();
        let mut by_file: BTreeMap<FileId, Vec<&Site>> = BTreeMap::new();
        for site in wanted {
            let sites = by_file.entry(site.file).or_default();
            if armed.insert((site.file, site.offset)) {
                sites.push(site);
            }
        }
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

        let mut causes = HashMap::new();
        for (file, sites) in by_file.iter().filter(|(_, sites)| !sites.is_empty()) {
            if let Err(cause) = self.link(sites, open) {
                causes.extend(
                    sites
                        .iter()
                        .map(|site| ((*file, site.offset), cause.to_string())),
                );
            }
        }
        let failure = |site: &Site| Some((*site, causes.get(&(site.file, site.offset))?.clone()));
        wanted.iter().filter_map(failure).collect()
    }

    fn note_exec(&mut self) {
        // The thread that called exec is the leader now, and can be named again.
        if std::mem::take(&mut self.leader_is_gone) {
            self.close_where(|_| true);
        }
    }

    fn note_leader_gone(&mut self) {
        self.leader_is_gone = true;
    }

    fn may_have_missed(&self) -> bool {
        let overflowed = || {
            let entry = lock(&self.loaded.followed).get(&self.key.0, 0);
            entry.is_ok_and(|Plain(followed)| followed.overflowed != 0)
        };
        self.is_listed && (overflowed() || self.loaded.keeper.is_gone())
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        // Closing takes a while, but a probe that does not find its process returns at once.
        let _ = lock(&self.loaded.followed).remove(&self.key.0);
        self.close_where(|_| true);
    }
}
