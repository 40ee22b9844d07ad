//! What a merge does about the outputs of earlier ones. It replaces one only if it has all of its
//! counts, so that neither a retry nor a slip loses any.

use std::collections::HashSet;

use anyhow::bail;

use crate::format::{MergeRecord, MergeRecordError, Name, short_hash};
use crate::process::boot_id;

/// The start of the name of each output of one shard of one merge.
pub(super) fn name_start(record: &MergeRecord) -> String {
    let shard = record.shard;
    format!("{}.{}-of-{}.", record.merge, shard.index, shard.count)
}

/// One that no other run of the same shard has.
pub(super) fn new_name(record: &MergeRecord) -> String {
    let run = format!("{} {} {}", record.made_at, boot_id(), std::process::id());
    name_start(record) + &short_hash(&[run.as_bytes()])
}

fn is_named_after(name: &str, record: &MergeRecord) -> bool {
    let run = name
        .trim_start_matches(Name::MERGE_FOLDER)
        .strip_prefix(&name_start(record));
    run.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// None for a damaged record. One that could not be read, or is from a later release, may be that of
/// counts which are nowhere else.
pub(super) fn unless_damaged(
    read: anyhow::Result<Option<MergeRecord>>,
) -> anyhow::Result<Option<MergeRecord>> {
    match read {
        Err(cause) if matches!(cause.downcast_ref(), Some(MergeRecordError::Damaged)) => Ok(None),
        other => other,
    }
}

/// The names among `earlier` that `new` replaces. One whose record is damaged has None.
/// `show` names one in a message.
pub(super) fn replaced<'a>(
    new: &MergeRecord,
    earlier: &'a [(String, Option<MergeRecord>)],
    show: impl Fn(&str) -> String,
) -> anyhow::Result<Vec<&'a str>> {
    let (mut names, mut going) = (Vec::new(), HashSet::new());
    for (name, old) in earlier {
        let Some(old) = old else {
            names.extend(is_named_after(name, new).then_some(&name[..]));
            continue;
        };
        // It is the user's own copy.
        if !is_named_after(name, old) {
            continue;
        }
        let is_same_merge = old.merge == new.merge;
        let has_its_share = old.shard == new.shard || new.shard.count == 1;
        if has_its_share && new.covers(old) && (is_same_merge || !old.is_empty()) {
            names.push(name);
            going.extend((!is_same_merge).then_some(&old.merge));
        } else if is_same_merge && !has_its_share && old.shard.count != new.shard.count {
            bail!(
                "{} is of the same merge in {} shards; keep to that number, remove its shards, or \
                 give another output",
                show(name),
                old.shard.count
            );
        } else if (is_same_merge && has_its_share) || new.overlaps(old) {
            bail!(
                "{} is an earlier merge of the same inputs, and has counts that this one lacks; \
                 remove it, or give another output",
                show(name)
            );
        }
    }
    // The shards that had nothing go with the others.
    let records = earlier
        .iter()
        .filter_map(|(name, old)| Some((name, old.as_ref()?)));
    let empty = records.filter(|(name, old)| {
        old.is_empty() && is_named_after(name, old) && going.contains(&old.merge)
    });
    names.extend(empty.map(|it| &it.0[..]));
    Ok(names)
}
