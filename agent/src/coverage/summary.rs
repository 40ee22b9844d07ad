//! How much of something has run.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Ratio {
    pub(crate) count: u64,
    pub(crate) covered: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Summary {
    pub(crate) lines: Ratio,
    pub(crate) functions: Ratio,
    pub(crate) regions: Ratio,
    pub(crate) branches: Ratio,
    pub(crate) mcdc: Ratio,
}

impl Ratio {
    /// Where `llvm-cov` turns from red to yellow.
    pub(crate) const FAIR_PERCENT: f64 = 80.0;

    /// Notes `items` more, all of which have run or not.
    pub(crate) fn note(&mut self, items: u64, are_covered: bool) {
        self.count += items;
        self.covered += items * u64::from(are_covered);
    }

    pub(crate) fn percent(self) -> Option<f64> {
        (self.count != 0).then(|| self.covered as f64 * 100.0 / self.count as f64)
    }

    /// Rounded down, so that 100.0% means everything.
    pub(crate) fn shown_percent(self) -> String {
        match (u128::from(self.covered) * 1000).checked_div(self.count.into()) {
            Some(permille) => format!("{}.{}%", permille / 10, permille % 10),
            None => "-".into(),
        }
    }
}

impl Summary {
    pub(crate) fn plus(self, other: Self) -> Self {
        self.combined(other, |own, more| own + more)
    }

    /// A template is as covered as its best instantiation, in each measure by itself.
    pub(super) fn best(self, other: Self) -> Self {
        self.combined(other, u64::max)
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let both = |own: Ratio, other: Ratio| Ratio {
            count: combine(own.count, other.count),
            covered: combine(own.covered, other.covered),
        };
        Self {
            lines: both(self.lines, other.lines),
            functions: both(self.functions, other.functions),
            regions: both(self.regions, other.regions),
            branches: both(self.branches, other.branches),
            mcdc: both(self.mcdc, other.mcdc),
        }
    }
}
