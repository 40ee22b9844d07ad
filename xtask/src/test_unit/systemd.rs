//! The host's systemd as a guest's first process, with no unit but ours.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

use profdrain_tests::{Scratch, Start, deadline};

use crate::workspace;

pub struct Systemd {
    /// Its folder is the same inside.
    pub scratch: Scratch,
}

impl Systemd {
    pub fn boot() -> Self {
        let scratch = Scratch::new();
        let address = scratch.join("notify");
        let notices = UnixDatagram::bind(&address).unwrap();
        notices.set_read_timeout(Some(deadline())).unwrap();
        let words = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            include_str!("boot.sh"),
            "boot",
        ];
        let paths = [
            workspace::root().join("packaging"),
            scratch.profdrain_path(),
            address,
        ];
        let paths = paths.iter().map(|path| path.to_str().unwrap());
        let command = shlex::try_join(words.into_iter().chain(paths)).unwrap();
        fs::write("/run/init", format!("exec {command}")).unwrap();
        let mut notice = [0; 4096];
        loop {
            let length = notices.recv(&mut notice).expect("systemd did not boot");
            if String::from_utf8_lossy(&notice[..length]).contains("READY=1") {
                return Self { scratch };
            }
        }
    }

    /// How a path of its mount namespace is reached from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/1/root{path}").into()
    }

    pub fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut nsenter = self.scratch.command("nsenter");
        nsenter
            .args(["--mount", "--target", "1"])
            .arg(format!("--wd={}", self.scratch.path().display()))
            .arg("--")
            .args(words)
            .env("LLVM_PROFILE_FILE", "/dev/null")
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        nsenter
    }

    /// Runs a script as root, and gives what it printed. A failure shows the service's log.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let script = format!("trap '[ $? = 0 ] || cat /run/log >&2' EXIT\n{script}");
        self.command(["sh", "-ec", &script]).succeed().stdout
    }
}
