//! Control groups.

use std::fs;
use std::path::{Path, PathBuf};

/// A cgroup of the test's own, below the one that the test is in.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let own = procfs::process::Process::myself().unwrap();
        let is_systemds = |names: &[String]| names == ["name=systemd"];
        let groups = own.cgroups().unwrap().0;
        let group = groups
            .iter()
            .find(|group| is_systemds(&group.controllers))
            .or(groups.last())
            .unwrap();
        let mount = own
            .mountinfo()
            .unwrap()
            .into_iter()
            .find(|mount| match group.hierarchy {
                0 => mount.fs_type == "cgroup2",
                _ => mount.super_options.get("name") == Some(&Some("systemd".into())),
            });
        let mount = mount.expect("a mounted cgroup hierarchy");
        let below = Path::new(&group.pathname)
            .strip_prefix(&mount.root)
            .unwrap();
        let path = mount.mount_point.join(below).join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
