//! Debian 12 under a real systemd, with pids and a network of its own. Its changes are in memory.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use profdrain_tests::{Process, Signal, Start};
use profdrain_toolchains::cache_dir;
use tempfile::TempDir;

use crate::workspace::{self, Run};

/// Where the container sees Cargo's build folder.
pub const BUILT: &str = "/opt/built";

const BOOT_LIMIT: Duration = Duration::from_secs(120);

pub struct Container {
    nspawn: Process,
    init: String,
}

/// Installed once, and then only read.
fn image() -> Result<PathBuf> {
    let cache = cache_dir()?;
    let image = cache.join("debian-12");
    if !image.exists() {
        let draft = TempDir::with_prefix_in("debian-", cache)?;
        Command::new("debootstrap")
            .args([
                "--variant=minbase",
                "--include=systemd,dbus,rpm",
                "bookworm",
            ])
            .arg(draft.path().join("root"))
            .run()?;
        fs::rename(draft.path().join("root"), &image)?;
    }
    Ok(image)
}

impl Container {
    pub fn boot() -> Result<Self> {
        let folder = TempDir::new()?;
        let address = folder.path().join("notify");
        let notices = UnixDatagram::bind(&address)?;
        notices.set_read_timeout(Some(BOOT_LIMIT))?;
        let host_has_systemd = Path::new("/run/systemd/system").exists();
        let nspawn = Command::new("systemd-nspawn")
            .args(["--boot", "--volatile=overlay", "--private-network"])
            .args(["--register=no", "--link-journal=no", "--notify-ready=yes"])
            .args((!host_has_systemd).then_some("--keep-unit"))
            .arg(format!("--machine=profdrain-test-{}", std::process::id()))
            // What a machine has and a container lacks. The unit takes away what it does not need.
            .arg("--capability=CAP_BPF,CAP_PERFMON,CAP_CHECKPOINT_RESTORE")
            .arg("--system-call-filter=bpf perf_event_open")
            .arg(format!("--directory={}", image()?.display()))
            .arg(format!("--bind-ro={}", cache_dir()?.display()))
            .arg(format!(
                "--bind-ro={}:{BUILT}",
                workspace::target_dir()?.display()
            ))
            .env("NOTIFY_SOCKET", address)
            .start();

        let mut told = String::new();
        while !told.lines().any(|line| line == "READY=1") {
            let mut notice = [0; 4096];
            let Ok(length) = notices.recv(&mut notice) else {
                nspawn.signal(Signal::SIGKILL);
                anyhow::bail!("the container did not boot: {}", nspawn.wait());
            };
            told += &format!("{}\n", String::from_utf8_lossy(&notice[..length]));
        }
        let init = (told.lines())
            .find_map(|line| line.strip_prefix("X_NSPAWN_LEADER_PID="))
            .context("systemd-nspawn did not name the container's first process")?;
        Ok(Self {
            nspawn,
            init: init.into(),
        })
    }

    /// How a path of the container is reached from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter
            .args(["--all", "--target", &self.init, "--"])
            .args(words)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        nsenter
    }

    /// A script that root types, and that stops at its first failure.
    pub fn shell(&self, script: &str) -> Command {
        self.command(["sh", "-exc", script])
    }

    /// A script in a service of the user nobody.
    pub fn as_nobody(&self, script: &str) -> Command {
        let mut service = self.command(["systemd-run", "--quiet", "--collect", "--pipe"]);
        service
            .args(["--uid=nobody", "--setenv=LLVM_PROFILE_FILE=/dev/null"])
            .args(["sh", "-ec", script]);
        service
    }
}

impl Drop for Container {
    /// SIGTERM asks for an orderly shutdown.
    fn drop(&mut self) {
        self.nspawn.signal(Signal::SIGTERM);
        self.nspawn.wait_for_exit();
    }
}
