//! LLVM's tools at work on a report.

use crate::llvm::{self, Llvm};
use anyhow::Context;
use indicatif::ProgressBar;
use std::borrow::Cow;
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::TempDir;

/// The tools, and a place for what they make on the way.
pub(super) struct Tools {
    installed: Vec<Llvm>,
    folder: TempDir,
    files_made: Cell<usize>,
    progress: ProgressBar,
}

impl Tools {
    pub(super) fn find(folders: &[PathBuf], shows_progress: bool) -> anyhow::Result<Self> {
        let progress = match shows_progress {
            true => ProgressBar::new_spinner().with_message("reading manifests"),
            false => ProgressBar::hidden(),
        };
        progress.enable_steady_tick(Duration::from_millis(100));
        Ok(Self {
            folder: TempDir::with_prefix("profdrain-")
                .context("cannot make a temporary folder; set TMPDIR")?,
            installed: llvm::find(folders),
            files_made: Cell::new(0),
            progress,
        })
    }

    pub(super) fn installed(&self) -> &[Llvm] {
        &self.installed
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn new_file(&self, extension: &str) -> PathBuf {
        self.files_made.update(|made| made + 1);
        (self.folder.path()).join(format!("{}.{extension}", self.files_made.get()))
    }

    pub(super) fn step(&self, doing: impl Into<Cow<'static, str>>) {
        self.progress.set_message(doing);
    }
}

impl Drop for Tools {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}
