//! Which readings and windows a sum holds, so that none is added to it a second time.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A stretch of something that counts on: the microseconds of a profile, or the sequence numbers of
/// a stream of windows. The upper half of each end is the hash of that thing's name.
#[derive(Clone, Debug)]
pub(crate) struct Stretch(Range<u128>);

/// Neighbouring stretches become one, so its size follows the number of streams, not of windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub(crate) struct Provenance(RangeSet<u128>);

/// The hash in hexadecimal, the first position, and the one after the last.
#[derive(Serialize, Deserialize)]
struct Stored(Vec<(String, u64, u64)>);

impl Stretch {
    pub(crate) fn of(name: &str, positions: Range<u64>) -> Self {
        Self::hashed(xxh3_64(name.as_bytes()), positions)
    }

    /// It is never empty, and never reaches the next name's.
    fn hashed(hash: u64, positions: Range<u64>) -> Self {
        let start = positions.start.min(u64::MAX - 1);
        let at = |position| u128::from(hash) << 64 | u128::from(position);
        Self(at(start)..at(positions.end.max(start + 1)))
    }
}

impl Provenance {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Greater than that of any part of it.
    pub(crate) fn extent(&self) -> u128 {
        self.0.iter().map(|it| it.end - it.start).sum()
    }

    pub(crate) fn insert(&mut self, stretch: Stretch) {
        self.0.insert(stretch.0);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub(crate) fn has_all_of(&self, stretch: &Stretch) -> bool {
        self.0.gaps(&stretch.0).next().is_none()
    }

    pub(crate) fn has_any_of(&self, stretch: &Stretch) -> bool {
        self.0.overlaps(&stretch.0)
    }

    /// The time follows the size of `self`.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|it| other.0.overlaps(it))
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|it| other.0.gaps(it)).collect())
    }
}

impl TryFrom<Stored> for Provenance {
    type Error = std::num::ParseIntError;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let stretches = stored.0.into_iter().map(|(hash, start, end)| {
            Ok(Stretch::hashed(u64::from_str_radix(&hash, 16)?, start..end).0)
        });
        stretches.collect::<Result<_, _>>().map(Self)
    }
}

impl From<Provenance> for Stored {
    fn from(all: Provenance) -> Self {
        let stored = |it: Range<u128>| {
            let hash = format!("{:016x}", it.start >> 64);
            (hash, it.start as u64, it.end as u64)
        };
        Self(all.0.into_iter().map(stored).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::{Provenance, Stretch};

    #[test]
    fn a_streams_windows_take_one_entry_in_whatever_order_they_come() {
        let mut all = Provenance::default();
        let mut sequence = Vec::from_iter(0..1000);
        fastrand::Rng::with_seed(1).shuffle(&mut sequence);
        for number in sequence {
            all.insert(Stretch::of("stream", number..number + 1));
        }
        all.insert(Stretch::of("other", u64::MAX..u64::MAX));
        let stored = serde_json::to_value(&all).unwrap();
        assert_eq!(stored.as_array().unwrap().len(), 2);
        let all: Provenance = serde_json::from_value(stored).unwrap();
        assert!(all.has_all_of(&Stretch::of("stream", 0..1000)));
        assert!(all.has_any_of(&Stretch::of("stream", 999..1001)));
        assert!(!all.has_all_of(&Stretch::of("stream", 999..1001)));
        assert!(!all.has_any_of(&Stretch::of("other", 0..1000)));
    }
}
