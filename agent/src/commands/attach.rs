//! `profdrain attach`.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use indexmap::IndexSet;
use nix::unistd::{Pid, getpid};
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::Global;
use super::members::{GROUP_ARGUMENTS, Groups, with_descendants};
use super::options::{self, Following, Naming, Output, Versions};
use super::session::{self, Session, asks_to_stop};
use super::uploading::Uploading;
use crate::follow::{Context, Window};
use crate::format::Name;
use crate::image::{Unsupported, not_instrumented};
use crate::logging;
use crate::process::{AccessError, Process, Thread, identity_of};
use crate::store::Folder;
use crate::supervisor::Notification;
use crate::table::counted;
use crate::text::Text;
use crate::upload::Uploads;

/// Follow running processes and their descendants until they end
///
/// A line with the word `ready` on stderr says that nothing can be missed any more. Ctrl-C or
/// SIGTERM writes what is there and leaves the processes running.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain attach -o out --interval 30s $(pidof server)
  profdrain attach -o hour --since-now --duration 1h --unit nginx")]
pub(super) struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    naming: Naming,
    /// Follow a process that has no instrumentation yet, but may load or start some
    #[arg(long)]
    force: bool,
    /// Leave out what has run before now
    #[arg(long)]
    since_now: bool,
    /// Write what is there and leave, this long after `ready`, as in 90s or 1h
    #[arg(long, value_name = "TIME", value_parser = crate::amounts::period)]
    duration: Option<Duration>,
    #[command(flatten)]
    groups: Groups,
    #[command(flatten)]
    following: Following,
    /// The processes to follow
    #[arg(value_name = "PID", required_unless_present_any = GROUP_ARGUMENTS, value_parser = options::pid)]
    pids: Vec<Pid>,
    #[command(flatten)]
    uploading: Uploading,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    session::block_on(follow(args, global))
}

async fn follow(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut session = Session::of_options(
        &args.output,
        &args.naming,
        &args.versions,
        &args.following,
        &args.uploading,
    )?;
    session.insist_on(&args.pids);
    let window = args.since_now.then(|| session.supervisor().open_window());
    let mut attaching = Attaching {
        session: &mut session,
        window: window.as_deref(),
        awaited: HashSet::new(),
        refused: HashSet::new(),
    };
    if let Err(cause) = attaching.start(&args) {
        session.fail(cause);
        return Ok(session.finish().await.show(global));
    }
    attaching.run_for(args.duration).await;
    let context = session.supervisor().context().clone();
    let mut outcome = session.finish().await;
    if let Some(cause) = window.as_ref().and_then(|it| it.first_loss()) {
        outcome.fail(anyhow!("the window may lack whole processes: {cause}"));
    } else if let Some(cause) = window.and(context.first_gap()) {
        warn!("the window may lack counts: {cause}");
    }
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
    let is_of_interest = context.kinds_in(&process)? != 0
        || force
        || (process.descendants().into_iter()).any(|pid| has_some(pid, context));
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

fn has_some(pid: Pid, context: &Context) -> bool {
    (Process::open(pid).and_then(|process| context.kinds_in(&process))).is_ok_and(|it| it != 0)
}

/// A window's profiles would replace those that the folder has of the same process.
fn ensure_absent(pid: Pid, folder: &Folder) -> anyhow::Result<()> {
    let identify = |process: Process| identity_of(&process, process.leader()).ok();
    let Some(process) = Process::open(pid).ok().and_then(identify) else {
        return Ok(());
    };
    ensure!(
        !folder.contains(&Name::manifest(&process)) && !folder.contains(&Name::state(&process)),
        "{} already has counts of {} (pid {pid}), which a window would replace; choose another folder with -o",
        Text::of(folder.path()),
        Text::of(&process.name)
    );
    Ok(())
}

struct Attaching<'a> {
    session: &'a mut Session,
    window: Option<&'a Window>,
    /// The processes that `ready` waits for.
    awaited: HashSet<Pid>,
    /// The descendants that cannot be followed.
    refused: HashSet<Pid>,
}

