//! `profdrain merge`.

use std::process::ExitCode;

use tracing::info;

use super::{Global, print};
use crate::report::{self, MergeRequest};

/// Sum folders or buckets into a smaller one that reports the same
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain merge runs -o merged
  profdrain merge s3://profiles/raw --service shop.web --after 2026-03-01T00:00Z -o s3://profiles/web
  profdrain merge runs -o merged --shard $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT")]
pub(super) struct Args {
    #[command(flatten)]
    request: MergeRequest,
}

pub(super) fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let outcome = report::merge(&args.request, !global.quiet && !global.verbose)?;
    outcome.notes.tell();
    if global.json {
        print::result(&outcome, global)?;
    } else if outcome.written.is_some() {
        info!("{outcome}");
    }
    Ok(ExitCode::from(u8::from(!outcome.notes.errors.is_empty())))
}
