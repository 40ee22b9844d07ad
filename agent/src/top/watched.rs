//! The processes that `top` reads: one, or the members of a tree or a cgroup as they come and go.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use indexmap::{IndexMap, IndexSet};
use nix::unistd::Pid;
use serde::Serialize;
use tracing::warn;

use crate::image::{HOW_TO_INSTRUMENT, Unsupported, View, ViewedLoad, not_instrumented};
use crate::module::FileCache;
use crate::process::{AccessError, Process, borrows_memory};
use crate::text::Text;

/// Gives the members as of now, from those that are known.
type Find = Box<dyn Fn(&[Pid]) -> IndexSet<Pid>>;

pub(crate) struct Watched {
    /// Oldest first. Those with no instrumentation may yet load some.
    views: IndexMap<Pid, View>,
    search: Option<Search>,
}

struct Search {
    find: Find,
    files: Arc<FileCache>,
    /// Each is warned of once.
    unreadable: HashSet<Pid>,
}

/// Whose counts an interval has.
#[derive(Clone, Serialize)]
pub(super) struct Subject {
    /// Of the first instrumented process.
    pid: i32,
    pub(super) name: String,
    /// How many are instrumented.
    processes: usize,
}

impl Subject {
    /// What follows the name in a title.
    pub(super) fn which(&self) -> String {
        match self.processes {
            ..=1 => format!("(pid {})", self.pid),
            all => format!("(pid {}) and {} more", self.pid, all - 1),
        }
    }
}

impl Watched {
    pub(crate) fn one(view: View) -> anyhow::Result<Self> {
        let pid = view.process().pid();
        if !view.is_of_interest() {
            return Err(not_instrumented(pid, Unsupported::of_process(pid)));
        }
        let (views, search) = ([(pid, view)].into(), None);
        Ok(Self { views, search }.with_warnings())
    }

    pub(crate) fn changing(
        first: Option<View>,
        files: Arc<FileCache>,
        find: impl Fn(&[Pid]) -> IndexSet<Pid> + 'static,
    ) -> anyhow::Result<Self> {
        let mut watched = Self {
            views: IndexMap::from_iter(first.map(|it| (it.process().pid(), it))),
            search: Some(Search {
                find: Box::new(find),
                files,
                unreadable: HashSet::new(),
            }),
        };
        watched.add_new();
        ensure!(
            watched.views.values().any(View::is_of_interest),
            "none of these processes has instrumentation; {HOW_TO_INSTRUMENT}"
        );
        Ok(watched.with_warnings())
    }

    fn with_warnings(self) -> Self {
        let mut told = HashSet::new();
        for viewed in self.modules().filter(|it| told.insert(it.digest)) {
            if let Err(refusal) = viewed.layout.as_ref() {
                warn!("cannot read {}: {refusal}", Text::of(&module_name(viewed)));
            }
        }
        self
    }

    pub(super) fn only_process(&self) -> Option<&Process> {
        let (_, view) = self.views.first().filter(|_| self.search.is_none())?;
        Some(view.process())
    }

    /// A view's first reading gives no rates, so what a worker was forked with is never in one.
    fn add_new(&mut self) {
        let Some(search) = &mut self.search else {
            return;
        };
        // The pid of one that has ended may be another's.
        self.views.retain(|_, view| !view.process().has_ended());
        let members = (search.find)(&Vec::from_iter(self.views.keys().copied()));
        search.unreadable.retain(|pid| members.contains(pid));
        for pid in members {
            if self.views.contains_key(&pid) {
                continue;
            }
            let process = Process::open(pid).map(|it| Some(it).filter(|it| !borrows_memory(it)));
            let open = |process| View::open(process, &search.files);
            match process.and_then(|it| it.map(open).transpose()) {
                Ok(view) => self.views.extend(view.map(|it| (pid, it))),
                Err(cause) => search.note_failure(pid, &cause),
            }
        }
    }

    /// Reads every process. `None` once all have ended.
    pub(super) fn read(&mut self) -> Result<Option<Subject>, AccessError> {
        self.add_new();
        for (pid, mut view) in std::mem::take(&mut self.views) {
            match (view.read(), &mut self.search) {
                (Ok(()), _) => _ = self.views.insert(pid, view),
                (Err(cause), _) if cause.has_vanished() || view.process().has_ended() => {}
                (Err(cause), Some(search)) => search.note_failure(pid, &cause),
                (Err(cause), None) => return Err(cause),
            }
        }
        let instrumented = || self.views.values().filter(|it| it.is_of_interest());
        let first = instrumented().chain(self.views.values()).next();
        Ok(first.map(View::process).map(|first| Subject {
            pid: first.pid().as_raw(),
            name: first.leader().stat().map(|it| it.comm).unwrap_or_default(),
            processes: instrumented().count(),
        }))
    }

    /// Counters that several processes share come once, from the oldest.
    pub(super) fn modules(&self) -> impl Iterator<Item = &ViewedLoad> {
        let mut files = HashSet::new();
        let all = self.views.values().flat_map(View::modules);
        all.filter(move |it| (it.counter_file).is_none_or(|file| files.insert((file, it.digest))))
    }
}

impl Search {
    fn note_failure(&mut self, pid: Pid, cause: &AccessError) {
        // One that is in the middle of an exec is read the next time.
        let is_passing = cause.has_vanished() || matches!(cause, AccessError::Other { .. });
        if !is_passing && self.unreadable.insert(pid) {
            warn!("a process is left out: {cause}");
        }
    }
}

pub(super) fn module_name(viewed: &ViewedLoad) -> String {
    let name = viewed.path.as_deref().and_then(Path::file_name);
    name.map_or("memory".into(), |name| name.to_string_lossy().into_owned())
}
