//! Taking on a process that is running already.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{bail, ensure};
use tracing::warn;

use super::running::read;
use crate::counts::{Event, Ledger, Refusal};
use crate::events::Origin;
use crate::follow::collector::Collector;
use crate::follow::follower::Follower;
use crate::follow::life::Step;
use crate::format::Reason;
use crate::hold::Hold;
use crate::process::{AccessError, borrows_memory};
use crate::store::Folder;
use crate::text::Text;

/// How the daemon has found a process.
#[derive(Default)]
pub(crate) struct Admission {
    /// The process waits, and has yet to run the file that it was sighted for.
    pub(crate) hold: Option<Hold>,
    /// That file's inode. `None` for a process that was running before the daemon came.
    pub(crate) inode: Option<u64>,
    /// That file is its executable.
    pub(crate) is_starting: bool,
    /// It is traced, and a job for its first reading will follow.
    pub(crate) is_read_later: bool,
}

/// With `since`, the counts of the snapshot in that folder will be taken off.
pub(in crate::follow) fn attach(
    follower: &mut Follower,
    since: Option<Arc<Folder>>,
) -> anyhow::Result<()> {
    let collector = follower.collector();
    let pid = collector.process().pid();
    let explain = |cause| AccessError::explain(pid, cause);
    let thread = collector.process().live_thread().map_err(explain)?;
    collector.events_mut().set_origin(Origin::Attach);
    if borrows_memory(collector.process()) {
        follower.take_step(Step::Borrow);
        return Ok(());
    }
    let as_baseline = since.is_some();
    if as_baseline {
        collector.profiles_mut().remove_earlier_files()?;
    }
    let folder = since.unwrap_or_else(|| collector.context().store().folder());
    let saved = collector.profiles_mut().saved_in(folder.clone())?;
    saved.ensure_no_window(&collector.who())?;
    let lack = saved.lack();
    if let Some(part) = lack.filter(|_| as_baseline) {
        let (folder, who) = (Text::of(folder.path()), collector.who());
        ensure!(
            !saved.is_empty(),
            "{folder} has no snapshot of {who}; take one there first, or use `attach --since-now`, which follows new processes"
        );
        bail!(
            "the snapshot of {who} in {folder} lacks its {part}, so it cannot be subtracted; copy the whole folder, or take a new snapshot"
        );
    }

    let opened = collector.open_image(thread).map(drop);
    // The image is gone if the process has called exec meanwhile, and the next one will do.
    if let Err(cause) = opened.and_then(|()| collector.update_host(thread))
        && !collector.look(thread)
    {
        return Err(explain(cause).into());
    }
    collector.update_code_objects(thread);
    collector.profiles_mut().resume(saved, as_baseline);
    if let Some(folder) = collector.context().daemon_folder()
        && let Ok(saved) = collector.profiles_mut().saved_in(folder)
    {
        collector.profiles_mut().consult(saved);
    }
    let has_window = collector.context().window().is_some();
    if lack.is_some() && !has_window && collector.process().is_unexeced_fork() {
        note_unseen_fork(collector);
    }
    if as_baseline {
        refuse_unsubtractable(collector);
    }
    follower.arm(thread);
    Ok(())
}

fn note_unseen_fork(collector: &mut Collector) {
    let was_seen = (collector.ledger().accounts()).any(|(_, it)| it.is_inherited());
    if !was_seen
        && collector
            .profiles_mut()
            .update(Ledger::mark_includes_parent)
    {
        warn!(
            "{} was forked before profdrain came, so its counts include its parent's up to the fork; `snapshot --since` and `attach --since-now` leave them out",
            collector.who()
        );
    }
}

fn refuse_unsubtractable(collector: &mut Collector) {
    let accounts = collector.ledger().accounts();
    let refused =
        accounts.filter_map(|(_, it)| Some((it.loads().next()?, it.layout().unsubtractable()?)));
    for (key, what) in refused.collect::<Vec<_>>() {
        collector.apply(key, Event::Refused(Refusal::Unsubtractable(what)));
    }
}

/// For the daemon, which takes processes on in the middle of their start. `pause` holds all threads
/// until the sites are armed. Returns whether the process has run on meanwhile, and so was read.
pub(in crate::follow) fn admit(
    follower: &mut Follower,
    admission: Admission,
    pause: Option<Hold>,
) -> anyhow::Result<bool> {
    attach(follower, None)?;
    if let Some(image) = follower.collector().image_mut() {
        image.linker_mut().set_starting(admission.is_starting);
    }
    drop(pause);
    if admission.hold.is_some_and(Hold::release) {
        return Ok(false);
    }
    // A short process may have been found just after a merge.
    let suspect_merges = |follower: &mut Follower| {
        if admission.inode.is_some() {
            (follower.collector()).apply_to_merging_loads(|| Event::MayHaveMerged(Instant::now()));
        }
    };
    suspect_merges(follower);
    // It has run on, perhaps into another program, perhaps only halfway through a load.
    let process = follower.process();
    let thread = process.live_thread().unwrap_or(process.leader());
    let is_loading =
        |inode| (thread.mappings()).is_ok_and(|all| all.iter().any(|it| it.file.inode == inode));
    if admission.inode.is_some_and(is_loading) || !follower.is_turned_down(thread) {
        match admission.is_read_later {
            true => follower.postpone_first_reading(),
            false => read(follower, Reason::Attach),
        }
    }
    suspect_merges(follower);
    Ok(true)
}
