//! The lines of functions that were in flight at a crash, a kill or a fork.

mod bounds;
mod exact;
mod generated;
mod generator;
mod order;

use std::collections::BTreeMap;
use std::fs;

use profdrain_tests::{Build, Compiler, Scratch, Start, source_path};
use serde_json::Value;

use super::{lcov, lines_of, report};

/// A program of `tests/programs/flight`, with no line table yet.
fn build(compiler: Compiler, source: &str) -> Build {
    Build::new(compiler, format!("flight/{source}")).coverage()
}

/// The rest of each line of such a program that has `mark`, by its number.
fn marked(source: &str, mark: &str) -> BTreeMap<usize, String> {
    let text = fs::read_to_string(source_path(format!("flight/{source}"))).unwrap();
    let lines = (1..).zip(text.lines());
    let found = lines.filter_map(|(number, line)| Some((number, line.split_once(mark)?.1.into())));
    found.collect()
}

/// The counts that its comments give, as `// runs 3`.
fn true_counts(source: &str) -> BTreeMap<usize, u64> {
    let count = |rest: String| rest.split(',').next().unwrap().parse().unwrap();
    let lines = marked(source, "// runs ").into_iter();
    lines.map(|(line, rest)| (line, count(rest))).collect()
}

/// What `report` gives for the same lines.
#[track_caller]
fn reported_counts(scratch: &Scratch, source: &str) -> BTreeMap<usize, u64> {
    let (mut counts, wanted) = (
        lines_of(&lcov(scratch), "host", source),
        true_counts(source),
    );
    counts.retain(|line, _| wanted.contains_key(line));
    counts
}

/// What `report --json` has of a file.
#[track_caller]
fn described(scratch: &Scratch, source: &str) -> Value {
    let json = report(scratch).arg("--json").succeed().stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    let files = json["targets"][0]["coverage"]["files"].as_array();
    let is_it = |file: &&Value| file["path"].as_str().unwrap().ends_with(source);
    (files.and_then(|it| it.iter().find(is_it)).cloned()).unwrap_or_else(|| panic!("{json}"))
}

/// Each line has its true count `times` over, and the report knows that.
#[track_caller]
fn assert_exact(scratch: &Scratch, source: &str, times: u64, case: &str) {
    let mut expected = true_counts(source);
    expected.values_mut().for_each(|count| *count *= times);
    assert_eq!(reported_counts(scratch, source), expected, "{case}");
    let file = described(scratch, source);
    assert_eq!(file["has_bounds"], false, "{case}");
    for line in marked(source, ", in flight").into_keys() {
        let listed = file["in_flight"].as_array().unwrap();
        assert!(listed.contains(&line.into()), "{case}: {line} in {file}");
    }
}
