//! The stretches of a line that have code which no compilation target has run.

use std::ops::Range;

use crate::coverage::FileCoverage;

/// As ranges of the bytes of `text`, in order, without the space around each.
pub(super) fn unrun(sides: &[&FileCoverage], line: u32, text: &[u8]) -> Vec<Range<usize>> {
    let mut cuts = vec![0, text.len()];
    for side in sides {
        let from = side.segments.partition_point(|it| it.start.line < line);
        let on_line = (side.segments[from..].iter()).take_while(|it| it.start.line == line);
        cuts.extend(on_line.map(|it| (it.start.column.saturating_sub(1) as usize).min(text.len())));
    }
    cuts.sort_unstable();
    cuts.dedup();
    let count_at = |side: &FileCoverage, offset: usize| {
        side.count_of(line)?;
        let started = (side.segments)
            .partition_point(|it| (it.start.line, it.start.column as usize) <= (line, offset + 1));
        let segment = side.segments[..started].last()?;
        segment.count.filter(|_| !segment.is_gap)
    };
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for piece in cuts.windows(2) {
        if sides.iter().filter_map(|it| count_at(it, piece[0])).max() == Some(0) {
            match stretches.last_mut() {
                Some(last) if last.end == piece[0] => last.end = piece[1],
                _ => stretches.push(piece[0]..piece[1]),
            }
        }
    }
    for stretch in &mut stretches {
        stretch.start = stretch.end - text[stretch.clone()].trim_ascii_start().len();
        stretch.end = stretch.start + text[stretch.clone()].trim_ascii_end().len();
    }
    stretches.retain(|it| !it.is_empty());
    stretches
}
