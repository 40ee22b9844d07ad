//! `profdrain snapshot`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use tracing::info;

use super::Global;
use super::members::{GROUP_ARGUMENTS, Members, tree_hint};
use super::options::{self, Naming, Output, Versions};
use super::outcome::{Outcome, who};
use crate::daemon::{self, DEFAULT_SOCKET, Request};
use crate::follow::{Context, snapshot};
use crate::format::{Manifest, Name};
use crate::hold::{Flusher, GpuFlush};
use crate::image::{HOW_TO_INSTRUMENT, Unsupported};
use crate::process::{Process, borrows_memory, identity_of};
use crate::store::{Access, Folder, Writer};
use crate::sys::pages;
use crate::text::Text;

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
    #[command(flatten)]
    members: Members,
    /// The processes to read
    #[arg(value_name = "PID", required_unless_present_any = GROUP_ARGUMENTS, value_parser = options::pid)]
    pids: Vec<Pid>,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    pages::keep_when_freed();
    args.members.groups.require_members()?;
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
    read_all(&args, &context, since.as_ref(), &mut outcome);
    if args.gpu_flush {
        stops.thread_unblock()?;
    }
    outcome.note_unwritten(writer.finish());
    Ok(outcome.show(global))
}

fn read_all(
    args: &Args,
    context: &Arc<Context>,
    since: Option<&Arc<Folder>>,
    outcome: &mut Outcome,
) {
    // Those that have a profile or an error to show, by the names of their manifests.
    let mut accounted = HashSet::new();
    for pid in args.members.around(&args.pids) {
        let process = Process::open(pid).ok().filter(|_| args.members.are_open());
        let identity = process.and_then(|it| identity_of(&it, it.leader()).ok());
        let read = match args.members.are_open() {
            true => read_member(pid, args.pids.contains(&pid), context, since),
            false => read_named(pid, context, since).map(Some),
        };
        match read {
            Ok(None) => continue,
            Ok(Some(manifest)) => outcome.add(manifest),
            Err(cause) => outcome.fail(cause),
        }
        accounted.extend(identity.as_ref().map(Name::manifest));
    }
    if !args.members.are_open() {
        let has_some = |it| context.kinds_in(&it).is_ok_and(|kinds| kinds != 0);
        return tree_hint(&args.pids, has_some)
            .into_iter()
            .for_each(|hint| info!("{hint}"));
    }
    if let Some(earlier) = since {
        report_gone(earlier, &accounted, outcome).unwrap_or_else(|cause| outcome.fail(cause));
        info!(
            "a process that both came and went between the snapshots cannot be seen; `attach --since-now` misses none"
        );
    }
    if outcome.is_empty() {
        outcome.fail(anyhow!(
            "none of these processes has run instrumented code so far; if one should have, {HOW_TO_INSTRUMENT}"
        ));
    }
}

fn read_named(
    pid: Pid,
    context: &Arc<Context>,
    since: Option<&Arc<Folder>>,
) -> anyhow::Result<Manifest> {
    let manifest = snapshot(context, Process::open(pid)?, since.cloned())?;
    ensure!(
        !manifest.is_empty(),
        "process {pid} has run no instrumented code so far; {}",
        match Unsupported::of_process(pid) {
            Some(cause) => cause.to_string(),
            None => format!("if it should have, {HOW_TO_INSTRUMENT}"),
        }
    );
    Ok(manifest)
}

/// `None` for one that has nothing to read, or has ended and is not `named`.
fn read_member(
    pid: Pid,
    is_named: bool,
    context: &Arc<Context>,
    since: Option<&Arc<Folder>>,
) -> anyhow::Result<Option<Manifest>> {
    let looked = Process::open(pid).and_then(|it| Ok((context.kinds_in(&it)?, it)));
    let process = match looked {
        Ok((kinds, process)) if kinds != 0 && !borrows_memory(&process) => process,
        Err(cause) if is_named || !cause.has_vanished() => return Err(cause.into()),
        _ => return Ok(None),
    };
    let read = Process::open(pid).map_err(Into::into);
    match read.and_then(|it| snapshot(context, it, since.cloned())) {
        Err(_) if process.live_thread().is_err() => Ok(None),
        read => read.map(|manifest| Some(manifest).filter(|it| !it.is_empty())),
    }
}

/// What a process ran between the earlier snapshot and its end is lost.
fn report_gone(
    earlier: &Folder,
    accounted: &HashSet<Name>,
    outcome: &mut Outcome,
) -> anyhow::Result<()> {
    let folder = Text::of(earlier.path());
    let names = (earlier.list()).with_context(|| format!("cannot read {folder}"))?;
    for name in (names.iter()).filter(|it| it.is_manifest() && !accounted.contains(it)) {
        let read = || {
            anyhow::Ok(
                earlier
                    .read(name)?
                    .map(|it| Manifest::parse(&it))
                    .transpose()?,
            )
        };
        let manifest = read().with_context(|| format!("cannot use {name} in {folder}"))?;
        if let Some(manifest) = manifest.filter(|it| it.end.is_none()) {
            outcome.fail(anyhow!(
                "{} of the snapshot in {folder} is no longer among these processes, so what it has run since is missing",
                who(&manifest)
            ));
        }
    }
    Ok(())
}
