//! Options that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use crate::amounts::{hold_timeout, period, size};
use crate::format::VersionWord;
use crate::hold::{HoldOptions, Mechanism};
use crate::module::StatedVersion;
use crate::process::{Description, MAX_DESCRIPTION_BYTES};
use crate::supervisor::Settings;

pub(super) const DEFAULT_FOLDER: &str = "profdrain-out";
pub(super) const DEFAULT_HOLD_TIMEOUT: &str = "500ms";

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// Tell each step
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub(crate) verbose: bool,
    /// Print only errors
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Print the result as versioned JSON on stdout
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(super) struct Output {
    /// The folder to write to; it is created if need be
    #[arg(short, long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    pub(super) output: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct Naming {
    /// A name for this run, such as a test's, by which `report` can choose it [default: each
    /// process's $PROFDRAIN_LABEL]
    #[arg(long, value_name = "NAME", value_parser = label)]
    label: Option<String>,
    /// Keep the processes' command lines, which can hold secrets, out of the manifests
    #[arg(long)]
    no_command_lines: bool,
}

impl Naming {
    pub(super) fn description(&self) -> Description {
        Description {
            label: self.label.clone(),
            has_command_line: !self.no_command_lines,
        }
    }
}

fn label(text: &str) -> Result<String, String> {
    match text.len() {
        1..=MAX_DESCRIPTION_BYTES => Ok(text.into()),
        _ => Err(format!("a label has 1 to {MAX_DESCRIPTION_BYTES} bytes")),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Modules whose version cannot be established")]
pub(super) struct Versions {
    /// The value of __llvm_profile_raw_version to assume for such a CPU module
    #[arg(long, value_name = "WORD")]
    host_version_word: Option<VersionWord>,
    /// The same for a GPU code object
    #[arg(long, value_name = "WORD")]
    device_version_word: Option<VersionWord>,
}

impl Versions {
    pub(super) fn stated(&self) -> StatedVersion {
        StatedVersion {
            host: self.host_version_word,
            device: self.device_version_word,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Following {
    /// Also read this often, as in 30s or 5min
    #[arg(long, value_name = "TIME", value_parser = period)]
    interval: Option<Duration>,
    /// The longest that a thread waits for a reading
    #[arg(long, value_name = "TIME", default_value = DEFAULT_HOLD_TIMEOUT, value_parser = hold_timeout)]
    hold_timeout: Duration,
    /// The memory that profdrain allows itself [default: a quarter of the machine's or the control
    /// group's, and at most half of `ulimit -v`]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(super) memory_limit: Option<u64>,
    /// What catches exit, exec, and the unloading of libraries and code objects
    #[arg(long, value_enum, default_value_t)]
    mode: Mechanism,
    /// Use the probes alone, so that a debugger can attach; death by a signal then leaves only the
    /// last reading, and children are not followed from birth
    #[arg(long)]
    no_trace: bool,
    /// Never write to a process's code; without eBPF or perf events, what it unloads is then missed
    #[arg(long)]
    no_patch: bool,
    /// Suspend the GPU's queues for each reading, so that no count is left in its cache; by default
    /// that is done only when a signal has killed the process
    #[arg(long, conflicts_with = "no_gpu_flush")]
    gpu_flush: bool,
    /// Never use the GPU driver's debugger interface, not even for a killed process
    #[arg(long)]
    no_gpu_flush: bool,
    #[command(flatten)]
    pub(super) events: crate::events::Options,
}

impl Following {
    pub(super) fn settings(&self) -> Settings {
        Settings {
            holds: HoldOptions {
                mechanism: self.mode,
                trace: !self.no_trace,
                patch: !self.no_patch,
                hold_timeout: self.hold_timeout,
            },
            interval: self.interval,
            gpu_flush: (self.gpu_flush || self.no_gpu_flush)
                .then_some(self.gpu_flush)
                .into(),
        }
    }
}

pub(super) fn pid(text: &str) -> Result<nix::unistd::Pid, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number
        .map(nix::unistd::Pid::from_raw)
        .ok_or("a pid is a number above zero; `profdrain inspect` lists them")
}
