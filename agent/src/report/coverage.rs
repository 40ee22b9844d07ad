//! From the builds of one target to its coverage.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use regex::bytes::RegexSet;
use serde::{Serialize, Serializer};

use super::build::Build;
use super::flight;
use super::folders::Profile;
use super::line_set::LineSet;
use super::notes::Notes;
use super::options::Sources;
use crate::coverage::{self, Coverage, Summary, Tally};
use crate::symbolize::profile_name;
use crate::table::counted;
use crate::text::Text;

/// Takes the builds one at a time, so that only one's counters are in memory.
pub(super) struct Evaluation<'a> {
    sources: &'a Sources,
    ignored_paths: RegexSet,
    /// By where they are now.
    ignored_files: HashSet<PathBuf>,
    /// None until a build has a mapping.
    tally: Option<Tally>,
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(sources: &'a Sources) -> anyhow::Result<Self> {
        Ok(Self {
            ignored_paths: RegexSet::new(sources.ignored_paths())
                .context("cannot use --ignore-filename-regex")?,
            sources,
            ignored_files: HashSet::new(),
            tally: None,
        })
    }

    /// Adds what `profiles` have run, which may be any of the build's, or none.
    pub(super) fn add(&mut self, build: &Build, profiles: &[Profile], notes: &mut Notes) {
        let Some(mapping) = &build.mapping else {
            return;
        };
        let sum = build.sum(profiles, notes);
        let counted = coverage::Build {
            mapping,
            version: build.version,
            places: &build.places,
            counters: &sum.counters,
            bitmap: &sum.bitmap,
            corrections: &flight::corrections(build, mapping, profiles),
        };
        let locate = |built_as: &Path| {
            let local = self.sources.local_path(built_as);
            let is_ignored = |path: &Path| self.ignored_paths.is_match(path.as_os_str().as_bytes());
            if is_ignored(built_as) || is_ignored(&local) {
                self.ignored_files.insert(local.clone());
            }
            local
        };
        let misfits = self.tally.get_or_insert_default().add(counted, locate);
        if let Some(first) = misfits.first() {
            notes.remark(mismatch(&build.name, misfits.len(), &first.name));
        }
    }

    /// None if no build had a mapping.
    pub(super) fn finish(self) -> Option<Coverage> {
        Some((self.tally?).finish(|path| !self.ignored_files.contains(path)))
    }
}

fn mismatch(module: &str, functions: usize, example: &[u8]) -> String {
    format!(
        "left out {} of {module}, such as {}, whose counters do not fit the coverage mapping \
         (llvm-cov calls this \"mismatched data\"); the linker kept the code of one definition and \
         the mapping of another, so build every unit from the same headers, macros and flags",
        counted(functions, "function", "functions"),
        Text::of(&profile_name(example))
    )
}

/// What `--json` has of a target's coverage.
pub(super) fn serialize<S: Serializer>(
    coverage: &Option<Coverage>,
    out: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct File<'a> {
        path: String,
        summary: Summary,
        missing_lines: LineSet,
        in_flight: &'a [u32],
        has_bounds: bool,
    }
    #[derive(Serialize)]
    struct Files<'a> {
        files: Vec<File<'a>>,
        totals: Summary,
        has_bounds: bool,
    }
    let shown = coverage.as_ref().map(|coverage| {
        let files = coverage.files.iter().map(|file| File {
            path: file.path.to_string_lossy().into(),
            summary: file.summary,
            missing_lines: LineSet::missing(file),
            in_flight: &file.in_flight,
            has_bounds: file.has_bounds,
        });
        Files {
            files: files.collect(),
            totals: coverage.totals,
            has_bounds: coverage.has_bounds,
        }
    });
    shown.serialize(out)
}