impl Attaching<'_> {
    /// Nothing is traced unless every pid is good.
    fn start(&mut self, args: &Args) -> anyhow::Result<()> {
        let context = self.session.supervisor().context().clone();
        let force = args.force || args.following.events.are_wanted();
        let pids: IndexSet<_> = args.pids.iter().copied().collect();
        let named = pids.iter().map(|&pid| check(pid, &context, force));
        let named = named.collect::<anyhow::Result<Vec<_>>>()?;
        let members = args.groups.require_members()?;
        if !force && !members.is_empty() && !members.iter().any(|&it| has_some(it, &context)) {
            check(members[0], &context, force)?;
        }
        if self.window.is_some() {
            let folder = context.store().folder();
            let mut everyone = with_descendants(pids.into_iter().chain(members)).into_iter();
            everyone.try_for_each(|pid| ensure_absent(pid, &folder))?;
        }
        for process in named {
            self.attach_family(process)?;
        }
        self.attach_members(&args.groups)
    }

    /// A member that is not yet traced may leave a child behind as it ends, so they are listed again.
    fn attach_members(&mut self, groups: &Groups) -> anyhow::Result<()> {
        const LISTINGS: usize = 2;
        for pid in (0..LISTINGS).flat_map(|_| groups.members()) {
            match Process::open(pid).and_then(|process| self.attach_family(process)) {
                Err(cause) if !cause.has_vanished() => return Err(cause.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Children are listed after their parent is traced, so each is either in the list or seen born.
    fn attach_family(&mut self, head: Process) -> Result<(), AccessError> {
        let head_pid = head.pid();
        let mut family = vec![head];
        while let Some(process) = family.pop() {
            let pid = process.pid();
            if self.is_ours(pid) || pid == getpid() {
                continue;
            }
            let relative = Process::open(pid);
            match self.session.supervisor().attach(process) {
                Ok(()) => self.awaited.insert(pid),
                Err(cause) if pid == head_pid => return Err(cause),
                Err(cause) => {
                    self.pass_over(pid, &cause);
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

    fn is_ours(&mut self, pid: Pid) -> bool {
        self.session.supervisor().is_following(pid)
            || (Thread(pid).status()).is_ok_and(|it| it.tracerpid == getpid().as_raw())
    }

    /// A fork that was under way when its parent was traced is neither seen nor listed in time.
    fn stragglers(&mut self) -> Vec<Process> {
        let followed = self.session.supervisor().followed().map(|(pid, _)| pid);
        let mut family = with_descendants(followed.collect::<Vec<_>>());
        family.retain(|&pid| !self.is_ours(pid) && !self.refused.contains(&pid));
        let processes = family.into_iter().filter_map(|pid| Process::open(pid).ok());
        processes.filter(|it| it.live_thread().is_ok()).collect()
    }

    /// Returns when the processes have ended, the user asks for it, or the time is up.
    async fn run_for(mut self, duration: Option<Duration>) {
        if !self.get_ready().await {
            return;
        }
        let deadline = duration.map(|it| Instant::now() + it);
        let has_time = || deadline.is_none_or(|it| Instant::now() < it);
        while has_time() {
            if self.session.supervisor().is_idle() {
                return say_if_early(deadline, "the processes ended");
            }
            let notification = match deadline {
                None => Some(self.session.next().await),
                Some(deadline) => timeout_at(deadline, self.session.next()).await.ok(),
            };
            if notification.as_ref().is_some_and(is_request_to_stop) {
                say_if_early(deadline, "asked to stop");
                break;
            }
        }
        if let Some(window) = self.window
            && let Some(process) = self.stragglers().first()
        {
            window.note_loss(|| format!("pid {} was not followed", process.pid()));
        }
    }

    /// Returns false if the user asks to stop first.
    async fn get_ready(&mut self) -> bool {
        let mut ready = self.await_first_jobs().await;
        // Only once, since without the tracer there may always be more.
        if let Some(first) = ready {
            for process in self.stragglers() {
                let pid = process.pid();
                (self.attach_family(process)).unwrap_or_else(|cause| self.pass_over(pid, &cause));
            }
            ready = self.await_first_jobs().await.map(|more| first + more);
        }
        self.window.iter().for_each(|it| it.note_ready());
        self.session.uploads().inspect(Uploads::note_ready);
        if let Some(processes @ 1..) = ready {
            let processes = counted(processes, "process", "processes");
            logging::say_ready(format_args!("following {processes}"));
        }
        ready.is_some()
    }

    /// How many processes are still there after theirs. `None` if the user asks to stop.
    async fn await_first_jobs(&mut self) -> Option<usize> {
        let mut ready = 0;
        while !self.awaited.is_empty() {
            match self.session.next().await {
                Notification::Attached(pid) => ready += usize::from(self.awaited.remove(&pid)),
                Notification::Finished(pid, _) => _ = self.awaited.remove(&pid),
                other if is_request_to_stop(&other) => return None,
                _ => {}
            }
        }
        Some(ready)
    }

    fn pass_over(&mut self, descendant: Pid, cause: &AccessError) {
        if !cause.has_vanished() && self.refused.insert(descendant) {
            warn!("a descendant is not followed: {cause}");
            (self.window.iter()).for_each(|it| it.note_loss(|| cause.to_string()));
        }
    }
}

fn is_request_to_stop(notification: &Notification) -> bool {
    matches!(notification, Notification::Signal(signal) if asks_to_stop(signal.ssi_signo))
}

fn say_if_early(deadline: Option<Instant>, what: &str) {
    if let Some(left) = deadline.and_then(|it| it.checked_duration_since(Instant::now())) {
        let left = humantime::format_duration(Duration::from_secs(left.as_secs() + 1));
        info!("{what} with {left} of --duration left");
    }
}
