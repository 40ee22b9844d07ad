//! What is to be changed in a function's counts, because calls of it were in flight.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::function::{FunctionId, RegionCounts};
use super::region::{Kind, Position, Span};
use super::segments::Counted;

/// Those of one build.
#[derive(Default)]
pub(crate) struct Corrections {
    pub(super) functions: HashMap<FunctionId, Correction>,
    /// Any function that has run may have been in flight.
    pub(super) are_all_bounds: bool,
}

#[derive(Default)]
pub(super) struct Correction {
    /// What to add to the counts of each region, before they are stopped at zero.
    pub(super) regions: Vec<RegionCounts>,
    pub(super) marks: Marks,
}

/// What a function's counts do not show. All of it is in the file of the function's own text.
#[derive(Clone, Default)]
pub(super) struct Marks {
    /// What to add to the count of a region from a position on.
    pub(super) steps: BTreeMap<(Span, Position), i64>,
    /// Where threads were.
    pub(super) lines: BTreeSet<u32>,
    pub(super) has_bounds: bool,
}

impl Corrections {
    /// Changes the `counts` of a function's regions.
    pub(super) fn apply(&self, function: FunctionId, counts: &mut [RegionCounts]) -> Marks {
        let has_run = counts.as_flattened().iter().any(|&it| it != 0);
        let mut marks = Marks::default();
        if let Some(correction) = self.functions.get(&function) {
            add_counts(counts, &correction.regions);
            marks.clone_from(&correction.marks);
        }
        marks.has_bounds |= self.are_all_bounds && has_run;
        marks
    }
}

pub(super) fn add_counts(sums: &mut [RegionCounts], more: &[RegionCounts]) {
    for (sum, more) in sums.as_flattened_mut().iter_mut().zip(more.as_flattened()) {
        *sum = sum.saturating_add(*more);
    }
}

impl Marks {
    pub(super) fn add(&mut self, other: &Self) {
        for (&place, &change) in &other.steps {
            self.add_step(place, change);
        }
        self.lines.extend(&other.lines);
        self.has_bounds |= other.has_bounds;
    }

    pub(super) fn add_step(&mut self, place: (Span, Position), change: i64) {
        let sum = self.steps.entry(place).or_default();
        *sum = sum.saturating_add(change);
    }

    /// `regions`, and one more for each part of them that has a count of its own.
    pub(super) fn split(&self, mut regions: Vec<Counted>) -> Vec<Counted> {
        if self.steps.is_empty() {
            return regions;
        }
        let mut counts = HashMap::<Span, i128>::new();
        for region in &regions {
            let count = if region.kind == Kind::Code {
                region.count
            } else {
                0
            };
            *counts.entry(region.span).or_default() += i128::from(count);
        }
        for (&(whole, start), &change) in self.steps.iter().filter(|it| *it.1 != 0) {
            let Some(count) = counts.get_mut(&whole) else {
                continue;
            };
            *count += i128::from(change);
            regions.push(Counted {
                span: Span { start, ..whole },
                kind: Kind::Rest,
                count: (*count).clamp(0, u64::MAX.into()) as u64,
            });
        }
        regions
    }
}
