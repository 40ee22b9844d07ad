//! `profdrain status` and `profdrain release`.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use nix::unistd::Pid;
use tracing::info;

use super::{Global, options, print};
use crate::daemon::{self, DEFAULT_SOCKET, Request, Status};
use crate::table::{counted, table};
use crate::text::Text;

#[derive(clap::Args)]
struct Socket {
    /// The daemon's socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
}

/// Ask the daemon what it follows, and what it has missed
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo profdrain status\n  sudo profdrain status --json | jq '.followed[].process.pid'"
)]
pub(super) struct Args {
    #[command(flatten)]
    socket: Socket,
}

/// Make the daemon let go of a process, so that a debugger can attach
///
/// The daemon takes a last reading, and leaves the process alone for the rest of its life.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo profdrain release 4242 && sudo gdb -p 4242")]
pub(super) struct ReleaseArgs {
    #[command(flatten)]
    socket: Socket,
    /// The process, by the pid that `profdrain status` shows
    #[arg(value_name = "PID", value_parser = options::pid)]
    pid: Pid,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let status: Status = daemon::ask(&args.socket.socket, Request::Status)?;
    print::result(&status, global)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn release(args: ReleaseArgs, global: &Global) -> anyhow::Result<ExitCode> {
    daemon::ask::<()>(&args.socket.socket, Request::Release(args.pid.as_raw()))?;
    info!("the daemon has let go of process {}", args.pid);
    if global.json {
        print::bytes(
            format!(
                "{}\n",
                serde_json::json!({"version": 1, "released": args.pid.as_raw()})
            )
            .as_bytes(),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to_seconds = |time: &str| {
            time.split_once('.')
                .map_or(time.into(), |(whole, _)| format!("{whole}Z"))
        };
        let (totals, health) = (&self.totals, &self.health);
        let size = self.folder_bytes.map(|it| format!(" ({})", ByteSize(it)));
        writeln!(
            out,
            "Daemon: pid {} since {}, writing to {}{}",
            self.pid,
            to_seconds(&self.started),
            Text::of(&self.folder),
            size.unwrap_or_default()
        )?;
        let perhaps = match totals.perhaps_missed {
            0 => String::new(),
            count => format!(", {count} perhaps missed"),
        };
        writeln!(
            out,
            "Processes: {} followed, {} finished, {} missed{perhaps}. Errors: {}",
            self.followed.len(),
            totals.finished,
            totals.missed,
            totals.errors
        )?;
        if let Some(upload) = &self.upload {
            let last = (upload.last_upload.as_deref())
                .map(|it| format!(", the last at {}", to_seconds(it)));
            let backlog = match &upload.backlog_since {
                Some(since) => format!(
                    "{} ({}) since {}",
                    counted(upload.backlog_windows, "window", "windows"),
                    ByteSize(upload.backlog_bytes),
                    to_seconds(since)
                ),
                None => "none".into(),
            };
            writeln!(
                out,
                "Upload: {} sent to {}{}. Backlog: {backlog}",
                counted(upload.windows_sent as usize, "window", "windows"),
                Text::of(&upload.url),
                last.unwrap_or_default()
            )?;
            for cause in upload.seal_error.iter().chain(&upload.send_error) {
                writeln!(out, "The upload is failing: {}", Text::of(cause))?;
            }
        }
        if totals.perhaps_missed > 0 {
            writeln!(
                out,
                "Those perhaps missed were gone before the daemon could tell whether they were instrumented"
            )?;
        }
        if !self.holds_at_start {
            writeln!(
                out,
                "Starting processes are not held, so short ones may be missed"
            )?;
        }
        if let Some(cause) = &health.write_error {
            writeln!(
                out,
                "{} files wait, and {} were given up: {}",
                health.files_waiting,
                health.files_lost,
                Text::of(cause)
            )?;
        } else if health.files_lost > 0 {
            writeln!(out, "{} files were given up", health.files_lost)?;
        }
        if !self.followed.is_empty() {
            let mut columns = vec![">PID", "Name", ">User", "Traced", ">Files", "Last reading"];
            let has_pods =
                (self.followed.iter()).any(|it| it.manifest.process.kubernetes.is_some());
            columns.extend(has_pods.then_some("Namespace/pod/container"));
            let mut rows = table(&columns);
            for followed in &self.followed {
                let (process, reading) =
                    (&followed.manifest.process, followed.last_reading.as_ref());
                let cells = [
                    process.pid.to_string(),
                    Text::of(&process.name).to_string(),
                    process.uid.to_string(),
                    if followed.traced { "yes" } else { "no" }.into(),
                    followed.manifest.profiles.len().to_string(),
                    reading.map_or("none yet".into(), |reading| {
                        format!("{} ({})", to_seconds(&reading.at), reading.reason)
                    }),
                ];
                let pod =
                    (process.kubernetes.as_ref()).map(|it| Text::of(&it.full_name()).to_string());
                rows.add_row(cells.into_iter().chain(pod));
            }
            writeln!(out, "\n{}", rows.trim_fmt())?;
        }
        if !totals.recent_errors.is_empty() {
            writeln!(out, "\nLatest errors:")?;
            totals
                .recent_errors
                .iter()
                .try_for_each(|error| writeln!(out, "  {}", Text::of(error)))?;
        }
        Ok(())
    }
}
