//! Cutting a file's coverage down to some of its lines.

use std::collections::BTreeMap;

use crate::coverage::{FileCoverage, Summary};
use crate::report::line_set::LineSet;

/// Keeps the branches and regions that start on `lines`, and the functions that have any of them.
/// MC/DC is known only by function, so none is left.
pub(super) fn narrow(file: &mut FileCoverage, lines: &LineSet) {
    let mut summary = Summary::default();
    for mut run in std::mem::take(&mut file.runs) {
        for stretch in lines.within(run.first, run.last) {
            (run.first, run.last) = stretch;
            summary.lines.note(run.lines(), run.count != 0);
            file.runs.push(run);
        }
    }
    file.in_flight.retain(|&line| lines.contains(line));
    file.branches
        .retain(|it| lines.contains(it.span.start.line));
    for count in file.branches.iter().flat_map(|it| it.outcomes).flatten() {
        summary.branches.note(1, count != 0);
    }
    let regions = (file.segments.iter()).filter(|it| it.is_entry && lines.contains(it.start.line));
    for count in regions.filter_map(|it| it.count) {
        summary.regions.note(1, count != 0);
    }
    (file.functions)
        .retain(|it| (lines.within(it.span.start.line, it.span.end.line).next()).is_some());
    // The instantiations of a template are one function.
    let mut has_run = BTreeMap::<_, bool>::new();
    for function in &file.functions {
        *has_run.entry(function.span.start).or_default() |= function.calls != 0;
    }
    (has_run.into_values()).for_each(|has_run| summary.functions.note(1, has_run));
    file.summary = summary;
}
