//! `profdrain inspect`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tracing::error;

use super::options::{self, Versions};
use super::{Global, print};
use crate::inspect;
use crate::process::Thread;

/// Show what is instrumented in a process, a file or an output folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain inspect
  profdrain inspect $(pidof server)
  profdrain inspect ./server
  profdrain inspect profdrain-out")]
pub(super) struct Args {
    /// Without one, list the processes that could be collected
    #[arg(value_name = "PID|FILE|DIR")]
    subject: Option<PathBuf>,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let stated = args.versions.stated();
    let inspection = match args.subject.as_deref() {
        None => inspect::of_machine(stated),
        Some(subject) => match as_pid(subject) {
            Some(pid) => inspect::of_process(pid, stated),
            None if subject.is_dir() => inspect::of_folder(subject),
            None => inspect::of_file(subject, stated),
        },
    }?;
    print::result(&inspection, global)?;
    inspection.errors.iter().for_each(|cause| error!("{cause}"));
    Ok(ExitCode::from(u8::from(!inspection.errors.is_empty())))
}

/// A number is a pid, unless only a file has that name.
fn as_pid(subject: &Path) -> Option<nix::unistd::Pid> {
    let pid = options::pid(subject.to_str()?).ok()?;
    (Thread(pid).path("").exists() || !subject.exists()).then_some(pid)
}
