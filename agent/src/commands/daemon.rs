//! `profdrain daemon`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;

use super::Global;
use super::options::{DEFAULT_FOLDER, DEFAULT_HOLD_TIMEOUT, Versions};
use super::session::{self, Session};
use crate::daemon::{self, Config, Sources};
use crate::hold::{HoldOptions, Mechanism};
use crate::process::{Description, expect_pods, set_host_name};
use crate::store::{Access, finish_interrupted_sum};
use crate::supervisor::Settings;
use crate::upload::warn_of_unsent_windows;
use crate::{events, logging};

/// Follow every matching process on the machine
///
/// It needs the rights for eBPF. A line with the word `ready` on stderr says that nothing can be
/// missed any more. SIGHUP reads the configuration again, and SIGTERM takes a last reading and stops.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo systemd-run --unit profdrain -p Type=notify profdrain daemon -o /var/lib/profdrain\n  sudo profdrain status"
)]
pub(super) struct Args {
    /// A TOML file of settings, which the flags override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where `profdrain status` reaches this daemon [default: /run/profdrain/control.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    events: events::Options,
    #[command(flatten)]
    flags: Config,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, _: &Global) -> anyhow::Result<ExitCode> {
    if is_stderr_the_journal() {
        logging::write_for_journal();
    }
    let config = args.flags.over(args.config.as_deref())?;
    config.host_name.iter().cloned().for_each(set_host_name);
    expect_pods(config.runtime_folder.clone());
    let settings = Settings {
        holds: HoldOptions {
            mechanism: Mechanism::Auto,
            trace: true,
            patch: config.patch.unwrap_or(true),
            hold_timeout: config
                .hold_timeout
                .unwrap_or(humantime::parse_duration(DEFAULT_HOLD_TIMEOUT)?),
        },
        interval: None,
        gpu_flush: config.gpu_flush().into(),
    };
    let upload = config.upload()?;
    let folder = config.output.clone().unwrap_or(DEFAULT_FOLDER.into());
    let sources = Sources {
        flags: args.flags,
        file: args.config,
        socket: args.socket,
    };
    session::block_on(async {
        let mut session = Session::start(
            &folder,
            Access::Owner,
            args.versions.stated(),
            Description {
                label: None,
                has_command_line: config.command_lines.unwrap_or(false),
            },
            settings,
            &args.events,
        )?;
        let folder = session.supervisor().context().store().folder();
        finish_interrupted_sum(&folder)?;
        if upload.is_none() {
            warn_of_unsent_windows(&folder);
        }
        session.upload(upload)?;
        let uploads = session.uploads();
        let served = daemon::serve(session.supervisor(), sources, config, uploads).await;
        let outcome = session.finish().await;
        served.map(|()| {
            if outcome.has_errors() {
                ExitCode::FAILURE
            } else {
                ExitCode::SUCCESS
            }
        })
    })
}

/// systemd names the stream that it connected by its device and inode.
fn is_stderr_the_journal() -> bool {
    let stderr = std::fs::metadata("/proc/self/fd/2")
        .map(|found| format!("{}:{}", found.dev(), found.ino()));
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stderr.is_ok_and(|stderr| stderr == stream))
}
