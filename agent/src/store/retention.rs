//! Removing the oldest finished runs.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use tracing::info;

use super::Folder;
use super::changes::Changes;
use super::claims::Claims;
use super::runs::Run;
use crate::format::Name;
use crate::table::counted;

/// Removes those that are older than `retention`, and then more until the folder's size `fits`.
pub(super) fn drop_oldest(
    folder: &Folder,
    claims: &Claims,
    retention: Duration,
    fits: impl Fn(u64) -> bool,
) -> anyhow::Result<()> {
    let is_expired = |time: SystemTime| time.elapsed().is_ok_and(|age| age > retention);
    let (names, mut size) = (folder.list()?, folder.size());
    let mut manifests = names.iter().filter(|it| it.is_manifest());
    if fits(size) && !manifests.any(|it| folder.modified(it).is_some_and(is_expired)) {
        return Ok(());
    }
    let uploads = Changes::begin_if_uploaded(folder)?;
    let notes = uploads.as_ref().map_or(&[][..], Changes::notes);
    let mut runs = Run::read_all(folder, folder.list()?, claims)?;
    let mut users = HashMap::<Name, usize>::new();
    for file in runs.iter().flat_map(Run::common_files) {
        *users.entry(file).or_default() += 1;
    }
    runs.retain(|it| it.is_over && it.is_of_this_machine);
    runs.sort_by_cached_key(|it| folder.modified(&it.name));
    let (in_use, mut dropped) = (claims.files(), 0);
    for run in runs {
        if fits(size) && !folder.modified(&run.name).is_some_and(is_expired) {
            break;
        }
        let is_last_user = |file: &Name| {
            let users = users.get_mut(file).expect("it has been counted");
            *users -= 1;
            *users == 0 && !in_use.contains(&file.to_string())
        };
        let unused = run.common_files().into_iter().filter(is_last_user);
        for file in run.own_files(notes).into_iter().chain(unused) {
            size = size.saturating_sub(folder.size_of(&file));
            folder.remove(&file)?;
        }
        dropped += 1;
    }
    if dropped > 0 {
        let runs = counted(dropped, "finished run", "finished runs");
        info!("dropped {runs}, the oldest first");
    }
    Ok(())
}
