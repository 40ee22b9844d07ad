//! Containers with their engine's default rights. They need no image: the root is an empty folder,
//! into which this machine's programs and the test's own folder are mounted.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use profdrain_toolchains::{Toolchain, cache_dir};

use crate::{Scratch, Start, tool};

/// For the system's programs, each a folder or a link into one.
const SYSTEM: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];

/// The engine runs as the user of the [`Scratch`], and keeps its state there.
pub struct Container<'a> {
    scratch: &'a Scratch,
    /// Those that the container may only read.
    mounts: Vec<PathBuf>,
}

impl<'a> Container<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        let folder_of = |file: PathBuf| file.parent().unwrap().to_owned();
        let mut mounts = vec![
            cache_dir().unwrap(),
            folder_of(scratch.profdrain_path()),
            folder_of(scratch.softgpu_path()),
        ];
        mounts.dedup();
        let inside = |path: &Path| scratch.join("root").join(path.strip_prefix("/").unwrap());
        scratch.command("mkdir").args(["root", "home"]).succeed();
        for path in SYSTEM.map(Path::new) {
            match path.read_link() {
                Ok(text) => symlink(text, inside(path)).unwrap(),
                Err(_) => mounts.extend(path.exists().then(|| path.to_owned())),
            }
        }
        let points = mounts.iter().map(AsRef::as_ref).chain([scratch.path()]);
        scratch
            .command("mkdir")
            .arg("-p")
            .args(points.map(inside))
            .succeed();
        scratch.command("chmod").args(["1777", "root/tmp"]).finish();
        Self { scratch, mounts }
    }

    /// `podman run OPTIONS WORDS`.
    pub fn podman(
        &self,
        options: &[&str],
        words: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Command {
        let folder = self.scratch.path().display();
        let mut podman = self.scratch.command("podman");
        podman
            .env("XDG_RUNTIME_DIR", self.scratch.join("home"))
            .env("HOME", self.scratch.join("home"))
            .args(
                ["root", "runroot", "tmpdir"]
                    .map(|name| format!("--{name}={folder}/podman-{name}")),
            )
            .args([
                "--storage-driver=vfs",
                "--runtime=runc",
                "--cgroup-manager=cgroupfs",
            ])
            .args([
                "--events-backend=none",
                "run",
                "--rm",
                "--interactive",
                "--network=none",
            ])
            // Podman's own limits are above what some machines let even root have.
            .args(["--ulimit=nofile=1024", "--ulimit=nproc=4096"])
            .args(
                self.mounts
                    .iter()
                    .map(|path| format!("--volume={0}:{0}:ro", path.display())),
            )
            .args([
                format!("--volume={folder}:{folder}"),
                format!("--workdir={folder}"),
            ])
            .arg("--env=LLVM_PROFILE_FILE")
            .args(options)
            .arg("--rootfs")
            .arg(self.scratch.join("root"))
            .args(words);
        podman
    }

    /// `apptainer exec WORDS`.
    pub fn apptainer(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut apptainer = self
            .scratch
            .command(tool(Toolchain::Apptainer, "apptainer"));
        apptainer
            .args(["--silent", "exec"])
            .args(
                self.mounts
                    .iter()
                    .map(|path| format!("--bind={0}:{0}:ro", path.display())),
            )
            .arg(format!("--bind={}", self.scratch.path().display()))
            .arg(self.scratch.join("root"))
            .args(words);
        apptainer
    }
}

impl Drop for Container<'_> {
    /// Without root, Podman leaves a process behind that keeps its user namespace.
    fn drop(&mut self) {
        if let Ok(pid) = fs::read_to_string(self.scratch.join("podman-tmpdir/pause.pid")) {
            let _ = kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL);
        }
    }
}
