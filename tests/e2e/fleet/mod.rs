//! `report` of buckets, and `merge`.

mod choosing;
mod damage;
mod retries;
mod same_report;
mod server;
mod shards;
mod twice;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use profdrain_tests::{Finished, Scratch, Start, WindowFile, files_below, steps};
use serde_json::Value;

/// The agent, with arguments that spaces separate. `@NAME` is the `file://` bucket `NAME`.
fn profdrain(scratch: &Scratch, words: &str) -> Command {
    let word = |word: &str| match word.strip_prefix('@') {
        Some(name) => format!("file://{}", scratch.join(name).display()),
        None => word.into(),
    };
    let mut command = scratch.profdrain();
    command.args(words.split_whitespace().map(word));
    command
}

/// Runs `script` of `steps.c` under `profdrain run OPTIONS`.
fn run(scratch: &Scratch, options: &str, script: &str) {
    let mut command = profdrain(scratch, &format!("run {options} --"));
    command.args(steps(script)).succeed();
}

/// `count` processes in `folder`, each of which has called `work` once.
fn run_many(scratch: &Scratch, folder: &str, count: usize) {
    let mut command = profdrain(
        scratch,
        &format!("run --no-command-lines -o {folder} -- sh -c"),
    );
    let script = format!(r#"for run in $(seq {count}); do "$0" work 1; done"#);
    command.arg(script).args(steps("")).succeed();
}

/// A real window in which `work` was called so often. Its build is in the bucket `bucket`.
fn window(scratch: &Scratch, calls: u64) -> WindowFile {
    run(scratch, "-o node --upload @new", &format!("work {calls}"));
    let window = WindowFile::take_from(&scratch.join("new"));
    copy(scratch, "new/.", "bucket");
    for folder in ["new", "node"] {
        fs::remove_dir_all(scratch.join(folder)).unwrap();
    }
    window
}

/// Fills the bucket `bucket`. On each of two days, each node has two windows of each of two
/// services, with one call of `work` in `web` and a thousand in `db`.
fn fleet(scratch: &Scratch, nodes: usize) {
    let ends = ["01T00:00:00", "01T23:59:59", "02T00:00:00", "02T12:00:00"];
    for (service, calls) in [("web", 1), ("db", 1000)] {
        let window = window(scratch, calls);
        for node in 0..nodes {
            for (sequence, end) in ends.iter().enumerate() {
                let end = format!("2026-03-{end}");
                window.put(&scratch.join("bucket"), service, node, sequence, &end);
            }
        }
    }
}

fn copy(scratch: &Scratch, from: &str, to: &str) {
    scratch.command("cp").args(["-a", from, to]).succeed();
}

fn lcov(scratch: &Scratch, words: &str) -> Finished {
    profdrain(scratch, &format!("report --format lcov {words}")).finish()
}

/// How often `work` was called, by an lcov file.
fn work_in(report: &Finished) -> u64 {
    let calls = |line: &str| {
        line.strip_prefix("FNDA:")?
            .strip_suffix(",work")?
            .parse::<u64>()
            .ok()
    };
    report.stdout.lines().filter_map(calls).sum()
}

/// The same by a report that must succeed.
#[track_caller]
fn work(scratch: &Scratch, words: &str) -> u64 {
    work_in(&lcov(scratch, words).assert_code(0))
}

#[track_caller]
fn json(scratch: &Scratch, words: &str) -> Value {
    let finished = profdrain(scratch, &format!("--json {words}")).succeed();
    serde_json::from_str(&finished.stdout).unwrap()
}

/// Each file below `folder`, by its path from there.
fn contents(scratch: &Scratch, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let top = scratch.join(folder);
    let read = |path: PathBuf| {
        (
            path.strip_prefix(&top).unwrap().into(),
            fs::read(path).unwrap(),
        )
    };
    files_below(&top).into_iter().map(read).collect()
}

/// The two kinds of output, each with the folder that has a subfolder for each run of `merge`.
const OUTPUTS: [(&str, &str); 2] = [("merged", "merged"), ("@daily", "daily/v1/merges")];

fn subfolders(scratch: &Scratch, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(scratch.join(folder)).unwrap();
    let mut all = Vec::from_iter(entries.map(|it| it.unwrap().path()));
    all.sort();
    all
}
