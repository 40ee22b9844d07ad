//! One source file, as each compilation target has it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::coverage::FileCoverage;
use crate::format::short_hash;
use crate::report::export::column::Column;

pub(super) struct SourceFile<'a> {
    pub(super) path: &'a Path,
    /// For each column.
    pub(super) sides: Vec<Option<&'a FileCoverage>>,
}

impl<'a> SourceFile<'a> {
    /// Sorted so that the files of a folder follow each other.
    pub(super) fn all(columns: &[Column<'a>]) -> Vec<Self> {
        let mut by_path = BTreeMap::new();
        for (index, column) in columns.iter().enumerate() {
            for file in &column.coverage.files {
                let sides = by_path.entry(file.path.as_path());
                sides.or_insert_with(|| vec![None; columns.len()])[index] = Some(file);
            }
        }
        (by_path
            .into_iter()
            .map(|(path, sides)| Self { path, sides }))
        .collect()
    }

    /// The compilation targets that have it.
    pub(super) fn present(
        &self,
        columns: &'a [Column<'a>],
    ) -> impl Iterator<Item = (&'a Column<'a>, &'a FileCoverage)> {
        (columns.iter().zip(&self.sides)).filter_map(|(column, side)| Some((column, (*side)?)))
    }

    /// Within the report's folder. No part of the path is in it, so it cannot lead elsewhere.
    pub(super) fn page(&self) -> String {
        let hash = short_hash(&[self.path.as_os_str().as_encoded_bytes()]);
        format!("files/{hash}.html")
    }
}
