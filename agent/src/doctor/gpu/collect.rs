//! The ways of collecting that `doctor --gpu` tries, each with the command that a user would type.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Serialize;
use tempfile::TempDir;

use super::child::Child;
use super::subject::Running;
use crate::format::{End, HOST};
use crate::store::{Listing, read_profile};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Way {
    Exit,
    Live,
    Flushed,
    Killed,
}

/// What the folder says of the kernel.
pub(super) struct Collected {
    pub(super) counts: Vec<u64>,
    pub(super) may_lag: bool,
    pub(super) warnings: Vec<String>,
}

/// A kernel that has counted and runs on, until this is dropped.
pub(super) struct Trial {
    way: Way,
    folder: TempDir,
    /// The process with the kernel, or the `run` around it.
    child: Child,
    pub(super) running: Running,
}

impl Way {
    pub(super) const ALL: [Self; 4] = [Self::Exit, Self::Live, Self::Flushed, Self::Killed];

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Exit => "at a normal exit",
            Self::Live => "live",
            Self::Flushed => "live, flushed",
            Self::Killed => "after SIGKILL",
        }
    }
}

impl Trial {
    pub(super) fn start(way: Way, library: &Path) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("profdrain-doctor-").context("cannot make a folder")?;
        let mut words: Vec<OsString> = Vec::new();
        if matches!(way, Way::Exit | Way::Killed) {
            words.extend(["run".into(), "-o".into(), output(&folder).into()]);
            // It is the default at a kill, where a failure is then no warning.
            words.extend((way == Way::Killed).then(|| "--gpu-flush".into()));
            words.extend(["--".into(), env::current_exe()?.into()]);
        }
        words.extend(["run-kernel".into(), library.into()]);
        words.push(process::id().to_string().into());
        let mut child = Child::start(&words)?;
        // The runtime's debugging options print to stdout too.
        let running = loop {
            let Some(line) = child.line()? else {
                let status = child.wait()?;
                return Err(child.failure(status));
            };
            if let Ok(running) = serde_json::from_str(&line) {
                break running;
            }
        };
        Ok(Self {
            way,
            folder,
            child,
            running,
        })
    }

    pub(super) fn collect(mut self) -> anyhow::Result<Collected> {
        let (mut agent, expected_end) = match self.way {
            Way::Exit => {
                self.child.end_input();
                (self.child, End::Exited { code: 0 })
            }
            Way::Killed => {
                kill(Pid::from_raw(self.running.pid), Signal::SIGKILL)?;
                (self.child, End::of_status(Signal::SIGKILL as i32))
            }
            Way::Live | Way::Flushed => return self.snapshot(),
        };
        let status = agent.wait()?;
        if status.code() != expected_end.shell_status().map(i32::from) {
            return Err(agent.failure(status));
        }
        read(&output(&self.folder), &mut agent)
    }

    fn snapshot(mut self) -> anyhow::Result<Collected> {
        let folder = output(&self.folder);
        let mut words = vec!["snapshot".into(), "-o".into(), folder.clone().into()];
        // A daemon has nothing to add.
        words.extend(["--socket".into(), self.folder.path().join("none").into()]);
        words.extend((self.way == Way::Flushed).then(|| "--gpu-flush".into()));
        words.push(self.running.pid.to_string().into());
        let mut agent = Child::start(&words)?;
        let status = agent.wait()?;
        if !status.success() {
            return Err(agent.failure(status));
        }
        self.child.end_input();
        let finished = self.child.wait().and_then(|status| match status.success() {
            true => Ok(()),
            false => Err(self.child.failure(status)),
        });
        finished.context("the kernel did not finish after the snapshot")?;
        read(&folder, &mut agent)
    }
}

fn output(folder: &TempDir) -> PathBuf {
    folder.path().join("out")
}

fn read(folder: &Path, agent: &mut Child) -> anyhow::Result<Collected> {
    let messages = agent.messages()?;
    let warnings = messages
        .iter()
        .filter_map(|it| it.strip_prefix("warning: "));
    let warnings: Vec<_> = warnings.map(String::from).collect();
    let manifests = Listing::read(folder).map_or(Vec::new(), |listing| listing.manifests);
    let mut profiles = manifests.iter().flat_map(|manifest| &manifest.profiles);
    let Some(profile) = profiles.find(|profile| profile.module.target != HOST) else {
        bail!("there is no profile of the kernel: {}", warnings.join("; "));
    };
    let (layout, _, counts) = read_profile(&folder.join(&profile.file))?;
    Ok(Collected {
        counts: counts.counter_values(&layout).collect(),
        may_lag: profile.may_lag,
        warnings,
    })
}
