//! `profdrain top`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::Pid;
use tracing::info;

use super::members::{GROUP_ARGUMENTS, Members, tree_hint};
use super::options::{self, Versions};
use super::{Global, print};
use crate::image::View;
use crate::module::FileCache;
use crate::process::Process;
use crate::top::{Meter, Watched, show_live};

/// Watch the hottest functions and kernels of running processes; no thread is stopped
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain top $(pidof server)
  profdrain top --unit nginx
  profdrain top --interval 10s --count 1 $(pidof server) > hottest.txt")]
pub(super) struct Args {
    /// The process to watch
    #[arg(required_unless_present_any = GROUP_ARGUMENTS, value_parser = options::pid)]
    pid: Option<Pid>,
    #[command(flatten)]
    members: Members,
    /// The time between readings, as in 200ms or 10s
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = crate::amounts::period)]
    interval: Duration,
    /// Print this many tables as plain text, and leave
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// The most functions in a table of plain text or JSON
    #[arg(long, value_name = "N", default_value = "20")]
    rows: NonZeroUsize,
    #[command(flatten)]
    versions: Versions,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let stated = args.versions.stated();
    let files = Arc::new(FileCache::new(stated));
    let open = |process| View::open(process, &files);
    let named = (args.pid.map(|pid| Process::open(pid).and_then(open))).transpose()?;
    let is_open = args.members.are_open();
    let has_some = |process| open(process).is_ok_and(|it| it.is_of_interest());
    let hint = (args.pid.filter(|_| !is_open)).and_then(|pid| tree_hint(&[pid], has_some));
    hint.iter().for_each(|hint| info!("{hint}"));
    args.members.groups.require_members()?;
    let mut meter = Meter::new(match named {
        Some(view) if !is_open => Watched::one(view)?,
        named => {
            let members = args.members.clone();
            Watched::changing(named, files, move |known| members.around(known))?
        }
    });
    let has_screen = io::stdout().is_terminal()
        && io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let still_runs = match has_screen && args.count.is_none() && !global.json {
        true => show_live(&mut meter, args.interval, hint.is_some())?,
        false => print_tables(&mut meter, &args, global)?,
    };
    match args.pid {
        _ if still_runs => {}
        Some(pid) if !is_open => info!("process {pid} has ended"),
        _ => info!("every process has ended"),
    }
    Ok(ExitCode::SUCCESS)
}

/// False if the process ended first.
fn print_tables(meter: &mut Meter, args: &Args, global: &Global) -> anyhow::Result<bool> {
    meter.measure()?;
    for _ in 0..args.count.map_or(usize::MAX, NonZeroUsize::get) {
        if !has_reader_after(args.interval, meter.only_process())? {
            break;
        }
        match meter.measure()? {
            Some(interval) => print::result(&interval.hottest(args.rows.get()), global)?,
            None => return Ok(false),
        }
    }
    Ok(true)
}

/// Waits for `time` or the end of the process, unless the output's reader leaves first.
fn has_reader_after(time: Duration, process: Option<&Process>) -> nix::Result<bool> {
    let (out, start, pidfd) = (
        io::stdout(),
        Instant::now(),
        process.and_then(Process::pidfd),
    );
    // Asked for no event, a pipe still tells that its reader has left.
    let mut watched = vec![PollFd::new(out.as_fd(), PollFlags::empty())];
    watched.extend(pidfd.map(|pidfd| PollFd::new(pidfd, PollFlags::POLLIN)));
    loop {
        let left = time.saturating_sub(start.elapsed());
        let step = pidfd.map_or(left.min(Process::LOOK_EVERY), |_| left);
        ppoll(&mut watched, Some(step.into()), None)?;
        let has_left = watched[0].any() == Some(true);
        if has_left || step == left || process.is_some_and(Process::has_ended) {
            return Ok(!has_left);
        }
    }
}
