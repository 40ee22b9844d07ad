//! The lines that `report` works out, and the folder that it needs for that.

mod agreement;
mod builds;
mod flight;
mod look_alikes;
mod oracle;
mod stored;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_tests::{Scratch, Start, Toolchain, source_path, tool};

/// `profdrain report OUT`, on a machine that seems to have no LLVM.
fn report(scratch: &Scratch) -> Command {
    let mut command = scratch.profdrain();
    command.env_clear().env("PATH", "/nonexistent");
    command.arg("report").arg(scratch.out());
    command
}

/// Of a report that has nothing to remark.
#[track_caller]
fn lcov(scratch: &Scratch) -> String {
    let finished = report(scratch).args(["--format", "lcov"]).succeed();
    assert_eq!(finished.stderr, "");
    finished.stdout
}

/// The counts by line of the file whose path ends with `file`.
#[track_caller]
fn lines_of(lcov: &str, target: &str, file: &str) -> BTreeMap<usize, u64> {
    let mut records = lcov.split("end_of_record\n");
    let record = records.find(|it| {
        it.starts_with(&format!("TN:{target}\n")) && it.lines().nth(1).unwrap().ends_with(file)
    });
    let record = record.unwrap_or_else(|| panic!("no {file} of {target}:\n{lcov}"));
    (record.lines())
        .filter_map(|line| line.strip_prefix("DA:")?.split_once(','))
        .map(|(line, count)| (line.parse().unwrap(), count.parse().unwrap()))
        .collect()
}

/// The number of the first line with `text` in a file of `tests/programs`.
#[track_caller]
fn line_with(source: &str, text: &str) -> usize {
    let source = fs::read_to_string(source_path(source)).unwrap();
    1 + source.lines().position(|it| it.contains(text)).unwrap()
}

/// Writes `NAME.c`, and builds `NAME` from it with coverage and `flags`.
fn compile(scratch: &Scratch, name: &str, text: &str, flags: &[&str]) -> PathBuf {
    let source = scratch.join(format!("{name}.c"));
    fs::write(&source, text).unwrap();
    (scratch.command(tool(Toolchain::Llvm22, "clang")))
        .args(["-fprofile-instr-generate", "-fcoverage-mapping", "-o", name])
        .args(flags)
        .arg(source)
        .succeed();
    scratch.join(name)
}

fn stored_mappings(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.join("mappings").read_dir().into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}
