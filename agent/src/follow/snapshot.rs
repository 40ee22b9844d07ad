//! Reading a running process once, with no thread of it held.

use std::sync::Arc;

use tracing::info;

use super::context::Context;
use super::follower::Follower;
use super::life::Tracing;
use super::moments;
use crate::format::{HOST, Manifest, Reason};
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
    let accounts = follower.collector().ledger().accounts();
    let code_objects = accounts.filter(|(_, it)| it.is_on_device()).count();
    let manifest = follower.finish(None, Reason::Snapshot);
    // A code object with no counts gets no profile, and so no mark.
    let profiled = manifest.profiles.iter().map(|it| &it.module);
    let listed = profiled.chain(manifest.refused.iter().map(|it| &it.module));
    if listed.filter(|it| it.target != HOST).count() < code_objects && context.flusher().is_none() {
        info!(
            "process {pid} has device code with no counts so far; a running kernel may have them \
             all in the GPU's cache, which --gpu-flush writes back"
        );
    }
    Ok(manifest)
}
