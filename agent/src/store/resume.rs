//! Going on with a process where an earlier agent stopped, or from the snapshot that `--since` names.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use tracing::warn;

use super::Folder;
use super::process_manifest::ProcessManifest;
use super::profile_file::{ProfileFile, decode_own};
use super::publisher::Publisher;
use super::saved::Saved;
use crate::counts::{Incomplete, Ledger, Refusal, Total};
use crate::format::Name;
use crate::text::Text;

/// The loads that are there now must be in the ledger. With `as_baseline`, what the folder has will
/// be taken off, and the process's own files start afresh.
pub(super) fn resume(
    mut saved: Saved,
    as_baseline: bool,
    ledger: &mut Ledger,
    publisher: &mut Publisher,
    manifest: &mut ProcessManifest,
) {
    let mut listed: IndexMap<_, _> = saved.entries.into_iter().flatten().collect();
    let has_state = saved.accounts.is_some();
    for name in (ledger.accounts().map(|(name, _)| name.clone())).collect::<Vec<_>>() {
        let earlier = saved.accounts.as_mut().and_then(|it| it.remove(&name));
        let (account, file) = (ledger.account_mut(&name), publisher.file_mut(&name));
        let entry = listed.get(&name);
        if let Some(entry) = entry {
            account.restore_history(
                entry.reasons.clone(),
                entry.inherited_counts && !as_baseline,
            );
            match &entry.incomplete {
                _ if as_baseline => file.set_since(entry.read_at.clone()),
                Some(cause) => account.mark_incomplete(Incomplete::Saved(cause.clone())),
                None => {}
            }
        }
        let goes_on = (earlier.as_ref()).map_or(!has_state, |it| account.goes_on_from(it));
        let total = earlier.as_ref().and_then(|it| it.total.clone());
        // Such a module had run, although the folder does not tell how much.
        let is_unknown = earlier.is_some()
            && total.is_none()
            && entry.is_none()
            && saved.refused.contains_key(&file.module().digest);
        if (as_baseline || !goes_on)
            && let Some(total) =
                total.or_else(|| entry.and_then(|_| read_total(&name, file, &saved.folder, ledger)))
        {
            let account = ledger.account_mut(&name);
            if entry.is_none_or(|entry| entry.may_lag) {
                account.mark_lagged();
            }
            if as_baseline {
                account.set_baseline(total.clone());
            }
            if !goes_on {
                account.add_unloaded(total);
            }
        }
        if let Some(earlier) = earlier {
            ledger.restore(&name, earlier);
        }
        if let Some(entry) = entry {
            (ledger.account_mut(&name)).restore_flight(&entry.flight, goes_on);
        }
        if as_baseline && is_unknown {
            let folder = Text::of(saved.folder.path()).to_string();
            ledger.refuse(&name, Refusal::NoBaseline { folder });
        }
    }
    let others = saved.accounts.into_iter().flat_map(HashMap::into_iter);
    for (name, _) in others.filter(|(_, account)| !account.loads.is_empty()) {
        let cause = Incomplete::UnloadedUnfollowed;
        match listed.get_mut(&name) {
            Some(entry) if as_baseline => manifest.refuse(&entry.module, &cause),
            Some(entry) => {
                warn!("{}: {cause}", manifest.which(&entry.module));
                Arc::make_mut(entry).incomplete = Some(cause.to_string());
            }
            None => {}
        }
    }
    if !as_baseline {
        for (name, _) in ledger.accounts() {
            (saved.refused).shift_remove(&publisher.file(name).module().digest);
        }
        manifest.take_over(listed, saved.refused);
        if has_state {
            publisher.note_state_file();
        }
    }
}

/// Takes from another agent's folder what only following a process can tell.
pub(super) fn consult(saved: Saved, ledger: &mut Ledger) {
    for (name, earlier) in saved.accounts.into_iter().flatten() {
        if (ledger.account(&name)).is_some_and(|account| account.goes_on_from(&earlier)) {
            ledger.restore(&name, earlier);
        }
    }
}

/// An account's earlier profile. If that cannot be used, the ledger is told.
pub(super) fn read_total(
    name: &Name,
    file: &ProfileFile,
    folder: &Folder,
    ledger: &mut Ledger,
) -> Option<Total> {
    let account = ledger.account_mut(name);
    let expected = account.layout();
    let bytes = folder.read(name).ok().flatten();
    let decoded = bytes.and_then(|bytes| decode_own(&bytes));
    let decoded = decoded.filter(|(layout, ..)| {
        (layout.version, layout.functions(), layout.counters())
            == (expected.version, expected.functions(), expected.counters())
    });
    if decoded.is_none() {
        let folder = Text::of(folder.path()).to_string();
        match file.has_since() {
            true => ledger.refuse(name, Refusal::NoBaseline { folder }),
            false => account.mark_incomplete(Incomplete::EarlierFileLost { folder }),
        }
    }
    decoded.map(|(_, frame, counts)| Total::new(frame, counts))
}
