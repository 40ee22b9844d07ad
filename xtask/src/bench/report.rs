//! From many profiles to lcov, beside LLVM's two tools.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use profdrain_tests::{Compiler, Toolchain, profiles, sqlite, tool};

use super::{Bench, Comparison, Unit};
use crate::workspace::Run;

const PROFILES: usize = 1000;
const PEER: &str = "`llvm-profdata merge` and `llvm-cov export`";

/// The time of a command whose output goes to the file `output`, and its most bytes.
pub(super) fn measure(
    bench: &Bench,
    program: &Path,
    arguments: &[&OsStr],
    output: &str,
) -> Result<(Duration, f64)> {
    let mut command = bench.command("time");
    command.args(["--format=%M", "--output=peak"]).arg(program);
    command.args(arguments);
    command.stdout(File::create(bench.folder.path().join(output))?);
    let start = Instant::now();
    command.run()?;
    let elapsed = start.elapsed();
    let kibibytes = fs::read_to_string(bench.folder.path().join("peak"))?;
    Ok((elapsed, kibibytes.trim().parse::<f64>()? * 1024.0))
}

pub fn beside_llvm(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = sqlite(Compiler::Clang22).coverage().executable();
    // A round of the workload takes far longer than its profile, so few runs have one.
    let script = format!(r#"for run in $(seq {PROFILES}); do "$0" $((run <= 10)) || exit; done"#);
    let words = ["sh".into(), "-c".into(), script.into(), (&program).into()];
    bench.run(&words)?.read()?;
    let files = profiles(bench.out(), "host");
    ensure!(files.len() == PROFILES, "{} profiles", files.len());

    let words = |text: &'static str| text.split(' ').map(OsStr::new).collect::<Vec<_>>();
    let ours = || {
        let arguments = words("report -q --format lcov out");
        measure(bench, &bench.agent, &arguments, "ours.info")
    };
    let mut merge = words("merge -o merged");
    merge.extend(files.iter().map(|it| it.as_os_str()));
    let mut export = words("export --format=lcov --instr-profile=merged");
    export.push(program.as_os_str());
    let [profdata, cov] = ["llvm-profdata", "llvm-cov"].map(|it| tool(Toolchain::Llvm22, it));
    let theirs = || {
        let merged = measure(bench, &profdata, &merge, "merge.log")?;
        let exported = measure(bench, &cov, &export, "theirs.info")?;
        Ok((merged.0 + exported.0, merged.1.max(exported.1)))
    };
    let runs = bench.interleave([&ours, &theirs])?;

    let records = |name| {
        let lcov = fs::read_to_string(bench.folder.path().join(name))?;
        let lines = lcov.lines().filter(|line| !line.starts_with("TN:"));
        let mut lines: Vec<_> = lines.map(String::from).collect();
        lines.sort();
        anyhow::Ok(lines)
    };
    ensure!(
        records("ours.info")? == records("theirs.info")?,
        "the two lcov files differ"
    );
    let [ours, theirs] = runs.map(|runs| runs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let time = "`report --format lcov` of 1,000 profiles of SQLite";
    Ok(vec![
        Comparison::new((time, &ours.0), (PEER, &theirs.0)).at_most(1.0 / 3.0),
        Comparison::of(
            Unit::Bytes,
            ("the peak memory of that `report`", &ours.1),
            ("the larger peak of those two", &theirs.1),
        )
        .at_most(1.0),
    ])
}
