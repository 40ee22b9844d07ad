//! LLVM's tools at work on a `.profdata`, and the sign of progress.

use std::borrow::Cow;
use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use indicatif::ProgressBar;
use tempfile::TempDir;

use crate::llvm::{self, Llvm};

pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn start(is_shown: bool) -> Self {
        if !is_shown {
            return Self(ProgressBar::hidden());
        }
        let spinner = ProgressBar::new_spinner().with_message("reading manifests");
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self(spinner)
    }

    pub(super) fn step(&self, doing: impl Into<Cow<'static, str>>) {
        self.0.set_message(doing);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// The tools, and a place for what they make on the way.
pub(super) struct Tools<'a> {
    pub(super) installed: Vec<Llvm>,
    pub(super) progress: &'a Progress,
    folder: TempDir,
    files_made: Cell<usize>,
}

impl<'a> Tools<'a> {
    pub(super) fn find(folders: &[PathBuf], progress: &'a Progress) -> anyhow::Result<Self> {
        Ok(Self {
            folder: TempDir::with_prefix("profdrain-")
                .context("cannot make a temporary folder; set TMPDIR")?,
            installed: llvm::find(folders),
            files_made: Cell::new(0),
            progress,
        })
    }

    pub(super) fn new_file(&self) -> PathBuf {
        self.files_made.update(|made| made + 1);
        (self.folder.path()).join(format!("{}.profdata", self.files_made.get()))
    }
}
