//! One target's part of a report.

use std::fs;
use std::path::{self, Path};

use anyhow::Context;
use indexmap::IndexSet;
use serde::Serialize;

use super::binaries::{self, Binary};
use super::coverage::{Cov, Coverage};
use super::hottest::{HotFunction, hottest};
use super::inputs::{Module, Target};
use super::merge::{Input, Purpose, merge};
use super::notes::Notes;
use super::options::{Product, Sources};
use super::output::write;
use super::tools::Tools;
use crate::format::HOST;
use crate::table::counted;

#[derive(Serialize)]
pub(super) struct TargetReport {
    pub(super) target: String,
    pub(super) processes: usize,
    pub(super) modules: usize,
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
        tools: &Tools,
    ) -> anyhow::Result<TargetReport> {
        let is_for_compiler = matches!(product, Product::Profdata(_));
        let mut find = |module: &Module| {
            let is_for_coverage = !is_for_compiler && !module.version.is_ir_level();
            if !is_for_coverage && !module.is_correlated {
                return None;
            }
            tools.step(format!("checking {}", module.name()));
            (binaries::find(module, &sources.object, tools.folder()))
                .inspect_err(|cause| self.notes.problem(cause))
                .ok()
        };
        let found: Vec<_> = (target.modules.iter().map(|it| (it, find(it)))).collect();
        let mut rest: Vec<_> = found.iter().map(as_input).collect();
        let mut coverage = None;
        if let Product::Profdata(folder) = product {
            self.add_profdata(&target.name, std::mem::take(&mut rest), folder, tools)?;
        } else {
            let mapped: Vec<_> = (found.iter().filter(|it| self.can_be_covered(it)))
                .map(as_input)
                .collect();
            match self.cover(&target.name, &mapped, product, sources, tools) {
                Ok(Some((made, covered))) => {
                    rest.retain(|(module, _)| !covered.contains(&module.entry.digest));
                    coverage = Some(made);
                }
                Ok(None) => {}
                Err(cause) => {
                    (self.notes).problem(format!("no coverage for {}: {cause:#}", target.name));
                }
            }
        }
        Ok(TargetReport {
            target: target.name.clone(),
            processes: target.processes,
            modules: target.modules.len(),
            coverage,
            hottest: hottest(tools, &rest, &mut self.notes),
        })
    }

    fn can_be_covered(&mut self, (module, binary): &(&Module, Option<Binary>)) -> bool {
        let lack = match binary {
            _ if module.version.is_ir_level() => {
                "was built for PGO, so it has no coverage mapping; --format profdata makes its \
                 input for -fprofile-use"
            }
            Some(binary) if !binary.has_mapping => {
                "has no coverage mapping; build it with -fcoverage-mapping or, if it was \
                 stripped, give the unstripped file with --object FILE"
            }
            _ => return binary.is_some(),
        };
        self.notes.remark(format!("{} {lack}", module.name()));
        false
    }

    /// The coverage, and the digests of the modules in it.
    fn cover(
        &mut self,
        target: &str,
        inputs: &[Input<'_>],
        product: Product<'_>,
        sources: &Sources,
        tools: &Tools,
    ) -> anyhow::Result<Option<(Coverage, IndexSet<String>)>> {
        let Some(indexed) = merge(tools, inputs, Purpose::Coverage, &mut self.notes) else {
            return Ok(None);
        };
        let merged = || indexed.merged.iter().map(|&index| inputs[index]);
        let cov = Cov {
            program: indexed.llvm.cov.as_ref().context("there is no llvm-cov")?,
            objects: merged().filter_map(|(_, binary)| binary).collect(),
            profile: indexed.path.clone(),
            sources,
        };
        tools.step(format!("working out the coverage of {target}"));
        let coverage = cov.summary(&mut self.notes)?;
        match product {
            Product::Lcov => self.lcov.extend(cov.lcov(target)?),
            Product::Html(folder) => {
                tools.step(format!("writing the pages of {target}"));
                let folder = path::absolute(folder.join(target))?;
                write(&folder, |path| fs::create_dir_all(path))?;
                cov.html(target, &coverage, &folder, &mut self.notes)?;
            }
            Product::Summary | Product::Profdata(_) => {}
        }
        let digests = merged().map(|(module, _)| module.entry.digest.clone());
        Ok(Some((coverage, digests.collect())))
    }

    /// IR-level and front-end profiles cannot share a file.
    fn add_profdata(
        &mut self,
        target: &str,
        inputs: Vec<Input<'_>>,
        folder: &Path,
        tools: &Tools,
    ) -> anyhow::Result<()> {
        let (ir, front_end): (Vec<_>, Vec<_>) = inputs
            .into_iter()
            .partition(|it| it.0.version.is_ir_level());
        let qualifier = if ir.is_empty() { "" } else { ".front-end" };
        for (inputs, qualifier) in [(ir, ""), (front_end, qualifier)] {
            if let Some(indexed) = merge(tools, &inputs, Purpose::Compiler, &mut self.notes) {
                let path = folder.join(format!("{target}{qualifier}.profdata"));
                self.written
                    .push(write(&path, |path| fs::copy(&indexed.path, path))?);
            }
        }
        Ok(())
    }
}

fn as_input<'a>((module, binary): &'a (&Module, Option<Binary>)) -> Input<'a> {
    (module, binary.as_ref().map(|it| it.path.as_path()))
}
