//! `profdrain run`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;

use tracing::{error, warn};

use super::Global;
use super::mpirun::JobAbort;
use super::options::{Following, Naming, Output, Versions};
use super::session::{self, Session, asks_to_stop};
use super::uploading::Uploading;
use crate::image::{HOW_TO_INSTRUMENT, Unsupported};
use crate::process::{Process, Relay};
use crate::supervisor::Notification;
use crate::sys::Suspended;
use crate::text::Text;
use crate::upload::Uploads;

/// The status for a failure of the agent's own, as `env` and `timeout` give.
pub(super) const AGENT_FAILED: u8 = 125;

/// Start a command and collect from it and its descendants
///
/// The exit status is the command's, or 128 + n if signal n ended it. If it could not be started,
/// the status is 125, or 126 or 127 as in a shell.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  profdrain run -o out -- ./server --port 8080\n  llvm-profdata merge out/*.profraw -o server.profdata"
)]
pub(super) struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    naming: Naming,
    /// Go on until every descendant has ended too
    #[arg(long)]
    wait: bool,
    /// Exit with status 125 if there is no profile, if any count may have been lost, or if the upload
    /// failed
    #[arg(long, conflicts_with = "no_trace")]
    strict: bool,
    /// Keep the programs from writing profiles of their own, such as default_*.profraw, by setting
    /// LLVM_PROFILE_FILE to /dev/null
    #[arg(long)]
    no_own_profiles: bool,
    #[command(flatten)]
    following: Following,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    uploading: Uploading,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let abort = Rc::new(JobAbort::default());
    let status = session::block_on(follow(args, global, abort.clone())).unwrap_or_else(|cause| {
        error!("{cause:#}");
        AGENT_FAILED
    });
    abort.sit_out();
    Ok(status.into())
}

async fn follow(args: Args, global: &Global, abort: Rc<JobAbort>) -> anyhow::Result<u8> {
    let mut session = Session::of_options(
        &args.output,
        &args.naming,
        &args.versions,
        &args.following,
        &args.uploading,
    )?;
    session.uploads().inspect(Uploads::note_ready);
    session.on_signal(move |signal| abort.note(signal));
    if !args.wait {
        session.mind_survivors();
    }
    let discard = (args.no_own_profiles).then_some(("LLVM_PROFILE_FILE", "/dev/null"));
    let child = Suspended::fork(&args.command, discard)?;
    let pid = child.pid();
    session
        .supervisor()
        .adopt(Process::open(pid)?, child.candidates())?;
    let candidates = child.candidates();
    let relay = Relay::start(Process::open(pid)?)?;
    let (mut unstarted, mut started) = (Some(child), None);

    let mut end = None;
    while end.is_none() || args.wait && !session.supervisor().is_idle() {
        match session.next().await {
            Notification::Attached(_) | Notification::Finished(..) if unstarted.is_some() => {
                started = unstarted.take().map(Suspended::start);
            }
            Notification::Ended(ended, how) if ended == pid && end.is_none() => end = Some(how),
            Notification::Signal(signal) if end.is_some() && asks_to_stop(signal.ssi_signo) => {
                break;
            }
            Notification::Signal(signal) => relay.pass(&signal),
            _ => {}
        }
    }
    let context = session.supervisor().context().clone();
    let outcome = session.finish().await;
    if let Some(failure) = started.and_then(|started| started.failure()) {
        error!("{failure}");
        return Ok(failure.exit_code());
    }
    if outcome.is_empty() && !args.following.events.are_wanted() {
        // Without the tracer, a command in which no site can be armed is never seen.
        let program = candidates.into_iter().find(|path| path.is_file());
        let cause = Unsupported::of_paths(program.into_iter().chain(context.files_run()));
        let command = Text::of(&args.command[0]);
        match cause {
            Some(cause) => warn!("there is no profile: {cause}"),
            None if !args.following.settings().holds.trace => warn!(
                "{command} ran no instrumented code itself, and --no-trace follows none of its children, so there is no profile; leave out --no-trace, or {HOW_TO_INSTRUMENT}"
            ),
            None => warn!(
                "{command} ran no instrumented code, so there is no profile; {HOW_TO_INSTRUMENT}"
            ),
        }
    }
    outcome.show(global);
    if args.strict && (outcome.is_empty() || outcome.loss().is_some()) {
        let loss = (outcome.device_loss())
            .or_else(|| Some(format!("counts may have been lost: {}", outcome.loss()?)));
        error!(
            "--strict: {}",
            loss.as_deref().unwrap_or("there is no profile")
        );
        return Ok(AGENT_FAILED);
    }
    Ok(end
        .and_then(|end| end.shell_status())
        .unwrap_or(AGENT_FAILED))
}
