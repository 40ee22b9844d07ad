//! What the user has asked for.

use std::path::{Path, PathBuf};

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
}

fn two_paths(text: &str) -> Result<(String, String), &'static str> {
    let paths = text
        .split_once(',')
        .map(|(from, to)| (from.into(), to.into()));
    paths.ok_or("give two paths with a comma between them")
}

impl Sources {
    pub(super) fn local_path(&self, built_as: &Path) -> PathBuf {
        let moved = self
            .path_equivalence
            .as_ref()
            .and_then(|(from, to)| Some(Path::new(to).join(built_as.strip_prefix(from).ok()?)));
        moved.unwrap_or_else(|| built_as.into())
    }
}
