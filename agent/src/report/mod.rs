//! From output folders to something to look at. LLVM's own tools do the merging and the coverage.

mod binaries;
mod coverage;
mod hottest;
mod index;
mod inputs;
pub(crate) mod llvm;
mod merge;
mod summary;
mod target;

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use indexmap::IndexSet;
use indicatif::ProgressBar;
use serde::{Serialize, Serializer};
use tempfile::TempDir;

pub(crate) use self::binaries::open_regular;
use self::coverage::Coverage;
use self::hottest::HotFunction;
use self::llvm::Llvm;
pub(crate) use self::merge::read_profile;
use crate::store::HOST;
use crate::text::Text;

const JSON_VERSION: u32 = 1;

/// What to make besides the summary.
#[derive(Clone, Copy)]
pub(crate) enum Product<'a> {
    Summary,
    Lcov,
    Html(&'a Path),
    Profdata(&'a Path),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Finding things")]
pub(crate) struct Sources {
    /// Report only this target: host, device, or a GPU such as gfx90a
    #[arg(long, value_name = "NAME")]
    target: Vec<String>,
    /// Use only the llvm-profdata and llvm-cov in this folder or its bin; may be repeated
    #[arg(long, value_name = "DIR")]
    llvm: Vec<PathBuf>,
    /// A binary that is no longer where it ran; may be repeated
    #[arg(long, value_name = "FILE")]
    object: Vec<PathBuf>,
    /// Sources that were built in FROM are now in TO
    #[arg(long, value_name = "FROM,TO", value_parser = two_paths)]
    path_equivalence: Option<(String, String)>,
    /// Leave out the source files whose paths match; may be repeated
    #[arg(long, value_name = "REGEX")]
    ignore_filename_regex: Vec<String>,
}

fn two_paths(text: &str) -> Result<(String, String), &'static str> {
    let paths = text
        .split_once(',')
        .map(|(from, to)| (from.into(), to.into()));
    paths.ok_or("give two paths with a comma between them")
}

/// What the user must be told, each thing once.
#[derive(Default, Serialize)]
pub(crate) struct Notes {
    /// Something that was asked for is missing from the report.
    pub(crate) errors: IndexSet<String>,
    pub(crate) warnings: IndexSet<String>,
}

impl Notes {
    fn problem(&mut self, text: impl Display) {
        self.errors.insert(text.to_string());
    }

    fn remark(&mut self, text: impl Display) {
        self.warnings.insert(text.to_string());
    }
}

#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    targets: Vec<TargetReport>,
    /// The files to open.
    pub(crate) written: Vec<String>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
    #[serde(skip)]
    pub(crate) lcov: Vec<u8>,
}

#[derive(Serialize)]
struct TargetReport {
    target: String,
    processes: usize,
    modules: usize,
    coverage: Option<Coverage>,
    /// Of the modules that `coverage` does not include.
    hottest: Vec<HotFunction>,
}

/// The tools, and a place for what they make on the way.
struct Workshop {
    tools: Vec<Llvm>,
    folder: TempDir,
    files_made: Cell<usize>,
    progress: ProgressBar,
}

impl Workshop {
    fn new_file(&self, extension: &str) -> PathBuf {
        self.files_made.update(|made| made + 1);
        (self.folder.path()).join(format!("{}.{extension}", self.files_made.get()))
    }

    fn step(&self, doing: impl Into<Cow<'static, str>>) {
        self.progress.set_message(doing);
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}

impl Report {
    pub(crate) fn make(
        folders: &[PathBuf],
        product: Product<'_>,
        sources: &Sources,
        shows_progress: bool,
    ) -> anyhow::Result<Self> {
        let progress = match shows_progress {
            true => ProgressBar::new_spinner().with_message("reading manifests"),
            false => ProgressBar::hidden(),
        };
        progress.enable_steady_tick(Duration::from_millis(100));
        let workshop = Workshop {
            folder: TempDir::with_prefix("profdrain-")
                .context("cannot make a temporary folder; set TMPDIR")?,
            tools: llvm::find(&sources.llvm),
            files_made: Cell::new(0),
            progress,
        };
        let mut report = Self {
            version: JSON_VERSION,
            targets: Vec::new(),
            written: Vec::new(),
            notes: Notes::default(),
            lcov: Vec::new(),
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
        let targets = inputs::gather(folders, is_wanted, &mut report.notes);
        if targets.is_empty() && report.notes.errors.is_empty() {
            (report.notes).problem(
                "there is no profile to report; `profdrain inspect DIR` lists what a folder holds",
            );
        }
        for target in &targets {
            report.add(target, product, sources, &workshop)?;
        }
        if let Product::Html(folder) = product
            && report.has_coverage()
        {
            let page = index::page(&report);
            (report.written).push(write(&folder.join("index.html"), |path| {
                fs::write(path, page)
            })?);
        }
        if matches!(product, Product::Html(_) | Product::Lcov)
            && !report.has_coverage()
            && report.notes.errors.is_empty()
        {
            report.notes.problem("there is no coverage to export");
        }
        Ok(report)
    }

    fn has_coverage(&self) -> bool {
        self.targets.iter().any(|target| target.coverage.is_some())
    }

    /// Notes each target whose line coverage is below `least` percent.
    pub(crate) fn require(&mut self, least: f64) {
        if !self.has_coverage() {
            self.notes
                .problem("there is no line coverage to compare with --fail-under");
        }
        for target in &self.targets {
            let lines = target.coverage.as_ref().map(|it| it.totals.lines);
            if let Some(lines) = lines.filter(|lines| lines.percent().unwrap_or(0.0) < least) {
                self.notes.problem(format!(
                    "line coverage of {} is {}, below the {least}% of --fail-under",
                    target.target,
                    lines.shown_percent()
                ));
            }
        }
    }
}

/// Makes a file and its folder, and returns its path as text.
pub(crate) fn write<T>(
    path: &Path,
    fill: impl FnOnce(&Path) -> std::io::Result<T>,
) -> anyhow::Result<String> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fill(path))
        .map_err(|cause| {
            anyhow::anyhow!(
                "cannot write {}: {cause}; choose another place with -o",
                Text::of(path)
            )
        })?;
    Ok(path.to_string_lossy().into_owned())
}

fn lossy<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}
