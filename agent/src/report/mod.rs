//! From output folders to something to look at. LLVM's own tools do the merging and the coverage.

mod binaries;
mod coverage;
mod hottest;
mod index;
mod inputs;
mod merge;
mod notes;
mod options;
mod output;
mod summary;
mod target;
mod tools;

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

pub(crate) use self::options::{Product, Sources};
pub(crate) use self::output::write;
use self::target::{Results, TargetReport};
use self::tools::Tools;
use crate::format::HOST;
use crate::process::open_regular;
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    targets: Vec<TargetReport>,
    #[serde(flatten)]
    pub(crate) results: Results,
}

impl Report {
    pub(crate) fn make(
        folders: &[PathBuf],
        product: Product<'_>,
        sources: &Sources,
        shows_progress: bool,
    ) -> anyhow::Result<Self> {
        let tools = Tools::find(&sources.llvm, shows_progress)?;
        let mut report = Self {
            version: JSON_VERSION,
            targets: Vec::new(),
            results: Results::default(),
        };
        for object in &sources.object {
            open_regular(object).with_context(|| format!("cannot open {}", Text::of(object)))?;
        }
        let is_wanted = |target: &str| {
            let names = |wanted: &String| {
                wanted.eq_ignore_ascii_case(target)
                    || (wanted.eq_ignore_ascii_case("device") && target != HOST)
            };
            sources.target.is_empty() || sources.target.iter().any(names)
        };
        let targets = inputs::gather(folders, is_wanted, &mut report.results.notes);
        if targets.is_empty() && report.results.notes.errors.is_empty() {
            (report.results.notes).problem(
                "there is no profile to report; `profdrain inspect DIR` lists what a folder holds",
            );
        }
        for target in &targets {
            let part = report.results.add(target, product, sources, &tools)?;
            report.targets.push(part);
        }
        if let Product::Html(folder) = product
            && report.has_coverage()
        {
            let page = index::page(&report.targets, &report.results.notes);
            (report.results.written).push(write(&folder.join("index.html"), |path| {
                fs::write(path, page)
            })?);
        }
        if matches!(product, Product::Html(_) | Product::Lcov)
            && !report.has_coverage()
            && report.results.notes.errors.is_empty()
        {
            report
                .results
                .notes
                .problem("there is no coverage to export");
        }
        Ok(report)
    }

    fn has_coverage(&self) -> bool {
        self.targets.iter().any(|target| target.coverage.is_some())
    }

    /// Notes each target whose line coverage is below `least` percent.
    pub(crate) fn require(&mut self, least: f64) {
        if !self.has_coverage() {
            self.results
                .notes
                .problem("there is no line coverage to compare with --fail-under");
        }
        for target in &self.targets {
            let lines = target.coverage.as_ref().map(|it| it.totals.lines);
            if let Some(lines) = lines.filter(|lines| lines.percent().unwrap_or(0.0) < least) {
                self.results.notes.problem(format!(
                    "line coverage of {} is {}, below the {least}% of --fail-under",
                    target.target,
                    lines.shown_percent()
                ));
            }
        }
    }
}
