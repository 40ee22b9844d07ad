//! The record of one run of `merge`, whose coming makes that run's output count. docs/fleet.md
//! describes the format.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Detail, Identity, ProfileEntry, Provenance};

const VERSION: u32 = 1;
/// Kubernetes allows an indexed Job as many.
const MAX_SHARDS: u32 = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MergeRecord {
    version: u32,
    /// Stands for the inputs and the choice of runs, so all the shards of a merge have the same.
    pub(crate) merge: String,
    pub(crate) shard: Shard,
    pub(crate) made_at: String,
    /// Stands for the part of that choice which can take some of a window and leave the rest.
    pub(crate) choice: String,
    /// The rest of it, by which a reader can tell that no shard has anything for it.
    pub(crate) services: Vec<String>,
    pub(crate) after: Option<String>,
    pub(crate) before: Option<String>,
    /// What was missing from the inputs.
    pub(crate) errors: Vec<String>,
    /// What may be in it twice.
    pub(crate) doubts: Vec<String>,
    /// Stands for the outputs of other merges among the inputs, which the shards divide by name.
    pub(crate) of_merges: String,
    /// The number of manifests, or of objects.
    pub(crate) groups: u64,
    /// Empty in a folder.
    pub(crate) objects: Vec<MergedObject>,
    /// What it has all the counts of.
    pub(crate) whole: Provenance,
    /// What it has only the chosen runs of.
    pub(crate) partly: Provenance,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MergedObject {
    /// Its name beside the record.
    pub(crate) file: String,
    pub(crate) service: String,
    /// As in a manifest.
    pub(crate) times: [String; 2],
    pub(crate) forgot: BTreeSet<Detail>,
}

/// One of the parts into which the work of a merge is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Shard {
    pub(crate) index: u32,
    pub(crate) count: u32,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum MergeRecordError {
    #[error("it has version {0}, and this profdrain reads up to {VERSION}; upgrade profdrain")]
    TooNew(u32),
    #[error("it is damaged or cut short; run that merge again")]
    Damaged,
}

impl MergeRecord {
    pub(crate) fn new(merge: String, shard: Shard) -> Self {
        Self {
            version: VERSION,
            merge,
            shard,
            ..Self::default()
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, MergeRecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let damaged = |_| MergeRecordError::Damaged;
        match (serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?).version {
            ..=VERSION => serde_json::from_slice(bytes).map_err(damaged),
            newer => Err(MergeRecordError::TooNew(newer)),
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only plain fields")
    }

    /// Whether its shard had no share of the inputs.
    pub(crate) fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.partly.is_empty()
    }

    /// Whether it has every count that `other` has.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let mut rest = other.partly.without(&self.whole);
        if self.choice == other.choice {
            rest = rest.without(&self.partly);
        }
        rest.is_empty() && other.whole.without(&self.whole).is_empty()
    }

    /// Whether the two surely have some of the same counts.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.whole.overlaps(&other.whole)
            || self.whole.overlaps(&other.partly)
            || self.partly.overlaps(&other.whole)
            || (self.choice == other.choice && self.partly.overlaps(&other.partly))
    }
}

impl Shard {
    pub(crate) const ONLY: Self = Self { index: 0, count: 1 };

    /// Shards may run different releases, so this must never change.
    pub(crate) fn has(self, name: &str) -> bool {
        xxh3_64(name.as_bytes()) % u64::from(self.count) == u64::from(self.index)
    }

    /// All readings of the same counters go to one shard, which can so count them once.
    pub(crate) fn has_profile(self, process: &Identity, profile: &ProfileEntry) -> bool {
        match profile.is_shared() {
            true => self.has(&profile.file),
            false => self.has(&process.id),
        }
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self::ONLY
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = (text.trim().split_once('/'))
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match numbers {
            Some((index, count @ 1..=MAX_SHARDS)) if index < count => Ok(Self { index, count }),
            Some((_, count @ 1..=MAX_SHARDS)) => Err(format!(
                "shards count from 0, so the last of {count} is {}/{count}",
                count - 1
            )),
            _ => Err(format!(
                "give a shard and the number of shards, which is 1 to {MAX_SHARDS}, as in 0/16"
            )),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}
