//! What the formats are made from.

use std::path::Path;

use crate::coverage::Coverage;
use crate::report::by_test::ByTest;
use crate::report::difference::FileDifference;

/// One compilation target that has coverage.
pub(in crate::report) struct Column<'a> {
    pub(in crate::report) target: &'a str,
    pub(in crate::report) title: String,
    pub(in crate::report) extent: String,
    pub(in crate::report) coverage: &'a Coverage,
    pub(in crate::report) tests: Option<&'a ByTest>,
    /// In the order of the coverage's files.
    pub(in crate::report) differences: &'a [FileDifference],
}

impl Column<'_> {
    pub(super) fn difference_of(&self, path: &Path) -> Option<&FileDifference> {
        let found =
            (self.differences).binary_search_by_key(&path.as_os_str(), |it| it.path.as_os_str());
        Some(&self.differences[found.ok()?])
    }
}
