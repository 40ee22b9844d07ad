//! The coverage of each source file of one compilation target.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::branches::{Branch, branches};
use super::correction::Marks;
use super::instance::Instance;
use super::line_sum::LineSum;
use super::lines::{LineRun, line_runs};
use super::region::Span;
use super::segments::{Segment, segments};
use super::summary::Summary;

#[derive(Debug, Default)]
pub(crate) struct Coverage {
    /// Sorted by the bytes of their paths.
    pub(crate) files: Vec<FileCoverage>,
    pub(crate) totals: Summary,
    /// Whether any of its files has.
    pub(crate) has_bounds: bool,
}

#[derive(Debug)]
pub(crate) struct FileCoverage {
    pub(crate) path: PathBuf,
    /// The sum over its functions, as `llvm-cov` has it. So the lines of a macro's definition are
    /// not in it, and a line that two functions share is in it twice.
    pub(crate) summary: Summary,
    /// The lines that have code, in order.
    pub(crate) runs: Vec<LineRun>,
    /// The counts within lines, in order.
    pub(crate) segments: Vec<Segment>,
    /// In the order of the text.
    pub(crate) branches: Vec<Branch>,
    /// Each instantiation of those that are defined here, in the order of the builds.
    pub(crate) functions: Vec<FunctionCoverage>,
    /// The lines at which a thread was when its process was last read, in order.
    pub(crate) in_flight: Vec<u32>,
    /// Whether a function in it may have been in flight at an unknown line, so that some counts are
    /// only bounds.
    pub(crate) has_bounds: bool,
}

#[derive(Debug)]
pub(crate) struct FunctionCoverage {
    /// Mangled. A local one may start with `FILE:` or `FILE;`.
    pub(crate) name: Vec<u8>,
    /// Its first region. The instantiations of one template start at one position.
    pub(crate) span: Span,
    pub(crate) calls: u64,
    pub(crate) summary: Summary,
}

impl Coverage {
    pub(crate) fn of(mut files: Vec<FileCoverage>) -> Self {
        files.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
        let totals = (files.iter().map(|it| it.summary)).fold(Summary::default(), Summary::plus);
        let has_bounds = files.iter().any(|it| it.has_bounds);
        Self {
            files,
            totals,
            has_bounds,
        }
    }
}

impl FileCoverage {
    /// `instances` are those that have any region in the file with this index. It has a `sum` if
    /// they are of several builds.
    pub(super) fn new(
        path: PathBuf,
        file: usize,
        instances: &[&Instance],
        sum: Option<&LineSum>,
    ) -> Self {
        let mut functions = Vec::new();
        let mut templates = BTreeMap::<_, Summary>::new();
        let mut marks = Marks::default();
        for instance in instances {
            marks.has_bounds |= instance.marks.has_bounds;
            let Some(start) = instance.start().filter(|_| instance.main_file() == file) else {
                continue;
            };
            marks.add(&instance.marks);
            let (function, summary) = (instance.function(), instance.summary());
            let best = templates.entry(start).or_default();
            *best = best.best(summary);
            let built_as = &instance.mapping.files[function.files[0] as usize];
            let name = (function.name.strip_prefix(built_as.as_os_str().as_bytes()))
                .and_then(|rest| rest.strip_prefix(b":").or(rest.strip_prefix(b";")));
            functions.push(FunctionCoverage {
                name: name.unwrap_or(&function.name).into(),
                span: function.regions[function.entry()].span,
                calls: instance.calls(),
                summary,
            });
        }
        let (segments, mut runs) = sweep(file, instances);
        if let Some(sum) = sum {
            let mut unemitted = instances.to_vec();
            unemitted.retain(|it| it.function().is_placeholder());
            runs = sum.finish(&sweep(file, &unemitted).1, most_of(instances));
        }
        Self {
            path,
            summary: (templates.into_values()).fold(Summary::default(), Summary::plus),
            runs,
            branches: branches(file, instances),
            segments,
            functions,
            in_flight: marks.lines.into_iter().collect(),
            has_bounds: marks.has_bounds,
        }
    }

    /// The number and the count of each line that has code.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (u32, u64)> {
        (self.runs.iter()).flat_map(|run| (run.first..=run.last).map(|line| (line, run.count)))
    }

    /// None if the line has no code.
    pub(crate) fn count_of(&self, line: u32) -> Option<u64> {
        LineRun::count_in(&self.runs, line)
    }
}

/// The counts within lines and of lines, as if `instances` were all of one build.
fn sweep(file: usize, instances: &[&Instance]) -> (Vec<Segment>, Vec<LineRun>) {
    let (mut regions, mut marks) = (Vec::new(), Marks::default());
    for instance in instances {
        for (own, _) in (0..).zip(&instance.files).filter(|it| *it.1 == file) {
            regions.extend(instance.counted_in(own));
        }
        if instance.main_file() == file {
            marks.add(&instance.marks);
        }
    }
    let (mut segments, most) = (segments(marks.split(regions)), most_of(instances));
    for count in segments.iter_mut().filter_map(|it| it.count.as_mut()) {
        *count = most.min(*count);
    }
    let raw_version = instances.iter().map(|it| it.raw_version).max();
    let runs = line_runs(&segments, raw_version.unwrap_or(0));
    (segments, runs)
}

fn most_of(instances: &[&Instance]) -> u64 {
    match instances.iter().all(|it| it.has_byte_counters) {
        true => 1,
        false => u64::MAX,
    }
}

/// `instances` are all that one build has in the file with this index.
pub(super) fn add_lines(sum: &mut LineSum, file: usize, instances: &[&Instance]) {
    let (_, all) = sweep(file, instances);
    let mut emitted = instances.to_vec();
    emitted.retain(|it| !it.function().is_placeholder());
    match emitted.len() == instances.len() {
        true => sum.add(&all, &all),
        false => sum.add(&all, &sweep(file, &emitted).1),
    }
}
