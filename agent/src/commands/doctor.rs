//! `profdrain doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{Global, print};
use crate::doctor::Diagnosis;

/// Check the kernel, your rights, ROCm and the LLVM tools, and say which mode will be used
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  profdrain doctor\n  sudo profdrain doctor\n  profdrain doctor --gpu"
)]
pub(super) struct Args {
    /// Look for llvm-profdata and llvm-cov only in this folder or its bin; may be repeated
    #[arg(long, value_name = "DIR")]
    llvm: Vec<PathBuf>,
    /// Also run a small kernel on the GPU, collect from it in each way, and check its counts
    #[arg(long)]
    gpu: bool,
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut diagnosis = Diagnosis::make(&args.llvm)?;
    if args.gpu {
        diagnosis.check_gpu();
    }
    print::result(&diagnosis, global)?;
    Ok(ExitCode::from(u8::from(!diagnosis.has_passed())))
}
