//! Whatever runs out or fails in the agent, the target ends as it would alone, and each count is
//! right or said to be missing.

mod faults;
mod limits;
mod memory;

use std::path::Path;

use profdrain_tests::{Finished, counters, profiles};

/// The status of `run --strict` when counts may have been lost.
const LOST: i32 = 125;

/// How often the folder's profiles say that each function was called.
fn calls<const N: usize>(folder: &Path, functions: [&str; N]) -> [u64; N] {
    let files = if folder.exists() {
        profiles(folder, "host")
    } else {
        Vec::new()
    };
    let counted = if files.is_empty() {
        Default::default()
    } else {
        counters(&files)
    };
    functions.map(|function| counted.get(function).map_or(0, |it| it[0]))
}

/// For a run with `--strict` of a command that exits with 0.
fn judge<const N: usize>(run: &Finished, counted: [u64; N], truth: [u64; N]) -> Result<(), String> {
    let is_above = counted
        .iter()
        .zip(truth)
        .any(|(&counted, truth)| counted > truth);
    match run.status.code() {
        _ if is_above => Err(format!("{counted:?} is above {truth:?}")),
        Some(0) if counted != truth => Err(format!("{counted:?} of {truth:?}, in silence")),
        Some(0 | LOST) => Ok(()),
        _ => Err(format!("the agent ended with {}", run.status)),
    }
}
