//! Which processes the daemon follows. A process must pass every kind of filter that is set, and
//! passes one by matching any of its entries.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use collector_common::watch::{EVENT_SOURCE, GPU_RUNTIME, INSTRUMENTED};
use nix::unistd::User;

use crate::format::Container;
use crate::pattern::Pattern;
use crate::process::{Thread, container_of};

/// A user, by name or by number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UserId(pub(crate) u32);

impl FromStr for UserId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let by_name = || Some(User::from_name(text).ok()??.uid.as_raw());
        let id = text.parse().ok().or_else(by_name);
        id.map(Self)
            .ok_or_else(|| format!("there is no user {text:?}"))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    pub(crate) executables: Vec<Pattern>,
    pub(crate) users: Vec<UserId>,
    pub(crate) cgroups: Vec<Pattern>,
    pub(crate) units: Vec<Pattern>,
    pub(crate) pods: PodFilter,
    pub(crate) gpu_only: bool,
}

/// A process outside Kubernetes passes none of these.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodFilter {
    pub(crate) namespaces: Vec<Pattern>,
    pub(crate) pods: Vec<Pattern>,
    pub(crate) containers: Vec<Pattern>,
    pub(crate) images: Vec<Pattern>,
}

impl PodFilter {
    fn lists(&self) -> [&[Pattern]; 4] {
        [&self.namespaces, &self.pods, &self.containers, &self.images]
    }

    fn is_set(&self) -> bool {
        self.lists().iter().any(|list| !list.is_empty())
    }

    fn admits(&self, it: &Container) -> bool {
        let names = [&it.namespace, &it.pod, &it.container, &it.image];
        (self.lists().into_iter().zip(names)).all(|(list, name)| {
            list.is_empty() || list.iter().any(|glob| glob.matches(Path::new(name)))
        })
    }
}

/// The filters that keep a process out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Objections {
    pub(super) executable: bool,
    pub(super) user: bool,
    /// Also for its pod, which goes by its cgroup.
    pub(super) cgroup: bool,
}

impl Objections {
    pub(super) fn any(self) -> bool {
        self != Self::default()
    }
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
        kinds & self.wanted() != 0 && self.passes(thread)
    }

    /// Whatever the process has loaded.
    pub(crate) fn passes(&self, thread: Thread) -> bool {
        (self.objections(thread)).is_some_and(|objections| !objections.any())
    }

    /// `None` if the process is gone.
    pub(super) fn objections(&self, thread: Thread) -> Option<Objections> {
        let mut objections = Objections::default();
        if !self.executables.is_empty() {
            let link = fs::read_link(thread.path("exe")).ok()?;
            let path = link.as_os_str().as_bytes();
            let path = Path::new(std::ffi::OsStr::from_bytes(
                path.strip_suffix(b" (deleted)").unwrap_or(path),
            ));
            objections.executable = !self.executables.iter().any(|pattern| pattern.matches(path));
        }
        if !self.users.is_empty() {
            let user = thread.status().ok()?.ruid;
            objections.user = !self.users.iter().any(|wanted| wanted.0 == user);
        }
        if !self.cgroups.is_empty() || !self.units.is_empty() {
            objections.cgroup = !thread
                .cgroups()?
                .iter()
                .any(|path| self.admits_cgroup(Path::new(path)));
        }
        if self.pods.is_set() {
            let container = container_of(&thread.cgroups()?).ok()?;
            objections.cgroup |= !container.is_some_and(|it| self.pods.admits(&it));
        }
        Some(objections)
    }

    /// A cgroup or a unit takes in everything below it. A unit is a cgroup named after it.
    fn admits_cgroup(&self, cgroup: &Path) -> bool {
        cgroup.ancestors().any(|level| {
            let as_service = level
                .file_name()
                .and_then(|name| name.to_str()?.strip_suffix(".service"));
            self.cgroups
                .iter()
                .chain(&self.units)
                .any(|pattern| pattern.matches(level))
                || as_service
                    .is_some_and(|name| self.units.iter().any(|unit| unit.matches(Path::new(name))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_without_a_slash_is_for_the_file_name() {
        let matches =
            |pattern: &str, path| pattern.parse::<Pattern>().unwrap().matches(Path::new(path));
        assert!(matches("serv*", "/opt/a/server") && matches("/opt/**", "/opt/a/server"));
        assert!(!matches("/opt/*", "/opt/a/server") && !matches("opt", "/opt/a/server"));
    }

    #[test]
    fn a_unit_takes_in_its_cgroups_with_or_without_its_suffix() {
        for unit in ["app.service", "app", "a*", "system.slice"] {
            let filter = Filter {
                units: vec![unit.parse().unwrap()],
                ..Filter::default()
            };
            assert!(
                filter.admits_cgroup(Path::new("/system.slice/app.service/worker")),
                "{unit}"
            );
            assert!(
                !filter.admits_cgroup(Path::new("/user.slice/web.service")),
                "{unit}"
            );
        }
    }
}
