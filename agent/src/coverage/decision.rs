//! MC/DC: which conditions of a decision have been shown to change its outcome by themselves.
//!
//! The conditions form a graph without circles, and each path through it is a test vector. A
//! program sets one bit of its bitmap for each path that it has taken.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::input::{Budget, MappingError};
use super::region::Span;

/// Executed vectors times the words of one. Comparing them takes the square of this.
const MAX_EXECUTED_WORDS: usize = 1 << 14;
const TANGLED: MappingError = MappingError::Damaged("the conditions of a decision do not fit");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    /// The index of its branch among the function's regions.
    pub(super) region: usize,
    /// What is evaluated next if it is false, and if it is true. None ends the decision.
    pub(super) next: [Option<u32>; 2],
}

/// One outcome of one condition. The paths that take it have `paths` numbers from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Edge {
    condition: usize,
    value: bool,
    first: u32,
    paths: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decision {
    pub(super) file: u32,
    pub(super) span: Span,
    /// By their ids. The first is evaluated first.
    pub(super) conditions: Vec<Condition>,
    bitmap_index: u32,
    /// The edges that lead to each condition, and after those the ones that end the decision.
    arrivals: Vec<Vec<Edge>>,
    paths: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TestVector {
    outcome: bool,
    /// For 64 conditions each: which were evaluated, and which of those were true.
    words: Vec<[u64; 2]>,
}

impl Decision {
    /// Numbers the paths as the compiler does: breadth first, and the widest ends first.
    pub(super) fn new(
        (file, span): (u32, Span),
        bitmap_index: u32,
        conditions: Vec<Condition>,
    ) -> Result<Self, MappingError> {
        let mut awaited = vec![0_usize; conditions.len()];
        for next in conditions.iter().flat_map(|it| it.next).flatten() {
            *awaited.get_mut(next as usize).ok_or(TANGLED)? += 1;
        }
        if awaited.first() != Some(&0) {
            return Err(TANGLED);
        }
        let mut arrivals = vec![Vec::new(); conditions.len() + 1];
        let (mut ends, mut visited) = (Vec::new(), 0);
        let mut ready = VecDeque::from([(0, 1)]);
        while let Some((condition, paths)) = ready.pop_front() {
            visited += 1;
            for value in [false, true] {
                let edge = Edge {
                    condition,
                    value,
                    first: 0,
                    paths,
                };
                let Some(next) = conditions[condition].next[usize::from(value)] else {
                    ends.push(edge);
                    continue;
                };
                let next = next as usize;
                let paths = append(&mut arrivals[next], edge)?;
                awaited[next] -= 1;
                if awaited[next] == 0 {
                    ready.push_back((next, paths));
                }
            }
        }
        ends.sort_by_key(|edge| Reverse(edge.paths));
        let mut paths = 0;
        for edge in ends {
            paths = append(&mut arrivals[conditions.len()], edge)?;
        }
        let decision = Self {
            file,
            span,
            bitmap_index,
            arrivals,
            paths,
            conditions,
        };
        (visited == decision.conditions.len())
            .then_some(decision)
            .ok_or(TANGLED)
    }

    /// Adds the vectors that `bitmap` has. None if they are too many, or it does not fit.
    pub(super) fn read(
        &self,
        bitmap: &[u8],
        raw_version: u32,
        executed: &mut BTreeSet<TestVector>,
        budget: &mut Budget,
    ) -> Option<()> {
        let (index, conditions) = (self.bitmap_index as usize, self.conditions.len());
        // LLVM 18 gives the first byte, and has a bit for each combination of values.
        let is_by_values = raw_version <= 9;
        let bits = match is_by_values {
            true => index * 8..index * 8 + (conditions < 32).then(|| 1 << conditions)?,
            false => index.checked_sub(self.paths as usize)?..index,
        };
        bitmap.get(..bits.end.div_ceil(8))?;
        budget.spend(bits.len()).ok()?;
        for (number, bit) in bits.enumerate() {
            if bitmap[bit / 8] >> (bit % 8) & 1 != 0 {
                executed.insert(match is_by_values {
                    true => self.with_values(number),
                    false => self.with_number(number as u32),
                });
                if executed.len() * conditions.div_ceil(64) > MAX_EXECUTED_WORDS {
                    return None;
                }
            }
        }
        Some(())
    }

    fn with_values(&self, values: usize) -> TestVector {
        let (mut vector, mut next) = (TestVector::new(self.conditions.len()), Some(0));
        while let Some(condition) = next {
            vector.outcome = values >> condition & 1 != 0;
            vector.set(condition as usize, vector.outcome);
            next = self.conditions[condition as usize].next[usize::from(vector.outcome)];
        }
        vector
    }

    /// Walks back from the decision's end.
    fn with_number(&self, mut number: u32) -> TestVector {
        let end = self.conditions.len();
        let (mut vector, mut at) = (TestVector::new(end), end);
        while at != 0 {
            let edges = &self.arrivals[at];
            let edge = edges[edges.partition_point(|it| it.first <= number) - 1];
            vector.outcome |= at == end && edge.value;
            vector.set(edge.condition, edge.value);
            (number, at) = (number - edge.first, edge.condition);
        }
        vector
    }

    /// For each condition, whether two vectors with different outcomes differ in it alone.
    pub(super) fn shown_independent(&self, executed: &BTreeSet<TestVector>) -> Vec<bool> {
        let mut shown = vec![false; self.conditions.len()];
        let (true_ones, false_ones): (Vec<_>, Vec<_>) = executed.iter().partition(|it| it.outcome);
        for one in true_ones {
            for condition in false_ones.iter().filter_map(|it| one.only_difference(it)) {
                shown[condition] = true;
            }
        }
        shown
    }
}

/// Returns the number of paths through all of `edges`.
fn append(edges: &mut Vec<Edge>, edge: Edge) -> Result<u32, MappingError> {
    let first = edges.last().map_or(0, |last| last.first + last.paths);
    let paths = first
        .checked_add(edge.paths)
        .ok_or(MappingError::TooLarge)?;
    edges.push(Edge { first, ..edge });
    Ok(paths)
}

impl TestVector {
    fn new(conditions: usize) -> Self {
        Self {
            outcome: false,
            words: vec![[0; 2]; conditions.div_ceil(64)],
        }
    }

    fn set(&mut self, condition: usize, value: bool) {
        let [evaluated, values] = &mut self.words[condition / 64];
        *evaluated |= 1 << (condition % 64);
        *values |= u64::from(value) << (condition % 64);
    }

    /// Among the conditions that both have evaluated.
    fn only_difference(&self, other: &Self) -> Option<usize> {
        let pairs = self.words.iter().zip(&other.words);
        let differences = pairs.map(|(own, other)| own[0] & other[0] & (own[1] ^ other[1]));
        let mut differing = differences.enumerate().filter(|(_, bits)| *bits != 0);
        let (word, bits) = differing.next()?;
        (bits.is_power_of_two() && differing.next().is_none())
            .then(|| word * 64 + bits.trailing_zeros() as usize)
    }
}
