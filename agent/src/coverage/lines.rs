//! From segments to a count for each line.

use super::segments::Segment;

/// Lines that follow each other and have one count. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LineRun {
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) count: u64,
}

impl LineRun {
    pub(crate) fn lines(self) -> u64 {
        u64::from(self.last - self.first) + 1
    }

    /// None if the line has no code.
    pub(super) fn count_in(runs: &[Self], line: u32) -> Option<u64> {
        let run = runs.get(runs.partition_point(|it| it.last < line))?;
        (run.first <= line).then_some(run.count)
    }

    pub(super) fn append_to(self, runs: &mut Vec<Self>) {
        match runs.last_mut() {
            _ if self.first > self.last => {}
            Some(run) if run.last + 1 == self.first && run.count == self.count => {
                run.last = self.last;
            }
            _ => runs.push(self),
        }
    }
}

/// The lines that have code. A line's count is the largest among the segment that reaches into it
/// and the regions that start on it.
pub(super) fn line_runs(segments: &[Segment], raw_version: u32) -> Vec<LineRun> {
    let mut runs: Vec<LineRun> = Vec::new();
    let mut add = |first, last, count| LineRun { first, last, count }.append_to(&mut runs);
    let mut previous: Option<&Segment> = None;
    for on_line in segments.chunk_by(|one, next| one.start.line == next.start.line) {
        let line = on_line[0].start.line;
        let carried = previous.and_then(|it| it.count);
        if let Some((previous, count)) = previous.zip(carried) {
            add(previous.start.line + 1, line - 1, count);
        }
        let entries = || (on_line.iter().filter(|it| it.is_entry)).filter(|it| it.count.is_some());
        let started = entries()
            .filter(|it| !it.is_gap)
            .filter_map(|it| it.count)
            .max();
        let starts_skipped = on_line[0].is_entry && on_line[0].count.is_none();
        // Before LLVM 18, a line that starts with something skipped has no count at all.
        let has_code = (!starts_skipped && carried.or(started).is_some())
            || (raw_version >= 9 && entries().next().is_some());
        if has_code {
            add(line.max(1), line, carried.max(started).unwrap_or(0));
        }
        previous = on_line.last();
    }
    runs
}
