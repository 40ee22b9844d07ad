//! `profdrain attach`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::anyhow;
use indexmap::IndexSet;
use nix::unistd::{Pid, getpid};
use tracing::warn;

use super::Global;
use super::options::{self, Following, Naming, Output, Versions};
use super::session::{self, Session, asks_to_stop};
use crate::follow::Context;
use crate::image::{Unsupported, not_instrumented};
use crate::logging;
use crate::process::{AccessError, Process};
use crate::supervisor::Notification;

/// Follow running processes and their descendants until they end
///
/// A line with the word `ready` on stderr says that nothing can be missed any more. Ctrl-C or
/// SIGTERM writes what is there and leaves the processes running.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profdrain attach -o out --interval 30s $(pidof server)")]
pub(super) struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    naming: Naming,
    /// Follow a process that has no instrumentation yet, but may load or start some
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    following: Following,
    /// The processes to follow
    #[arg(value_name = "PID", required = true, value_parser = options::pid)]
    pids: Vec<Pid>,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    session::block_on(follow(args, global))
}

async fn follow(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut session =
        Session::of_options(&args.output, &args.naming, &args.versions, &args.following)?;
    session.insist_on(&args.pids);
    let force = args.force || args.following.events.are_wanted();
    let mut attaching = HashSet::new();
    // Nothing is traced unless every pid is good.
    let attached = (|| {
        let pids: IndexSet<_> = args.pids.iter().copied().collect();
        let processes: Vec<_> = pids
            .into_iter()
            .map(|pid| check(pid, session.supervisor().context(), force))
            .collect::<anyhow::Result<_>>()?;
        for process in processes {
            attach_family(process, &mut session, &mut attaching)?;
        }
        anyhow::Ok(())
    })();
    if let Err(cause) = attached {
        session.fail(cause);
        return Ok(session.finish().await.show(global));
    }

    let mut ready = 0;
    while !session.supervisor().is_idle() {
        let notification = session.next().await;
        match notification {
            Notification::Signal(signal) if asks_to_stop(signal.ssi_signo) => break,
            Notification::Attached(pid) | Notification::Finished(pid, _)
                if attaching.remove(&pid) =>
            {
                ready += usize::from(matches!(notification, Notification::Attached(_)));
                if attaching.is_empty() && ready > 0 {
                    logging::say_ready(format_args!(
                        "following {ready} process{}",
                        if ready == 1 { "" } else { "es" }
                    ));
                }
            }
            _ => {}
        }
    }
    let context = session.supervisor().context().clone();
    let outcome = session.finish().await;
    if outcome.is_empty() && !args.following.events.are_wanted() {
        match Unsupported::of_paths(context.files_run()) {
            Some(cause) => warn!("there is no profile: {cause}"),
            None => warn!("no instrumented code ran, so there is no profile"),
        }
    }
    Ok(outcome.show(global))
}

fn check(pid: Pid, context: &Context, force: bool) -> anyhow::Result<Process> {
    let process = Process::open(pid)?;
    let has_some = |pid| {
        Process::open(pid)
            .and_then(|descendant| context.kinds_in(&descendant))
            .is_ok_and(|kinds| kinds != 0)
    };
    let is_of_interest = context.kinds_in(&process)? != 0
        || force
        || process.descendants().into_iter().any(has_some);
    if is_of_interest {
        return Ok(process);
    }
    let mut family = [pid].into_iter().chain(process.descendants());
    Err(match family.find_map(Unsupported::of_process) {
        None => anyhow!(
            "{}, or use --force if it will load or start some",
            not_instrumented(pid, None)
        ),
        cause => not_instrumented(pid, cause),
    })
}

/// Children are listed after their parent is traced, so each is either in the list or seen born.
fn attach_family(
    head: Process,
    session: &mut Session,
    attaching: &mut HashSet<Pid>,
) -> Result<(), AccessError> {
    let head_pid = head.pid();
    let mut family = vec![head];
    while let Some(process) = family.pop() {
        let pid = process.pid();
        let tracer = process.leader().status().map(|status| status.tracerpid);
        let is_ours = session.supervisor().is_following(pid)
            || tracer.is_ok_and(|tracer| tracer == getpid().as_raw());
        if is_ours || pid == getpid() {
            continue;
        }
        let relative = Process::open(pid);
        match session.supervisor().attach(process) {
            Ok(()) => attaching.insert(pid),
            Err(cause) if pid == head_pid => return Err(cause),
            Err(cause) if cause.has_vanished() => continue,
            Err(cause) => {
                warn!("a descendant is not followed: {cause}");
                continue;
            }
        };
        let children = relative.map(|parent| parent.children()).unwrap_or_default();
        family.extend(
            children
                .into_iter()
                .filter_map(|child| Process::open(child).ok()),
        );
    }
    Ok(())
}
