//! Which of the outputs of merges to count, and whether all their shards are there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;

use super::counted::Counted;
use super::notes::Notes;
use super::selection::Selection;
use crate::format::bucket::keys::service_folder;
use crate::format::{MergeRecord, Shard, short_hash};
use crate::text::Text;

const MAX_LISTED_SHARDS: usize = 10;

/// What one run of `merge` wrote.
pub(super) struct ShardOutput {
    pub(super) record: MergeRecord,
    pub(super) place: Place,
    /// As messages call it, and the folder or bucket that it is in.
    pub(super) shown: String,
    pub(super) within: String,
}

pub(super) enum Place {
    Folder(PathBuf),
    /// The bucket's index among the inputs, and the output's name in it.
    Bucket(usize, String),
}

impl ShardOutput {
    /// When it is merged again, one shard takes all of it, since its record does not say which sum
    /// has which counts.
    pub(super) fn is_for(&self, shard: Shard) -> bool {
        shard.has(&self.name())
    }

    fn name(&self) -> String {
        format!("{} {}", self.record.merge, self.record.shard)
    }
}

/// Shards that differ in this have not divided the same outputs among them.
pub(super) fn id_of(outputs: &[ShardOutput]) -> String {
    let names = BTreeSet::from_iter(outputs.iter().map(ShardOutput::name));
    short_hash(&Vec::from_iter(names.iter().map(String::as_bytes)))
}

/// Those that have something for `selection`, and no count twice.
pub(super) fn admit(
    mut found: Vec<ShardOutput>,
    selection: &Selection,
    counted: &mut Counted,
    notes: &mut Notes,
) -> Vec<ShardOutput> {
    found.retain(|it| may_concern(&it.record, selection));
    found.sort_by_cached_key(|it| Reverse((it.record.made_at.clone(), it.shown.clone())));
    let mut merges = BTreeMap::<_, Vec<_>>::new();
    for output in &found {
        (merges.entry(&output.record.merge).or_default()).push(output);
    }
    let splits: BTreeMap<_, _> = (merges.into_iter())
        .map(|(merge, outputs)| (merge.clone(), check(&outputs, notes)))
        .collect();
    // One that has all of another comes first, whichever was made later.
    found.sort_by_cached_key(|ShardOutput { record, .. }| {
        let whole = record.whole.extent();
        Reverse((whole.saturating_add(record.partly.extent()), whole))
    });
    let mut seen = HashSet::new();
    found.retain(|output| {
        let (record, shown, within) = (&output.record, &output.shown, &output.within);
        // A retry that was killed at its very end leaves the output that it has replaced.
        let is_latest = seen.insert((within.clone(), record.merge.clone(), record.shard));
        let mut unheard = Notes::default();
        let told = if is_latest { &mut *notes } else { &mut unheard };
        let is_admitted =
            splits[&record.merge] == record.shard.count && counted.admit(record, shown, told);
        unheard.errors.iter().for_each(|it| notes.problem(it));
        for error in record.errors.iter().filter(|_| is_admitted) {
            notes.problem(format!("when {within} was merged: {}", Text::of(error)));
        }
        for doubt in record.doubts.iter().filter(|_| is_admitted) {
            notes.doubt(format!("when {within} was merged: {}", Text::of(doubt)));
        }
        is_admitted
    });
    found
}

fn may_concern(record: &MergeRecord, selection: &Selection) -> bool {
    let time = |it: &Option<String>| humantime::parse_rfc3339(it.as_ref()?).ok();
    let last = time(&record.before).and_then(|it| it.checked_sub(Duration::from_nanos(1)));
    selection.meets(time(&record.after), last)
        && (record.services.is_empty()
            || (record.services.iter()).any(|it| {
                selection.has_service(it) || selection.has_service_folder(&service_folder(it))
            }))
}

/// Takes the outputs of one merge, the latest first. Returns the number of shards to go by.
fn check(outputs: &[&ShardOutput], notes: &mut Notes) -> u32 {
    // For each number of shards and each shard, the places that have it.
    let mut splits = IndexMap::<u32, BTreeMap<u32, HashSet<_>>>::new();
    for output in outputs {
        let shard = output.record.shard;
        let places = splits.entry(shard.count).or_default().entry(shard.index);
        places.or_default().insert(&output.within);
    }
    // The same inputs may have been merged on two days, and then each shard must be there twice.
    let present = |count: &u32| {
        let most = splits[count].values().map(HashSet::len).max();
        let shards = splits[count].iter().filter(|it| Some(it.1.len()) == most);
        shards.map(|it| *it.0).collect::<HashSet<_>>()
    };
    let whole = (splits.keys()).find(|&count| present(count).len() == *count as usize);
    let (count, within) = (
        *whole.unwrap_or(&outputs[0].record.shard.count),
        &outputs[0].within,
    );
    if let Some(other) = outputs.iter().find(|it| it.record.shard.count != count) {
        notes.problem(format!(
            "{within} mixes a merge in {count} shards with the same in {}, which is left out; remove \
             {} and its like",
            other.record.shard.count, other.shown
        ));
    }
    // Only the latest run of each shard counts.
    let mut seen = HashSet::new();
    let latest = (outputs.iter()).filter(|it| {
        it.within == *within && it.record.shard.count == count && seen.insert(it.record.shard)
    });
    if HashSet::<&String>::from_iter(latest.map(|it| &it.record.of_merges)).len() > 1 {
        notes.problem(format!(
            "the shards in {within} have found different merges among their inputs, so one of those may \
             be missing; run all the shards again"
        ));
    }
    if whole.is_none() {
        let present = present(&count);
        let missing = (0..count).filter(|it| !present.contains(it));
        let mut listed = Vec::from_iter(
            missing
                .take(MAX_LISTED_SHARDS)
                .map(|it| format!("{it}/{count}")),
        );
        let more = count as usize - present.len() - listed.len();
        listed.extend((more != 0).then(|| format!("and {more} more")));
        notes.problem(format!(
            "{within} lacks {} {} of a merge; run `profdrain merge --shard` for each, with the same \
             inputs and choice of runs",
            if listed.len() == 1 { "shard" } else { "shards" },
            listed.join(", ")
        ));
    }
    count
}
