//! The command line. Each command is a thin front end in a file of its own.

mod attach;
mod daemon;
mod doctor;
mod flags;
mod generate;
mod inspect;
mod members;
mod merge;
mod mpirun;
mod options;
mod outcome;
mod print;
mod report;
mod run;
mod sample;
mod session;
mod snapshot;
mod status;
mod symbolize;
mod top;
mod uploading;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::{Level, error};

use self::options::Global;
use crate::logging;
use crate::process::budget;
use crate::sys::{backtraces, heap};

/// Writes LLVM profiles (.profraw) for running CPU and HIP processes, from outside.
#[derive(Parser)]
#[command(name = "profdrain", version, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Attach(attach::Args),
    Snapshot(snapshot::Args),
    Daemon(Box<daemon::Args>),
    Status(status::Args),
    Release(status::ReleaseArgs),
    #[command(hide = true)]
    KeepLinks,
    #[command(hide = true)]
    WitnessSignals,
    #[command(hide = true)]
    WakeAgent {
        conditions: Vec<String>,
    },
    Sample(sample::Args),
    Inspect(inspect::Args),
    Doctor(doctor::Args),
    #[command(hide = true)]
    RunKernel {
        library: PathBuf,
        doctor: i32,
    },
    Flags(flags::Args),
    Top(top::Args),
    Report(Box<report::Args>),
    Merge(Box<merge::Args>),
    Symbolize(symbolize::Args),
    #[command(hide = true)]
    Generate(generate::Args),
}

impl Command {
    fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args, global),
            Self::Attach(args) => attach::run(args, global),
            Self::Snapshot(args) => snapshot::run(args, global),
            Self::Daemon(args) => daemon::run(*args, global),
            Self::Status(args) => status::run(args, global),
            Self::Release(args) => status::release(args, global),
            Self::WitnessSignals => {
                Ok(crate::process::witness_signals().map(|()| ExitCode::SUCCESS)?)
            }
            Self::WakeAgent { conditions } => {
                Ok(crate::process::wake_agent(&conditions).map(|()| ExitCode::SUCCESS)?)
            }
            Self::KeepLinks => crate::hold::keep_links().map(|()| ExitCode::SUCCESS),
            Self::Sample(args) => sample::run(args, global),
            Self::Inspect(args) => inspect::run(args, global),
            Self::Doctor(args) => doctor::run(args, global),
            Self::RunKernel { library, doctor } => {
                crate::doctor::run_kernel(&library, doctor).map(|()| ExitCode::SUCCESS)
            }
            Self::Flags(args) => flags::run(args, global),
            Self::Top(args) => top::run(args, global),
            Self::Report(args) => report::run(*args, global),
            Self::Merge(args) => merge::run(&args, global),
            Self::Symbolize(args) => symbolize::run(args, global),
            Self::Generate(args) => generate::run(args, &Cli::command()),
        }
    }

    /// Whether the command holds targets, which must never wait for its messages.
    fn holds_targets(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Attach(_) | Self::Daemon(_))
    }
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    let level = match global {
        Global { verbose: true, .. } => Level::DEBUG,
        Global { quiet: true, .. } => Level::ERROR,
        _ => Level::INFO,
    };
    if budget::address_space().is_some() {
        heap::limit_arenas(1);
    } else if matches!(command, Command::Daemon(_)) {
        // Fewer save no more memory, and make threads wait for each other.
        heap::limit_arenas(4);
    }
    if command.holds_targets() {
        backtraces::turn_off();
    }
    let _log = logging::start(level, command.holds_targets());
    command.run(&global).unwrap_or_else(|cause| {
        error!("{cause:#}");
        ExitCode::FAILURE
    })
}
