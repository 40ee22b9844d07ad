//! `profdrain sample`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use nix::unistd::Pid;
use serde_json::json;
use tracing::{debug, error, info, warn};

use super::run::AGENT_FAILED;
use super::{Global, options};
use crate::format::{End, Identity, SampleProfile, Sampling};
use crate::process::{AccessError, Process, identity_of};
use crate::sample::{Output, Recorder, Target};
use crate::store::{Access, Folder};
use crate::sys::Suspended;
use crate::text::Text;

const JSON_VERSION: u32 = 1;
const FLAGS: &str = "-gline-tables-only -fdebug-info-for-profiling";
/// The binaries without a profile that are named unless `-v` is given.
const SKIPPED_SHOWN: usize = 5;

/// Write sample profiles (.prof) of a program that has line tables and no counters
///
/// With a command, the exit status is as for `run`.
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("target").required(true)),
    override_usage = "profdrain sample [OPTIONS] <PID>\n       profdrain sample [OPTIONS] -- <CMD>...",
    after_help = "Examples:
  clang -O2 -gline-tables-only -fdebug-info-for-profiling app.c -o app
  profdrain sample -o samples -- ./app
  profdrain sample -o samples --duration 30s 4242"
)]
pub(crate) struct Args {
    #[command(flatten)]
    output: options::Output,
    /// Samples for each second that a thread runs
    #[arg(long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    frequency: u32,
    /// Stop sampling after this long, such as 30s or 5m; the program runs on
    #[arg(long, value_name = "T", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Look for separate debug files here, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_file_directory: Vec<PathBuf>,
    /// A running process; Ctrl-C ends the sampling
    #[arg(group = "target", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// A command to start
    #[arg(group = "target", last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if let Some(pid) = args.pid {
        return sample_running(Pid::from_raw(pid), &args, global);
    }
    let status = sample_command(&args, global).unwrap_or_else(|cause| {
        error!("{cause:#}");
        AGENT_FAILED
    });
    Ok(status.into())
}

fn sample_running(pid: Pid, args: &Args, global: &Global) -> Result<ExitCode> {
    let mut recorder = Recorder::new(args.frequency)?;
    let mut target = Target::running(Process::open(pid)?)?;
    recorder.follow_running(&target.process)?;
    let process = identify(&target.process)?;
    let folder = Folder::create(&args.output.output, Access::Anyone)?;
    folder.clear_drafts();
    info!(
        "ready: sampling {} (pid {pid}) by {}",
        Text::of(&process.name),
        recorder.clock()
    );
    let output = sample(recorder, &mut target, process, &folder, args, global)?;
    ensure!(
        !output.manifest.samples.is_empty(),
        "no profile was written"
    );
    Ok(ExitCode::SUCCESS)
}

fn sample_command(args: &Args, global: &Global) -> Result<u8> {
    let mut recorder = Recorder::new(args.frequency)?;
    let folder = Folder::create(&args.output.output, Access::Anyone)?;
    folder.clear_drafts();
    let child = Suspended::fork(&args.command, None).context("cannot start a process")?;
    let mut target = Target::child(Process::open(child.pid())?)?;
    recorder.follow_command(child.pid())?;
    debug!("sampling pid {} by {}", child.pid(), recorder.clock());
    if let Some(cause) = child.start().failure() {
        error!("{cause}");
        return Ok(cause.exit_code());
    }
    let process = identify(&target.process)?;
    // Whatever becomes of the profiles, the command runs to its end.
    let output = sample(recorder, &mut target, process, &folder, args, global)
        .inspect_err(|cause| error!("{cause:#}"));
    target.wait()?;
    let status = target.end.and_then(End::shell_status);
    match output {
        Ok(mut output) if output.manifest.end.is_none() => output.write_manifest(target.end)?,
        Err(_) if status == Some(0) => return Ok(AGENT_FAILED),
        _ => {}
    }
    Ok(status.unwrap_or(AGENT_FAILED))
}

fn sample<'a>(
    recorder: Recorder,
    target: &mut Target,
    process: Identity,
    folder: &'a Folder,
    args: &Args,
    global: &Global,
) -> Result<Output<'a>> {
    let recording = recorder.record(target, args.duration)?;
    let mut output =
        Output::write_profiles(recording, process, folder, &args.debug_file_directory)?;
    output.write_manifest(target.end)?;
    if let Some(sampling) = &output.manifest.sampling {
        report(sampling, &output.manifest.samples, folder, global);
    }
    if global.json {
        let folder = folder.path().to_string_lossy();
        let result =
            json!({ "version": JSON_VERSION, "folder": folder, "processes": [output.manifest] });
        writeln!(io::stdout(), "{result}").context("cannot print the result")?;
    }
    Ok(output)
}

fn identify(process: &Process) -> Result<Identity, AccessError> {
    let thread = process.live_thread().unwrap_or(process.leader());
    (identity_of(process, thread)).map_err(|cause| AccessError::explain(process.pid(), cause))
}

fn report(run: &Sampling, profiles: &[SampleProfile], folder: &Folder, global: &Global) {
    let share = |samples: u64| 100.0 * samples as f64 / run.samples as f64;
    info!(
        "{} samples in {:.1} s at {} Hz by {}; {} lost, {} not attributed",
        run.samples, run.seconds, run.frequency, run.clock, run.lost, run.unattributed
    );
    for profile in profiles {
        let (path, binary) = (folder.path().join(&profile.file), Text::of(&profile.path));
        let (samples, missing) = (profile.samples - profile.unattributed, profile.unattributed);
        info!(
            "{:5.1}%  {binary}: wrote {}",
            share(samples),
            Text::of(&path)
        );
        if share(missing) >= 1.0 {
            info!(
                "{:5.1}%  {binary}: in assembly, or code built without {FLAGS}",
                share(missing)
            );
        }
    }
    let shown = if global.verbose {
        usize::MAX
    } else {
        SKIPPED_SHOWN
    };
    for skipped in run.skipped.iter().take(shown) {
        let (binary, cause) = (Text::of(&skipped.path), &skipped.cause);
        let advice = match skipped.needs_flags {
            true => format!("; build it with {FLAGS}"),
            false => String::new(),
        };
        info!("{:5.1}%  {binary}: {cause}{advice}", share(skipped.samples));
    }
    if let Some(more @ 1..) = run.skipped.len().checked_sub(shown) {
        info!("{more} more binaries have no profile; the manifest lists them");
    }
    if run.outside_files > 0 {
        info!(
            "{:5.1}%  in the vDSO or generated code",
            share(run.outside_files)
        );
    }
    if run.samples == 0 {
        warn!("the program hardly ran in user space; sample it for longer, or raise --frequency");
    }
    if run.lost > 0 {
        warn!(
            "the kernel dropped {} records before they were read; lower --frequency",
            run.lost
        );
    }
    if run.throttled > 0 {
        warn!(
            "the kernel paused the sampling {} times; lower --frequency",
            run.throttled
        );
    }
}
