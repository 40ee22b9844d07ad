//! `--which-tests`: the tests that ran one line.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use console::style;
use indicatif::HumanCount;
use serde::Serialize;

use super::export::column::Column;
use super::notes::Notes;
use super::output::lossy;
use crate::table::counted;
use crate::text::Text;

#[derive(Clone)]
pub(super) struct LineQuery {
    /// A whole path, or its end.
    file: PathBuf,
    line: u32,
}

#[derive(Serialize)]
pub(super) struct LineAnswer {
    #[serde(serialize_with = "lossy")]
    path: PathBuf,
    line: u32,
    target: String,
    count: u64,
    tests: Vec<String>,
}

impl FromStr for LineQuery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let query = text.rsplit_once(':').and_then(|(file, line)| {
            let line = line.parse().ok().filter(|_| !file.is_empty())?;
            let file = file.into();
            Some(Self { file, line })
        });
        query.ok_or("give a file and a line, as in src/main.c:42")
    }
}

impl LineQuery {
    /// One for each file that matches, in each compilation target in which the line has code.
    pub(super) fn answers(&self, columns: &[Column<'_>], notes: &mut Notes) -> Vec<LineAnswer> {
        let (line, real) = (self.line, self.file.canonicalize().ok());
        let (mut answers, mut has_file) = (Vec::new(), false);
        for column in columns {
            let files = column.coverage.files.iter();
            for file in
                files.filter(|it| it.path.ends_with(&self.file) || real.as_ref() == Some(&it.path))
            {
                has_file = true;
                let tests = column.tests.iter().flat_map(|it| it.in_file(&file.path));
                let tests = tests.filter(|it| it.1.contains(line));
                answers.extend(file.count_of(line).map(|count| LineAnswer {
                    path: file.path.clone(),
                    line,
                    target: column.target.into(),
                    count,
                    tests: tests.map(|it| it.0.into()).collect(),
                }));
            }
        }
        let file = Text::of(&self.file);
        if !has_file {
            notes.problem(format!(
                "no source file of the report has a path that ends with {file}"
            ));
        } else if answers.is_empty() {
            notes.problem(format!("line {line} of {file} has no code"));
        }
        answers
    }
}

impl fmt::Display for LineAnswer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = style(format!("{}:{}", Text::of(&self.path), self.line)).bold();
        let (count, tests) = (
            HumanCount(self.count),
            counted(self.tests.len(), "test", "tests"),
        );
        writeln!(
            out,
            "{place} on {}: count {count}, from {tests}",
            self.target
        )?;
        (self.tests.iter()).try_for_each(|test| writeln!(out, "  {}", Text::of(test)))
    }
}
