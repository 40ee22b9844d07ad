//! Control groups of a test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::ProcessCGroup;
use procfs::process::Process;

use crate::deadline;

/// It is made below the test's own group, whose limits so go on holding. Dropping it removes it with
/// the groups below it, once their processes have ended.
pub struct Cgroup {
    pub folder: PathBuf,
    /// As `/proc/PID/cgroup` has it.
    pub path: PathBuf,
}

fn own_groups() -> Vec<ProcessCGroup> {
    Process::myself().unwrap().cgroups().unwrap().0
}

impl Cgroup {
    /// In the hierarchy that systemd would use.
    #[expect(clippy::new_without_default, reason = "it creates a group")]
    pub fn new() -> Self {
        let named = Self::of_version_1("name=systemd");
        named.or_else(Self::unified).expect("a mounted hierarchy")
    }

    pub fn of_version_1(controller: &str) -> Option<Self> {
        let has_it = |group: &ProcessCGroup| group.controllers.iter().any(|it| it == controller);
        Self::below(own_groups().into_iter().find(has_it)?)
    }

    pub fn unified() -> Option<Self> {
        Self::below(own_groups().into_iter().find(|it| it.hierarchy == 0)?)
    }

    /// One in each mounted hierarchy, all of which can have limits.
    pub fn in_each_hierarchy() -> Vec<Self> {
        let mut groups = own_groups();
        // With cgroup v2 alone, no group that has processes can have children with limits.
        if let [only] = groups.as_mut_slice() {
            only.pathname = "/".into();
        }
        groups.into_iter().filter_map(Self::below).collect()
    }

    fn below(group: ProcessCGroup) -> Option<Self> {
        let mut mounts = Process::myself().unwrap().mountinfo().unwrap().into_iter();
        let mount = mounts.find(|mount| match group.controllers.first() {
            None => mount.fs_type == "cgroup2",
            Some(first) if mount.fs_type == "cgroup" => match first.split_once('=') {
                Some((key, name)) => mount.super_options.get(key) == Some(&Some(name.into())),
                None => mount.super_options.contains_key(first),
            },
            Some(_) => false,
        })?;
        let own = Path::new(&group.pathname);
        let parent = mount.mount_point.join(own.strip_prefix(&mount.root).ok()?);
        let made = tempfile::TempDir::with_prefix_in("profdrain-test-", &parent);
        let folder = made.unwrap().keep();
        // In cgroup v1 a new set of processors is empty.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(all) = fs::read(parent.join(file)) {
                let _ = fs::write(folder.join(file), all);
            }
        }
        let path = own.join(folder.file_name().unwrap());
        Some(Self { folder, path })
    }

    /// Words that run the rest of a command line in the group `below` this one, which is made.
    pub fn launcher(&self, below: &str) -> Vec<String> {
        let folder = self.folder.join(below);
        fs::create_dir_all(&folder).unwrap();
        let script = r#"echo $$ > "$0/cgroup.procs" && exec "$@""#;
        (["sh", "-c", script, folder.to_str().unwrap()].map(Into::into)).into()
    }

    #[track_caller]
    pub fn write(&self, file: &str, value: &str) {
        fs::write(self.folder.join(file), value).unwrap();
    }
}

fn remove(folder: &Path) -> bool {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    for below in entries.filter(|it| it.path().is_dir()) {
        remove(&below.path());
    }
    fs::remove_dir(folder).is_ok() || !folder.exists()
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let began = Instant::now();
        while !remove(&self.folder) && began.elapsed() < deadline() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
