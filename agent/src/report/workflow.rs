//! The steps from a command line to a finished report: evaluate, compare, check and export.

use std::path::PathBuf;

use super::Report;
use super::difference::{difference, narrow_differences};
use super::export::column::Column;
use super::export::{cobertura, html, lcov};
use super::options::{Product, Request, Sources};
use super::patch::Patch;
use super::segments;
use super::target::TargetReport;

impl Report {
    pub(crate) fn answer(
        folders: &[PathBuf],
        product: Product<'_>,
        request: &Request,
        shows_progress: bool,
    ) -> anyhow::Result<Self> {
        let questions = &request.questions;
        let patch = (questions.patch.as_deref())
            .map(|file| Patch::read(file, questions.patch_root.as_deref()))
            .transpose()?;
        let sources = Sources {
            is_by_test: questions.by_test || !questions.which_tests.is_empty(),
            selection: request.selection.clone(),
            ..request.sources.clone()
        };
        let mut report = Self::make(folders, product, &sources, shows_progress)?;
        report.shows_missing_lines = questions.show_missing_lines || patch.is_some();
        if !questions.diff.is_empty() {
            let base = Self::make(
                &questions.diff,
                Product::Summary,
                &request.sources,
                shows_progress,
            )?;
            report.compare_with(base);
        }
        for target in report.targets.iter_mut().filter(|_| questions.segments) {
            target.segments = target.coverage.as_ref().map(segments::of);
        }
        if let Some(patch) = &patch {
            report.narrow_to(patch)?;
        }
        let (columns, notes) = (columns(&report.targets), &mut report.results.notes);
        if columns.is_empty() && request.thresholds.are_set() {
            notes.problem("there is no line coverage to compare with --fail-under");
        }
        for column in &columns {
            (request.thresholds).check(column.target, column.coverage, patch.is_some(), notes);
        }
        let answers = (questions.which_tests.iter()).flat_map(|it| it.answers(&columns, notes));
        report.asked_lines = (!questions.which_tests.is_empty()).then_some(answers.collect());
        report.export(product)?;
        Ok(report)
    }

    pub(crate) fn has_coverage(&self) -> bool {
        self.targets.iter().any(|it| it.coverage.is_some())
    }

    fn compare_with(&mut self, base: Self) {
        let has_base = base.has_coverage();
        let (notes, of_base) = (&mut self.results.notes, base.results.notes);
        for error in of_base.errors {
            notes.problem(format!("the base of --diff: {error}"));
        }
        for warning in of_base.warnings {
            if !notes.warnings.contains(&warning) {
                notes.remark(format!("the base of --diff: {warning}"));
            }
        }
        if !has_base {
            return notes.problem("the base of --diff has no line coverage to compare with");
        }
        for target in &mut self.targets {
            let before = base.targets.iter().find(|it| it.target == target.target);
            let before = before.and_then(|it| it.coverage.as_ref());
            target.diff = (target.coverage.as_ref()).map(|now| difference(now, before, notes));
        }
    }

    fn narrow_to(&mut self, patch: &Patch) -> anyhow::Result<()> {
        let files = self.targets.iter().flat_map(|it| &it.coverage);
        let paths = files.flat_map(|it| &it.files).map(|it| it.path.as_path());
        let changed = patch.locate(paths, &mut self.results.notes)?;
        for target in &mut self.targets {
            target.is_patch = true;
            if let Some(coverage) = &mut target.coverage {
                changed.narrow(coverage);
                (target.tests.iter_mut()).for_each(|it| it.narrow_to(coverage));
                (target.diff.iter_mut()).for_each(|it| narrow_differences(it, coverage));
            }
        }
        Ok(())
    }

    fn export(&mut self, product: Product<'_>) -> anyhow::Result<()> {
        let (columns, results) = (columns(&self.targets), &mut self.results);
        match product {
            Product::Summary | Product::Profdata(_) => {}
            _ if columns.is_empty() && !results.notes.errors.is_empty() => {}
            _ if columns.is_empty() => results.notes.problem("there is no coverage to export"),
            Product::Lcov => {
                for column in columns {
                    lcov::write(&mut results.export, column.target, column.coverage)?;
                }
            }
            Product::Cobertura => {
                results.export = cobertura::write(&columns, &std::env::current_dir()?)?;
            }
            Product::Html(folder) => {
                let index = html::write_pages(&columns, folder, &mut results.notes)?;
                results.written.push(index);
            }
        }
        Ok(())
    }
}

fn columns(targets: &[TargetReport]) -> Vec<Column<'_>> {
    let columns = targets.iter().filter_map(|target| {
        Some(Column {
            coverage: target.coverage.as_ref()?,
            target: &target.target,
            title: target.title(),
            extent: target.extent(),
            tests: target.tests.as_ref(),
            differences: target.diff.as_deref().unwrap_or_default(),
        })
    });
    columns.collect()
}
