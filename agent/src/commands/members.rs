//! Choosing processes by more than their pids: a tree, a unit or a cgroup.

use anyhow::anyhow;
use indexmap::IndexSet;
use nix::unistd::{Pid, getpid};

use crate::daemon::Filter;
use crate::pattern::Pattern;
use crate::process::{Process, Thread, all_pids};

#[derive(clap::Args, Clone)]
pub(super) struct Groups {
    /// Take the processes of a matching systemd unit
    #[arg(long = "unit", value_name = "GLOB")]
    units: Vec<Pattern>,
    /// Take the processes in or below a matching cgroup
    #[arg(long = "cgroup", value_name = "GLOB")]
    cgroups: Vec<Pattern>,
}

/// The arguments that make a pid optional.
pub(super) const GROUP_ARGUMENTS: [&str; 2] = ["units", "cgroups"];

impl Groups {
    pub(super) fn is_empty(&self) -> bool {
        self.units.is_empty() && self.cgroups.is_empty()
    }

    /// Those that are in them now, but for the agent and its helpers.
    pub(super) fn members(&self) -> Vec<Pid> {
        if self.is_empty() {
            return Vec::new();
        }
        let filter = Filter {
            units: self.units.clone(),
            cgroups: self.cgroups.clone(),
            ..Filter::default()
        };
        let own = with_descendants([getpid()]);
        let others = all_pids().filter(|pid| !own.contains(pid));
        others.filter(|&pid| filter.passes(Thread(pid))).collect()
    }

    /// For the start of a command, where a wrong name must not pass for an idle service.
    pub(super) fn require_members(&self) -> anyhow::Result<Vec<Pid>> {
        let members = self.members();
        match members.is_empty() && !self.is_empty() {
            true => Err(anyhow!(
                "no process is in such a unit or cgroup; /proc/PID/cgroup shows where one is"
            )),
            false => Ok(members),
        }
    }
}

#[derive(clap::Args, Clone)]
pub(super) struct Members {
    /// Take each process's descendants too
    #[arg(long)]
    tree: bool,
    #[command(flatten)]
    pub(super) groups: Groups,
}

impl Members {
    /// Whether there can be more than the processes that are named.
    pub(super) fn are_open(&self) -> bool {
        self.tree || !self.groups.is_empty()
    }

    /// `pids` and the others as of now, in that order.
    pub(super) fn around(&self, pids: &[Pid]) -> IndexSet<Pid> {
        let heads = pids.iter().copied().chain(self.groups.members());
        match self.tree {
            true => with_descendants(heads),
            false => heads.collect(),
        }
    }
}

/// The agent is left out where it is a descendant.
pub(super) fn with_descendants(heads: impl IntoIterator<Item = Pid>) -> IndexSet<Pid> {
    let mut found: IndexSet<_> = heads.into_iter().collect();
    let mut visited = 0;
    while let Some(&pid) = found.get_index(visited) {
        let children = Process::open(pid)
            .map(|it| it.children())
            .unwrap_or_default();
        found.extend(children.into_iter().filter(|&child| child != getpid()));
        visited += 1;
    }
    found
}

/// What to say if a descendant of `pids` that is not among them `is_instrumented`.
pub(super) fn tree_hint(pids: &[Pid], is_instrumented: impl Fn(Process) -> bool) -> Option<String> {
    let family = with_descendants(pids.iter().copied());
    let mut others = family.into_iter().filter(|pid| !pids.contains(pid));
    let child = others.find(|&pid| Process::open(pid).is_ok_and(&is_instrumented))?;
    Some(format!(
        "instrumented descendants, such as pid {child}, are left out; --tree takes them too"
    ))
}
