//! `profdrain snapshot`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use indexmap::IndexSet;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use super::Global;
use super::options::{self, Naming, Output, Versions};
use super::outcome::Outcome;
use crate::daemon::{self, DEFAULT_SOCKET, Request};
use crate::follow::{Context, snapshot};
use crate::hold::{Flusher, GpuFlush};
use crate::image::{HOW_TO_INSTRUMENT, Unsupported};
use crate::process::Process;
use crate::store::{Access, Folder, Writer};
use crate::sys::pages;

/// How long a GPU's queues may stay suspended.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);

/// Write what running processes have counted so far, and leave; no thread is stopped
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  profdrain snapshot -o warm $(pidof server)\n  ./load-test\n  profdrain snapshot -o test --since warm $(pidof server)"
)]
pub(super) struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    naming: Naming,
    /// Write only what ran after the snapshot in this folder
    #[arg(long, value_name = "EARLIER_DIR")]
    since: Option<PathBuf>,
    /// The socket of a daemon that may know the counts that a process was forked with
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Suspend the GPU's queues for the reading, so that no count is left in its cache
    #[arg(long)]
    gpu_flush: bool,
    /// The processes to read
    #[arg(value_name = "PID", required = true, value_parser = options::pid)]
    pids: Vec<Pid>,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    pages::keep_when_freed();
    let since = args
        .since
        .as_deref()
        .map(Folder::open)
        .transpose()?
        .map(Arc::new);
    let folder = Folder::create(&args.output.output, Access::Anyone)?;
    ensure!(
        !since
            .as_ref()
            .is_some_and(|earlier| earlier.is_same_as(&folder)),
        "--since names the output folder, whose snapshot would be replaced; choose another with -o"
    );
    // Stopped in the middle of a flush, the agent would keep a GPU's queues suspended.
    let stops = SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]);
    if args.gpu_flush {
        stops.thread_block()?;
    }
    let writer = Writer::start(folder)?;
    let (stated, description) = (args.versions.stated(), args.naming.description());
    let context = Context::new(writer.store(), stated, description, None, None);
    if args.gpu_flush {
        context.flush_with(Flusher::new(GpuFlush::Always, LONGEST_FLUSH).0);
    }
    if let Ok(folder) = daemon::ask::<PathBuf>(&args.socket, Request::Folder)
        && let Ok(folder) = Folder::open(&folder)
    {
        context.consult(folder);
    }
    let mut outcome = Outcome::new(&args.output.output);
    for pid in args.pids.into_iter().collect::<IndexSet<_>>() {
        let manifest = Process::open(pid)
            .map_err(Into::into)
            .and_then(|process| snapshot(&context, process, since.clone()));
        match manifest {
            Ok(manifest) if manifest.is_empty() => {
                let advice = match Unsupported::of_process(pid) {
                    Some(cause) => cause.to_string(),
                    None => format!("if it should have, {HOW_TO_INSTRUMENT}"),
                };
                outcome.fail(anyhow!(
                    "process {pid} has run no instrumented code so far; {advice}"
                ));
            }
            Ok(manifest) => outcome.add(manifest),
            Err(cause) => outcome.fail(cause),
        }
    }
    if args.gpu_flush {
        stops.thread_unblock()?;
    }
    outcome.note_unwritten(writer.finish());
    Ok(outcome.show(global))
}
