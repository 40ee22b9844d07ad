//! The counts within lines, for `--json --segments`.

use serde::Serialize;

use crate::coverage::Coverage;

/// As `llvm-cov export` has it: line, column, count, and whether there is a count, a region starts,
/// and it is a gap.
type Segment = (u32, u32, u64, bool, bool, bool);

#[derive(Serialize)]
pub(super) struct FileSegments {
    path: String,
    segments: Vec<Segment>,
}

pub(super) fn of(coverage: &Coverage) -> Vec<FileSegments> {
    let files = coverage.files.iter().map(|file| {
        let segments = file.segments.iter().map(|it| {
            let (at, count, has_count) = (it.start, it.count.unwrap_or(0), it.count.is_some());
            (at.line, at.column, count, has_count, it.is_entry, it.is_gap)
        });
        FileSegments {
            path: file.path.to_string_lossy().into(),
            segments: segments.collect(),
        }
    });
    files.collect()
}
