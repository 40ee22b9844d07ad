//! A set of line numbers.

use std::fmt;

use serde::Serialize;

use crate::coverage::FileCoverage;

/// The first and the last line of each stretch, in order. No two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct LineSet(Vec<(u32, u32)>);

impl FromIterator<(u32, u32)> for LineSet {
    fn from_iter<I: IntoIterator<Item = (u32, u32)>>(stretches: I) -> Self {
        let mut stretches = Vec::from_iter(stretches);
        stretches.sort_unstable();
        stretches.dedup_by(|later, kept| {
            let touches = later.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(later.1);
            }
            touches
        });
        Self(stretches)
    }
}

impl LineSet {
    pub(super) fn covered(file: &FileCoverage) -> Self {
        let runs = file.runs.iter().filter(|it| it.count != 0);
        runs.map(|it| (it.first, it.last)).collect()
    }

    pub(super) fn missing(file: &FileCoverage) -> Self {
        let runs = file.runs.iter().filter(|it| it.count == 0);
        runs.map(|it| (it.first, it.last)).collect()
    }

    /// The lines that are in more than one of `sets`.
    pub(super) fn in_several<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let mut stretches = Vec::from_iter(sets.flat_map(|it| &it.0));
        stretches.sort_unstable();
        let mut reached = None;
        let overlaps = stretches.into_iter().filter_map(|&(first, last)| {
            let before = reached;
            reached = reached.max(Some(last));
            (before.filter(|&it| first <= it)).map(|before| (first, last.min(before)))
        });
        overlaps.collect()
    }

    pub(super) fn len(&self) -> u64 {
        self.0.iter().map(|it| u64::from(it.1 - it.0) + 1).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, line: u32) -> bool {
        self.within(line, line).next().is_some()
    }

    /// Its stretches, cut to these lines.
    pub(super) fn within(&self, first: u32, last: u32) -> impl Iterator<Item = (u32, u32)> {
        let from = self.0.partition_point(|it| it.1 < first);
        let overlapping = self.0[from..].iter().take_while(move |it| it.0 <= last);
        overlapping.map(move |it| (it.0.max(first), it.1.min(last)))
    }

    pub(super) fn shared(&self, other: &Self) -> Self {
        let parts = self.0.iter().flat_map(|it| other.within(it.0, it.1));
        Self(parts.collect())
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        let mut rest = Vec::new();
        for &(first, last) in &self.0 {
            let mut next = Some(first);
            for taken in other.within(first, last) {
                rest.extend(next.filter(|&it| it < taken.0).map(|it| (it, taken.0 - 1)));
                next = taken.1.checked_add(1);
            }
            rest.extend(next.filter(|&it| it <= last).map(|it| (it, last)));
        }
        Self(rest)
    }
}

/// As in `3-5, 9`.
impl fmt::Display for LineSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|&(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        });
        out.write_str(&Vec::from_iter(shown).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::LineSet;

    #[test]
    fn stretches_behave_as_a_plain_set_of_numbers() {
        let mut random = fastrand::Rng::with_seed(3);
        for base in [1, u32::MAX - 29].repeat(500) {
            let [(one, own), (other, others)] = [(); 2].map(|()| {
                let mut stretch = || {
                    let first = base + random.u32(..30);
                    (first, first.saturating_add(random.u32(..6)))
                };
                let stretches = [stretch(), stretch(), stretch(), stretch()];
                let plain = BTreeSet::from_iter(stretches.iter().flat_map(|it| it.0..=it.1));
                (LineSet::from_iter(stretches), plain)
            });
            let expected: LineSet = own.difference(&others).map(|&it| (it, it)).collect();
            assert_eq!(one.without(&other), expected);
            let both: LineSet = own.intersection(&others).map(|&it| (it, it)).collect();
            assert_eq!(LineSet::in_several([&one, &other].into_iter()), both);
            assert_eq!(one.shared(&other), both);
            assert_eq!(one.len(), own.len() as u64);
            assert!((base..=base + 29).all(|it| one.contains(it) == own.contains(&it)));
        }
    }
}
