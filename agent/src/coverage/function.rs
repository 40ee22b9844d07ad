//! One function's mapping, and its value on a set of counters.

use super::decision::Decision;
use super::region::{Kind, Region, Term};

/// How a function record of a profile names a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FunctionId {
    pub(crate) name_hash: u64,
    /// Of its control flow.
    pub(crate) hash: u64,
}

/// The values of a region's two terms. They are negative where more has left a region than has
/// entered it, as in a forked child.
pub(crate) type RegionCounts = [i64; 2];

#[derive(Clone, Copy, Debug)]
pub(super) struct Expression {
    pub(super) operands: [Term; 2],
    pub(super) is_sum: bool,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) id: FunctionId,
    /// Mangled, with `FILE:` or `FILE;` before a local one.
    pub(crate) name: Vec<u8>,
    /// Indexes into the mapping's files. Each use of a macro has an entry of its own.
    pub(crate) files: Vec<u32>,
    /// Ordered by file. At least one is not a branch.
    pub(crate) regions: Vec<Region>,
    /// The entry of `files` that holds the function's own text.
    pub(crate) main_file: u32,
    /// One more than the largest index of a counter that a region needs.
    pub(crate) counters: usize,
    /// Each needs only those before it.
    pub(super) expressions: Vec<Expression>,
    pub(super) decisions: Vec<Decision>,
}

impl Function {
    /// The counts of each of `regions`. A counter that `counters` lacks is zero.
    pub(crate) fn evaluate(&self, counters: &[u64]) -> Vec<RegionCounts> {
        let value = |term, known: &[i64]| match term {
            Term::Zero => 0,
            Term::Counter(index) => (counters.get(index as usize))
                .map_or(0, |&count| count.try_into().unwrap_or(i64::MAX)),
            Term::Expression(index) => known[index as usize],
        };
        let mut known = Vec::with_capacity(self.expressions.len());
        for expression in &self.expressions {
            let [left, right] = expression.operands.map(|term| value(term, &known));
            known.push(match expression.is_sum {
                true => left.saturating_add(right),
                false => left.saturating_sub(right),
            });
        }
        let counts = |region: &Region| region.terms.map(|term| value(term, &known));
        self.regions.iter().map(counts).collect()
    }

    /// Whether this only stands for a function that its translation unit saw and did not emit.
    pub(super) fn is_placeholder(&self) -> bool {
        self.id.hash == 0 && self.counters == 0
    }

    /// The indexes of the regions of one entry of `files`.
    pub(super) fn regions_in(&self, file: u32) -> std::ops::Range<usize> {
        let start = self.regions.partition_point(|it| it.file < file);
        start..start + self.regions[start..].partition_point(|it| it.file == file)
    }

    /// The index of the region that counts the calls.
    pub(super) fn entry(&self) -> usize {
        let entry = self.regions.iter().position(|it| it.kind != Kind::Branch);
        entry.unwrap_or(0)
    }
}
