//! Reading a running process once, with no thread of it held.

use std::sync::Arc;

use super::context::Context;
use super::follower::Follower;
use super::life::Tracing;
use super::moments;
use crate::format::{Manifest, Reason};
use crate::image::{Unsupported, not_instrumented};
use crate::process::{Process, shortage};
use crate::store::Folder;

/// With `since`, the counts of the snapshot in that folder are taken off.
pub(crate) fn snapshot(
    context: &Arc<Context>,
    process: Process,
    since: Option<Arc<Folder>>,
) -> anyhow::Result<Manifest> {
    let pid = process.pid();
    let mut follower = Follower::new(context.clone(), Arc::new(process), None, Tracing::Off)?;
    shortage::or_fail(|| moments::attach(&mut follower, since))??;
    if !follower.collector().is_of_interest() {
        return Err(not_instrumented(pid, Unsupported::of_process(pid)));
    }
    Ok(follower.finish(None, Reason::Snapshot))
}
