//! Globs for paths, as users write them in flags and in the configuration file.

use std::path::Path;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};

/// A glob in which `*` stays within one part of a path, and `**` does not.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(GlobMatcher);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = GlobBuilder::new(text).literal_separator(true).build();
        glob.map(|glob| Self(glob.compile_matcher()))
            .map_err(|cause| cause.kind().to_string())
    }
}

impl Pattern {
    pub(crate) fn text(&self) -> &str {
        self.0.glob().glob()
    }

    /// A pattern without a slash is for the last part alone.
    pub(crate) fn matches(&self, path: &Path) -> bool {
        match self.0.glob().glob().contains('/') {
            true => self.0.is_match(path),
            false => path.file_name().is_some_and(|name| self.0.is_match(name)),
        }
    }
}
