//! `--diff`: the lines that have run in only one of two reports.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::line_set::LineSet;
use super::notes::Notes;
use super::output::lossy;
use crate::coverage::{Coverage, FileCoverage};
use crate::text::Text;

#[derive(Serialize)]
pub(super) struct FileDifference {
    #[serde(serialize_with = "lossy")]
    pub(super) path: PathBuf,
    pub(super) newly_covered: LineSet,
    /// Lines that have code in both, and have run only in the base.
    pub(super) no_longer_covered: LineSet,
}

impl FileDifference {
    fn has_lines(&self) -> bool {
        !self.newly_covered.is_empty() || !self.no_longer_covered.is_empty()
    }
}

/// The files of `coverage` that differ, in its order.
pub(super) fn difference(
    coverage: &Coverage,
    base: Option<&Coverage>,
    notes: &mut Notes,
) -> Vec<FileDifference> {
    let bases = base.iter().flat_map(|it| &it.files);
    let bases: HashMap<_, _> = bases.map(|it| (&it.path, it)).collect();
    if !bases.is_empty()
        && let Some(first) = coverage.files.first()
        && !coverage.files.iter().any(|it| bases.contains_key(&it.path))
    {
        notes.remark(format!(
            "the base of --diff has no source file of this report, such as {}; if it was built \
             elsewhere, give --path-equivalence FROM,TO",
            Text::of(&first.path)
        ));
    }
    let compare = |file: &FileCoverage| {
        let base = bases.get(&file.path);
        if base.is_some_and(|base| has_moved(file, base)) {
            notes.remark(format!(
                "{} has changed since the base of --diff, and its lines are compared by number",
                Text::of(&file.path)
            ));
        }
        let before = base.map(|it| LineSet::covered(it)).unwrap_or_default();
        FileDifference {
            path: file.path.clone(),
            newly_covered: LineSet::covered(file).without(&before),
            no_longer_covered: LineSet::missing(file).shared(&before),
        }
    };
    (coverage.files.iter().map(compare))
        .filter(FileDifference::has_lines)
        .collect()
}

/// Forgets the lines that `coverage` does not have.
pub(super) fn narrow_differences(differences: &mut Vec<FileDifference>, coverage: &Coverage) {
    let files: HashMap<_, _> = coverage.files.iter().map(|it| (&it.path, it)).collect();
    differences.retain_mut(|it| {
        files.get(&it.path).is_some_and(|file| {
            it.newly_covered = it.newly_covered.shared(&LineSet::covered(file));
            it.no_longer_covered = it.no_longer_covered.shared(&LineSet::missing(file));
            it.has_lines()
        })
    });
}

/// Whether a function that both have is on other lines.
fn has_moved(file: &FileCoverage, base: &FileCoverage) -> bool {
    let mut places = HashMap::<_, HashSet<_>>::new();
    for function in &base.functions {
        let lines = (function.span.start.line, function.span.end.line);
        places.entry(&function.name).or_default().insert(lines);
    }
    file.functions.iter().any(|function| {
        let lines = (function.span.start.line, function.span.end.line);
        (places.get(&function.name)).is_some_and(|places| !places.contains(&lines))
    })
}
