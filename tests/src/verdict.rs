//! Judging a run in which the agent was short of something: no count may be above the truth, and none
//! below it in silence.

use std::path::Path;

use crate::{Finished, counters, profiles};

/// The status of `run --strict` when counts may have been lost.
pub const LOST: i32 = 125;
const PANICKED: i32 = 101;

/// How often the folder's profiles, if there are any, say that each function was called.
pub fn calls_so_far<const N: usize>(folder: &Path, functions: [&str; N]) -> [u64; N] {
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

/// For a run with `--strict` of a command that exits with `status`.
pub fn judge<const N: usize>(
    run: &Finished,
    status: i32,
    counted: [u64; N],
    truth: [u64; N],
) -> Result<(), String> {
    let is_above = counted
        .iter()
        .zip(truth)
        .any(|(&counted, truth)| counted > truth);
    let has_said = |words| run.stderr.contains(words);
    match run.status.code() {
        _ if is_above => Err(format!("{counted:?} is above {truth:?}")),
        Some(code) if code == status && counted != truth => {
            Err(format!("{counted:?} of {truth:?}, in silence"))
        }
        Some(code) if code == status || code == LOST => Ok(()),
        Some(PANICKED) if has_said("a test has asked for this panic") => Ok(()),
        None if has_said("memory allocation of") => Ok(()),
        _ => Err(format!("the agent ended with {}", run.status)),
    }
}
