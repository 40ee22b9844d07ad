//! A pid namespace with a /run of its own, in which a daemon meets only the test's processes.

use std::ffi::OsStr;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Finished, Process, Scratch, Start, uses_start_probes};

/// Everything in it ends when it is dropped.
pub struct Machine {
    init: Process,
    pub scratch: Scratch,
}

/// The last child of a process, by its pid outside the machine. The agent's witness is passed over.
pub fn child_of(pid: i32) -> i32 {
    let main_thread =
        procfs::process::Process::new(pid).and_then(|process| process.task_main_thread());
    *main_thread
        .unwrap()
        .children()
        .unwrap()
        .iter()
        .rfind(|child| {
            let words = std::fs::read(format!("/proc/{child}/cmdline")).unwrap_or_default();
            !words.starts_with(b"signal-witness")
        })
        .expect("a child") as i32
}

impl Machine {
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        let scratch = Scratch::new();
        // The shell reaps orphans while it waits for `cat`.
        let script = "mount -t tmpfs none /run && echo up && cat; exit";
        let mut init = scratch
            .command("unshare")
            .args([
                "--pid",
                "--fork",
                "--kill-child",
                "--mount-proc",
                "sh",
                "-c",
                script,
            ])
            .start();
        init.wait_for_stdout("up");
        Self { init, scratch }
    }

    /// Ends it at a stroke, as an engine ends a container, and waits until nothing of it is left.
    pub fn kill(mut self) {
        let first = Pid::from_raw(child_of(self.init.pid()));
        kill(first, Signal::SIGKILL).unwrap();
        self.init.wait_for_exit();
    }

    pub fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.scratch.command("nsenter");
        command.args([
            "--pid",
            "--mount",
            "--target",
            &child_of(self.init.pid()).to_string(),
        ]);
        command
            .arg(format!("--wd={}", self.scratch.path().display()))
            .arg("--")
            .args(words);
        command
    }

    pub fn profdrain(&self, arguments: &[&str]) -> Command {
        let mut command = self.command([self.scratch.profdrain_path()]);
        command.args(arguments);
        command
    }

    /// `profdrain daemon -o out OPTIONS`, once it is ready.
    pub fn daemon(&self, options: &[&str]) -> Inside {
        let mut command = self.profdrain(&["daemon", "-o", "out"]);
        // Among thousands of holds on a loaded machine, one would outlast the default.
        if !options.contains(&"--hold-timeout") {
            command.args(["--hold-timeout", "30s"]);
        }
        command.args(uses_start_probes().then_some("--start-probes"));
        let mut process = command.args(options).start();
        process.wait_for_stderr("profdrain: ready");
        Inside::new(process)
    }

    /// Starts a target, and waits for it to say `up`.
    pub fn start(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Inside {
        let mut process = self.command(words).start();
        process.wait_for_stdout("up");
        Inside::new(process)
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.profdrain(&["status", "--json"]).succeed().stdout).unwrap()
    }
}

/// A process in a [`Machine`], which is the child of the `nsenter` that stands for it outside.
pub struct Inside {
    pub process: Process,
    pub outer_pid: i32,
}

impl Inside {
    pub fn new(process: Process) -> Self {
        let outer_pid = child_of(process.pid());
        Self { process, outer_pid }
    }

    fn status(&self) -> procfs::process::Status {
        procfs::process::Process::new(self.outer_pid)
            .unwrap()
            .status()
            .unwrap()
    }

    /// Its pid in the machine.
    pub fn pid(&self) -> i32 {
        let own_depth = procfs::process::Process::myself()
            .unwrap()
            .status()
            .unwrap()
            .nspid
            .unwrap()
            .len();
        self.status().nspid.unwrap()[own_depth]
    }

    pub fn is_traced(&self) -> bool {
        self.status().tracerpid != 0
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.outer_pid), signal).unwrap();
        // `nsenter` stops when its child does.
        if signal == Signal::SIGCONT {
            self.process.signal(signal);
        }
    }

    /// Sends the signal, and waits for the end.
    pub fn end(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.process.wait()
    }

    /// Has the `serve` step of [`crate::steps`] work this often.
    pub fn request(&mut self, times: u32) {
        self.process.write_line(&times.to_string());
        self.process.wait_for_stdout("served");
    }
}
