//! Which test has run which lines of one compilation target.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::line_set::LineSet;
use crate::coverage::Coverage;
use crate::format::Identity;

#[derive(Default)]
pub(super) struct ByTest {
    names: Vec<String>,
    /// Each test that has run any of a file, by its index among `names`.
    files: HashMap<PathBuf, Vec<(usize, LineSet)>>,
}

#[derive(Serialize)]
pub(super) struct TestSummary {
    pub(super) name: String,
    /// How many lines it has run.
    pub(super) lines: u64,
    /// How many of those no other test has run.
    pub(super) unique_lines: u64,
}

/// The processes for which this is the same are one test.
pub(super) fn test_name(process: &Identity) -> String {
    let command = (!process.command_line.is_empty()).then(|| process.command_line.join(" "));
    (process.label.clone().or(command))
        .or_else(|| process.executable.clone())
        .unwrap_or_else(|| process.name.clone())
}

impl Serialize for ByTest {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.summaries().serialize(out)
    }
}

impl ByTest {
    pub(super) fn add(&mut self, name: &str, coverage: &Coverage) {
        for file in &coverage.files {
            let ran = LineSet::covered(file);
            if !ran.is_empty() {
                let tests = self.files.entry(file.path.clone()).or_default();
                tests.push((self.names.len(), ran));
            }
        }
        self.names.push(name.into());
    }

    /// Forgets the lines that have not run in `coverage`.
    pub(super) fn narrow_to(&mut self, coverage: &Coverage) {
        let mut all = std::mem::take(&mut self.files);
        for file in &coverage.files {
            let (kept, tests) = (LineSet::covered(file), all.remove(&file.path));
            let tests = (tests.into_iter().flatten()).map(|(test, ran)| (test, ran.shared(&kept)));
            self.files.insert(file.path.clone(), tests.collect());
        }
    }

    pub(super) fn in_file(&self, path: &Path) -> impl Iterator<Item = (&str, &LineSet)> {
        let tests = self.files.get(path).into_iter().flatten();
        tests.map(|(test, ran)| (self.names[*test].as_str(), ran))
    }

    pub(super) fn summaries(&self) -> Vec<TestSummary> {
        let blank = |name: &String| TestSummary {
            name: name.clone(),
            lines: 0,
            unique_lines: 0,
        };
        let mut summaries = Vec::from_iter(self.names.iter().map(blank));
        for tests in self.files.values() {
            let shared = LineSet::in_several(tests.iter().map(|it| &it.1));
            for (test, ran) in tests {
                summaries[*test].lines += ran.len();
                summaries[*test].unique_lines += ran.without(&shared).len();
            }
        }
        summaries
    }
}
