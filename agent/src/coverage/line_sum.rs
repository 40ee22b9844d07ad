//! The lines of a source file that several builds have. Their regions cannot be laid over each other:
//! what one build has skipped or has at other lines would hide what another has run.

use super::lines::LineRun;

#[derive(Default)]
pub(super) struct LineSum {
    counts: Vec<LineRun>,
    /// The lines with code in a function that some build has emitted. Only their extent matters.
    emitted: Vec<LineRun>,
}

impl LineSum {
    /// One build's lines, with and without the placeholders of functions that it has not emitted.
    pub(super) fn add(&mut self, all: &[LineRun], emitted: &[LineRun]) {
        self.counts = combined(&self.counts, all, either);
        self.emitted = combined(&self.emitted, emitted, either);
    }

    /// A placeholder covers its function's blank lines too, so only those of `unemitted` functions
    /// count. No count exceeds `most`.
    pub(super) fn finish(&self, unemitted: &[LineRun], most: u64) -> Vec<LineRun> {
        let with_code = combined(&self.emitted, unemitted, either);
        combined(&self.counts, &with_code, |count, has_code| {
            has_code.and(count).map(|count| count.min(most))
        })
    }
}

fn either(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    [one, other]
        .into_iter()
        .flatten()
        .reduce(u64::saturating_add)
}

fn combined(
    one: &[LineRun],
    other: &[LineRun],
    combine: impl Fn(Option<u64>, Option<u64>) -> Option<u64>,
) -> Vec<LineRun> {
    let runs = one.iter().chain(other);
    let mut edges = Vec::from_iter(runs.flat_map(|run| [run.first, run.last + 1]));
    edges.sort();
    edges.dedup();
    let mut runs = Vec::new();
    for &[first, next] in edges.array_windows() {
        if let Some(count) = combine(
            LineRun::count_in(one, first),
            LineRun::count_in(other, first),
        ) {
            let last = next - 1;
            LineRun { first, last, count }.append_to(&mut runs);
        }
    }
    runs
}
