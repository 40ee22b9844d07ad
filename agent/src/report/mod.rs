//! From output folders and buckets to something to look at. Only a `.profdata` is made by LLVM's tools.

mod binaries;
mod bucket;
mod build;
mod by_test;
mod counted;
mod coverage;
mod difference;
mod export;
mod flight;
mod flight_sum;
mod folders;
mod gathered;
mod hottest;
mod inputs;
mod line_query;
mod line_set;
mod merge;
mod notes;
mod options;
mod output;
mod patch;
mod per_test;
mod processes;
mod profdata;
mod programs;
mod segments;
mod selection;
mod shards;
mod sharing;
mod source_text;
mod stored;
mod sum;
mod sum_folder;
mod summary;
mod survey;
mod target;
mod thresholds;
mod tools;
mod workflow;

use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

use self::gathered::Gathered;
use self::hottest::{HotFunction, most_sampled};
use self::line_query::LineAnswer;
pub(crate) use self::merge::{MergeRequest, merge};
use self::options::Sources;
pub(crate) use self::options::{Product, Request};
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
    /// The answers to `--which-tests`.
    #[serde(skip_serializing_if = "Option::is_none")]
    asked_lines: Option<Vec<LineAnswer>>,
    #[serde(skip)]
    shows_missing_lines: bool,
    #[serde(flatten)]
    pub(crate) results: Results,
}

impl Report {
    fn make(
        inputs: &[PathBuf],
        product: Product<'_>,
        sources: &Sources,
        shows_progress: bool,
    ) -> anyhow::Result<Self> {
        let progress = Progress::start(shows_progress);
        let mut report = Self {
            version: JSON_VERSION,
            targets: Vec::new(),
            sampled: Vec::new(),
            asked_lines: None,
            shows_missing_lines: false,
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
        for pattern in sources.unusable_patterns() {
            notes.remark(format!(
                "--ignore-filename-regex '{}' leaves out nothing, since it is empty or no regular expression",
                Text::of(pattern)
            ));
        }
        let mut gathered = Gathered::read(inputs, sources, &progress, notes)?;
        for manifest in &gathered.folders.manifests {
            inputs::note_losses(manifest, is_wanted, notes);
        }
        let mut targets = inputs::targets(&mut gathered.folders, is_wanted, notes);
        let sample_profiles = Vec::from_iter(gathered.folders.sample_profiles.values().cloned());
        if !matches!(product, Product::Profdata(_)) {
            stored::attach(&mut targets, &sources.object, is_named, notes);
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
            notes.problem(gathered.survey.why_empty(&sources.selection, "report"));
        }
        for target in &targets {
            let mut part = report.results.add(target, product, sources, &progress)?;
            part.has_older_processes = gathered.lacks_earlier_windows;
            report.targets.push(part);
        }
        gathered.hide_temporary_files(&mut report.results.notes);
        Ok(report)
    }
}
