//! `profdrain flags`.

use std::path::PathBuf;
use std::process::ExitCode;

use tracing::warn;

use super::{Global, print};
use crate::flags::Flags;

/// Print the flags with which a compiler's CPU and GPU code can be collected
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hipcc $(profdrain flags) app.hip -o app\n  profdrain flags --cmake > profdrain.cmake\n  cmake -B build -DCMAKE_PROJECT_INCLUDE=$PWD/profdrain.cmake"
)]
pub(super) struct Args {
    /// By default $HIPCXX, or the first of hipcc, amdclang++ and clang++ that is installed
    compiler: Option<PathBuf>,
    /// Instrument for profile-guided optimisation, and not for coverage
    #[arg(long)]
    pgo: bool,
    /// Print a CMake script that adds the flags to a project's C, C++ and HIP
    #[arg(long, conflicts_with = "json")]
    cmake: bool,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let flags = Flags::of(args.compiler, args.pgo)?;
    for warning in &flags.warnings {
        warn!("{warning}");
    }
    match args.cmake {
        true => print::bytes(flags.for_cmake().as_bytes())?,
        false => print::result(&flags, global)?,
    }
    Ok(ExitCode::SUCCESS)
}
