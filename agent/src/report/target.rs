//! One target's part of a report.

use serde::Serialize;

use super::build::Build;
use super::by_test::ByTest;
use super::coverage::{self, Evaluation};
use super::difference::FileDifference;
use super::hottest::{HotFunction, Hottest};
use super::inputs::Target;
use super::notes::Notes;
use super::options::{Product, Sources};
use super::per_test::per_test;
use super::profdata::write_profdata;
use super::programs::note_mixed_programs;
use super::segments::FileSegments;
use super::tools::{Progress, Tools};
use crate::coverage::Coverage;
use crate::format::HOST;
use crate::table::counted;

#[derive(Serialize)]
pub(super) struct TargetReport {
    pub(super) target: String,
    pub(super) processes: usize,
    pub(super) modules: usize,
    #[serde(serialize_with = "coverage::serialize")]
    pub(super) coverage: Option<Coverage>,
    /// Of the modules that `coverage` does not include.
    pub(super) hottest: Vec<HotFunction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tests: Option<ByTest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) diff: Option<Vec<FileDifference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) segments: Option<Vec<FileSegments>>,
    /// Whether `coverage` has only the lines that a patch changes.
    #[serde(skip)]
    pub(super) is_patch: bool,
    /// Whether windows are left out that `processes` would have had more from.
    #[serde(skip)]
    pub(super) has_older_processes: bool,
}

impl TargetReport {
    pub(super) fn title(&self) -> String {
        let part = if self.is_patch { ", changed lines" } else { "" };
        match self.target.as_str() {
            HOST => format!("Host{part}"),
            gpu => format!("Device {gpu}{part}"),
        }
    }

    pub(super) fn extent(&self) -> String {
        let modules = match self.target.as_str() {
            HOST => counted(self.modules, "module", "modules"),
            _ => counted(self.modules, "code object", "code objects"),
        };
        match self.has_older_processes {
            true => format!(
                "{modules}, {}",
                counted(self.processes, "new process", "new processes")
            ),
            false => format!(
                "{modules} in {}",
                counted(self.processes, "process", "processes")
            ),
        }
    }
}

/// What the targets' parts add up in.
#[derive(Default, Serialize)]
pub(crate) struct Results {
    /// The files to open.
    pub(crate) written: Vec<String>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
    /// The content of a format that is one file.
    #[serde(skip)]
    pub(crate) export: Vec<u8>,
}

impl Results {
    pub(super) fn add(
        &mut self,
        target: &Target,
        product: Product<'_>,
        sources: &Sources,
        progress: &Progress,
    ) -> anyhow::Result<TargetReport> {
        let (mut evaluation, mut hottest) = (Evaluation::new(sources)?, Hottest::default());
        let notes = &mut self.notes;
        let mut builds = Vec::new();
        if let Product::Profdata(folder) = product {
            note_mixed_programs(target, notes);
            let tools = Tools::find(&sources.llvm, progress)?;
            (self.written).extend(write_profdata(
                &tools,
                target,
                &sources.object,
                folder,
                notes,
            )?);
        } else {
            for module in &target.modules {
                progress.step(format!("adding up {}", module.name()));
                let build = Build::open(module, &sources.object, notes);
                match build.mapping {
                    Some(_) => {
                        evaluation.add(&build, &module.profiles, notes);
                        builds
                            .extend((sources.is_by_test).then_some((build, &module.profiles[..])));
                    }
                    None => hottest.add(build, &module.profiles, notes),
                }
            }
        }
        progress.step(format!("working out the coverage of {}", target.name));
        let coverage = evaluation.finish();
        let tests = (sources.is_by_test)
            .then(|| per_test(&builds, sources, progress, notes))
            .transpose()?;
        Ok(TargetReport {
            target: target.name.clone(),
            processes: target.processes as usize,
            modules: target.modules.len(),
            coverage,
            hottest: hottest.finish(),
            tests,
            diff: None,
            segments: None,
            is_patch: false,
            has_older_processes: false,
        })
    }
}
