//! Driving `llvm-cov` over the modules of one target.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::notes::Notes;
use super::options::Sources;
use crate::llvm;
use crate::table::counted;
use crate::text::Text;

pub(super) struct Cov<'a> {
    pub(super) program: &'a Path,
    pub(super) profile: PathBuf,
    pub(super) objects: Vec<&'a Path>,
    pub(super) sources: &'a Sources,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Ratio {
    pub(super) count: u64,
    pub(super) covered: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ratios {
    pub(super) lines: Ratio,
    pub(super) functions: Ratio,
    pub(super) regions: Ratio,
    pub(super) branches: Ratio,
    #[serde(default)]
    pub(super) mcdc: Ratio,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SourceFile {
    #[serde(rename(deserialize = "filename"))]
    pub(super) path: String,
    pub(super) summary: Ratios,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Coverage {
    pub(super) files: Vec<SourceFile>,
    pub(super) totals: Ratios,
}

impl Ratio {
    pub(super) fn percent(self) -> Option<f64> {
        (self.count != 0).then(|| self.covered as f64 * 100.0 / self.count as f64)
    }

    /// Rounded down, so that 100.0% means everything.
    pub(super) fn shown_percent(self) -> String {
        match (u128::from(self.covered) * 1000).checked_div(self.count.into()) {
            Some(permille) => format!("{}.{}%", permille / 10, permille % 10),
            None => "-".into(),
        }
    }
}

impl Cov<'_> {
    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(self.program);
        command.args([action, "--instr-profile"]).arg(&self.profile);
        // LLVM 14 wants its first object as a plain argument.
        command.arg(self.objects[0]);
        for object in &self.objects[1..] {
            command.arg("--object").arg(object);
        }
        for pattern in &self.sources.ignore_filename_regex {
            command.arg(format!("--ignore-filename-regex={pattern}"));
        }
        command
    }

    pub(super) fn summary(&self, notes: &mut Notes) -> anyhow::Result<Coverage> {
        #[derive(Deserialize)]
        struct Export {
            data: (Coverage,),
        }
        let output = llvm::run(self.command("export").arg("--summary-only"))?;
        // A copied binary is newer than its profile, and its digest has been checked.
        for complaint in llvm::complaints(&output).filter(|it| !it.contains("out of date")) {
            notes.remark(format!("llvm-cov: {complaint}"));
        }
        let export: Export = serde_json::from_str(&String::from_utf8_lossy(&output.stdout))
            .context("cannot read llvm-cov's summary")?;
        Ok(export.data.0)
    }

    /// Each record has `target` as its test name.
    pub(super) fn lcov(&self, target: &str) -> anyhow::Result<Vec<u8>> {
        let output = llvm::run(self.command("export").arg("--format=lcov"))?;
        let mut named = Vec::with_capacity(output.stdout.len());
        for line in output.stdout.split_inclusive(|&byte| byte == b'\n') {
            if line.starts_with(b"SF:") {
                named.extend(format!("TN:{}\n", target.replace('-', "_")).bytes());
            }
            named.extend(line);
        }
        Ok(named)
    }

    pub(super) fn html(
        &self,
        target: &str,
        coverage: &Coverage,
        folder: &Path,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let mut command = self.command("show");
        command
            .args([
                "--format=html",
                "--show-branches=count",
                "--show-line-counts-or-regions",
            ])
            .args(["--project-title", target, "--output-dir"])
            .arg(folder)
            .arg("--Xdemangler")
            .arg(std::env::current_exe()?)
            .args(["--Xdemangler", "demangle"]);
        if coverage.totals.mcdc.count != 0 {
            command.arg("--show-mcdc");
        }
        if let Some((from, to)) = &self.sources.path_equivalence {
            command.arg(format!("--path-equivalence={from},{to}"));
        }
        let files = coverage
            .files
            .iter()
            .map(|file| self.sources.local_path(&file.path));
        let missing: Vec<_> = files.filter(|path| !path.is_file()).collect();
        if let Some(first) = missing.first() {
            notes.problem(format!(
                "cannot show the lines of {} that cannot be found, such as {}; if the sources have \
                 moved, give --path-equivalence FROM,TO",
                counted(missing.len(), "source file", "source files"),
                Text::of(first)
            ));
        }
        llvm::run(&mut command).map(drop)
    }
}
