//! The host's systemd as the first process of a pid namespace in a guest, with no unit but ours.

use std::ffi::OsStr;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_tests::{Process, Scratch, Start, child_of, deadline};

use crate::workspace;

pub struct Systemd {
    unshare: Process,
    /// Its folder is the same inside.
    pub scratch: Scratch,
}

impl Systemd {
    pub fn boot(built: &Path) -> Self {
        let scratch = Scratch::new();
        let address = scratch.join("notify");
        let notices = UnixDatagram::bind(&address).unwrap();
        notices.set_read_timeout(Some(deadline())).unwrap();
        let unshare = Command::new("unshare")
            .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(["sh", "-c", include_str!("boot.sh"), "boot"])
            .arg(workspace::root().join("packaging"))
            .arg(built.join("profdrain"))
            .env("NOTIFY_SOCKET", address)
            .start();
        let mut notice = [0; 4096];
        loop {
            let Ok(length) = notices.recv(&mut notice) else {
                panic!("systemd did not boot: {}", unshare.finish());
            };
            if String::from_utf8_lossy(&notice[..length]).contains("READY=1") {
                return Self { unshare, scratch };
            }
        }
    }

    fn init(&self) -> String {
        child_of(self.unshare.pid()).to_string()
    }

    /// How a path of the namespace is reached from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init()).into()
    }

    pub fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut nsenter = self.scratch.command("nsenter");
        nsenter
            .args(["--pid", "--mount", "--target", &self.init()])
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
