//! What the user has asked for.

use std::path::{Path, PathBuf};

use super::line_query::LineQuery;
use super::selection::Selection;
use super::thresholds::Thresholds;

/// The sources of the standard library, as its builders and rustup name them, and those that cargo
/// has fetched. Cargo's home can be anywhere, so its folders are known by the hashes in their names.
const RUST_DEPENDENCIES: [&str; 4] = [
    "^/rustc/[0-9a-f]{40}/|^/rust/deps/",
    "/lib/rustlib/src/",
    "/registry/src/[^/]+-[0-9a-f]{16}/",
    "/git/checkouts/[^/]+-[0-9a-f]{16}/",
];

/// What to make besides the summary.
#[derive(Clone, Copy)]
pub(crate) enum Product<'a> {
    Summary,
    Lcov,
    Cobertura,
    Html(&'a Path),
    Profdata(&'a Path),
}

#[derive(clap::Args)]
pub(crate) struct Request {
    #[command(flatten)]
    pub(super) questions: Questions,
    #[command(flatten)]
    pub(super) thresholds: Thresholds,
    #[command(flatten)]
    pub(super) selection: Selection,
    #[command(flatten)]
    pub(super) sources: Sources,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to show")]
pub(super) struct Questions {
    /// List each file's lines that did not run
    #[arg(short = 'm', long)]
    pub(super) show_missing_lines: bool,
    /// With --json, also give the count of each stretch of each line
    #[arg(long, conflicts_with = "patch")]
    pub(super) segments: bool,
    /// Also work out what each test ran; a test is a label, or else a command line
    #[arg(long)]
    pub(super) by_test: bool,
    /// Print only the tests that ran this line; may be repeated
    #[arg(long, value_name = "FILE:LINE")]
    pub(super) which_tests: Vec<LineQuery>,
    /// Show the lines that are newly covered, or no longer, against this folder or bucket; may be repeated
    #[arg(long, value_name = "BASE")]
    pub(super) diff: Vec<PathBuf>,
    /// Report only the lines that this unified diff adds or changes; - is stdin
    #[arg(long, value_name = "FILE")]
    pub(super) patch: Option<PathBuf>,
    /// Where the patch's paths start [default: the top of the git work tree, or the current folder]
    #[arg(long, value_name = "DIR", requires = "patch")]
    pub(super) patch_root: Option<PathBuf>,
}

impl Request {
    /// A flag that is given, and whose answer would be nowhere in a format that has no coverage.
    pub(crate) fn flag_for_coverage(&self) -> Option<&'static str> {
        let flags = [
            ("--fail-under", self.thresholds.are_set()),
            ("--patch", self.questions.patch.is_some()),
        ];
        first_given(flags).or(self.flag_for_summary())
    }

    /// A flag that is given, and whose answer would be nowhere in an lcov or Cobertura file.
    pub(crate) fn flag_for_summary(&self) -> Option<&'static str> {
        first_given([
            ("--show-missing-lines", self.questions.show_missing_lines),
            ("--by-test", self.questions.by_test),
            ("--which-tests", !self.questions.which_tests.is_empty()),
            ("--diff", !self.questions.diff.is_empty()),
        ])
    }

    pub(crate) fn wants_segments(&self) -> bool {
        self.questions.segments
    }

    pub(crate) fn chooses_runs(&self) -> bool {
        self.selection.is_set()
    }
}

fn first_given<const N: usize>(flags: [(&'static str, bool); N]) -> Option<&'static str> {
    (flags.into_iter()).find_map(|(flag, is_given)| is_given.then_some(flag))
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Finding things")]
pub(super) struct Sources {
    /// Report only this target: host, device, or a GPU such as gfx90a
    #[arg(long, value_name = "NAME")]
    pub(super) target: Vec<String>,
    /// For profdata, use only the llvm-profdata in this folder or its bin; may be repeated
    #[arg(long, value_name = "DIR")]
    pub(super) llvm: Vec<PathBuf>,
    /// A binary that is no longer where it ran; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(super) object: Vec<PathBuf>,
    /// Sources that were built in FROM are now in TO
    #[arg(long, value_name = "FROM,TO", value_parser = two_paths)]
    pub(super) path_equivalence: Option<(String, String)>,
    /// Leave out the source files whose paths match; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub(super) ignore_filename_regex: Vec<String>,
    /// Leave out the sources of the Rust toolchain, and of crates from a registry or from git
    #[arg(long)]
    pub(super) ignore_rust_deps: bool,
    /// This and the next do not hold for the base of `--diff`.
    #[arg(skip)]
    pub(super) selection: Selection,
    #[arg(skip)]
    pub(super) is_by_test: bool,
}

fn two_paths(text: &str) -> Result<(String, String), &'static str> {
    let paths = text
        .split_once(',')
        .map(|(from, to)| (from.into(), to.into()));
    paths.ok_or("give two paths with a comma between them")
}

impl Sources {
    /// Regular expressions for the source files that are left out.
    pub(super) fn ignored_paths(&self) -> impl Iterator<Item = &str> {
        let of_rust = (RUST_DEPENDENCIES.into_iter()).filter(|_| self.ignore_rust_deps);
        let given = self.ignore_filename_regex.iter().map(String::as_str);
        given.filter(|it| is_usable(it)).chain(of_rust)
    }

    /// As in `llvm-cov`, these leave out nothing.
    pub(super) fn unusable_patterns(&self) -> impl Iterator<Item = &String> {
        self.ignore_filename_regex
            .iter()
            .filter(|it| !is_usable(it))
    }

    pub(super) fn local_path(&self, built_as: &Path) -> PathBuf {
        let moved = self
            .path_equivalence
            .as_ref()
            .and_then(|(from, to)| Some(Path::new(to).join(built_as.strip_prefix(from).ok()?)));
        moved.unwrap_or_else(|| built_as.into())
    }
}

fn is_usable(pattern: &str) -> bool {
    !pattern.is_empty() && regex::bytes::Regex::new(pattern).is_ok()
}
