//! From output folders to something to look at. Only a `.profdata` is made by LLVM's tools.

mod binaries;
mod build;
mod coverage;
mod export;
mod hottest;
mod index;
mod inputs;
mod merge;
mod notes;
mod options;
mod output;
mod stored;
mod sum;
mod summary;
mod target;
mod tools;

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

use self::hottest::{HotFunction, most_sampled};
pub(crate) use self::options::{Product, Sources};
pub(crate) use self::output::write;
use self::target::{Results, TargetReport};
use self::tools::Progress;
use crate::format::HOST;
use crate::process::open_regular;
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    targets: Vec<TargetReport>,
    /// The functions with the most samples in the profiles that `sample` wrote.
    sampled: Vec<HotFunction>,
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
        let progress = Progress::start(shows_progress);
        let mut report = Self {
            version: JSON_VERSION,
            targets: Vec::new(),
            sampled: Vec::new(),
            results: Results::default(),
        };
        for object in &sources.object {
            open_regular(object).with_context(|| format!("cannot open {}", Text::of(object)))?;
        }
        let is_named = |name: &str| {
            sources
                .target
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        let is_wanted = |target: &str| {
            sources.target.is_empty() || is_named(target) || (target != HOST && is_named("device"))
        };
        let notes = &mut report.results.notes;
        let inputs::Inputs {
            mut targets,
            sample_profiles,
        } = inputs::gather(folders, is_wanted, notes);
        if !matches!(product, Product::Profdata(_)) {
            stored::attach(&mut targets, is_named, notes);
        }
        targets.retain(|target| is_wanted(&target.name));
        match product {
            _ if sample_profiles.is_empty() || !is_wanted(HOST) => {}
            Product::Summary => report.sampled = most_sampled(&sample_profiles, notes),
            _ => notes.remark(
                "sample profiles are for -fprofile-sample-use as they are, and only the summary shows them",
            ),
        }
        if targets.is_empty() && report.sampled.is_empty() && notes.errors.is_empty() {
            (report.results.notes).problem(
                "there is no profile to report; `profdrain inspect DIR` lists what a folder holds",
            );
        }
        for target in &targets {
            let part = report.results.add(target, product, sources, &progress)?;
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
