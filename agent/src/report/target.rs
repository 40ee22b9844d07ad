//! One target's part of a report.

use serde::Serialize;

use super::build::Build;
use super::coverage::{self, Evaluation};
use super::export::lcov;
use super::hottest::{HotFunction, Hottest};
use super::inputs::Target;
use super::merge::write_profdata;
use super::notes::Notes;
use super::options::{Product, Sources};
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
}

impl TargetReport {
    pub(super) fn title(&self) -> String {
        match self.target.as_str() {
            HOST => "Host".into(),
            gpu => format!("Device {gpu}"),
        }
    }

    pub(super) fn extent(&self) -> String {
        let modules = match self.target.as_str() {
            HOST => counted(self.modules, "module", "modules"),
            _ => counted(self.modules, "code object", "code objects"),
        };
        format!(
            "{modules} in {}",
            counted(self.processes, "process", "processes")
        )
    }
}

/// What the targets' parts add up in.
#[derive(Default, Serialize)]
pub(crate) struct Results {
    /// The files to open.
    pub(crate) written: Vec<String>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
    #[serde(skip)]
    pub(crate) lcov: Vec<u8>,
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
        if let Product::Profdata(folder) = product {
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
                    Some(_) => evaluation.add(&build, &module.profiles, notes),
                    None => hottest.add(build, &module.profiles, notes),
                }
            }
        }
        progress.step(format!("working out the coverage of {}", target.name));
        let coverage = evaluation.finish();
        if let (Product::Lcov, Some(coverage)) = (product, &coverage) {
            lcov::write(&mut self.lcov, &target.name, coverage)?;
        }
        Ok(TargetReport {
            target: target.name.clone(),
            processes: target.processes(),
            modules: target.modules.len(),
            coverage,
            hottest: hottest.finish(),
        })
    }
}
