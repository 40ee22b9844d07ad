//! Every compiler, kind of instrumentation and way of linking, against LLVM's own runtime.

mod bad_input;
mod linkers;
mod matrix;
mod shared_files;
mod unsupported;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_tests::{Build, Compiler, Scratch, profiles};

/// `step` runs 30 times, and calls `twice` 10 times and `negate` 4 times.
fn workload(compiler: Compiler) -> Build {
    Build::new(compiler, "formats/workload.c").flags(["-O1"])
}

/// An executable without instrumentation that runs the `main` of `library`.
fn running(library: &Path) -> Build {
    Build::new(Compiler::Clang22, "formats/main_is_in_library.c").link(library)
}

fn plain_and_stripped(build: Build) -> [PathBuf; 2] {
    [build.executable(), build.stripped().executable()]
}

/// `profdrain run` with holds so long that a loaded machine cannot cost a reading.
pub(crate) fn patient_run(
    scratch: &Scratch,
    words: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Command {
    scratch.profdrain_run_with(&["--hold-timeout", "30s"], words)
}

/// One `profdrain run` of each program in turn. Each prints its pid first, on a line `pid N`.
fn run_each(scratch: &Scratch, programs: &[PathBuf]) -> Command {
    let script = r#"for program; do sh -c 'echo pid $$; exec "$0"' "$program" || exit; done"#;
    let mut run = patient_run(scratch, ["sh", "-c", script, "sh"]);
    run.args(programs);
    run
}

#[track_caller]
pub(crate) fn only_profile(folder: impl AsRef<Path>, start: &str) -> PathBuf {
    let mut files = profiles(folder, start);
    assert_eq!(files.len(), 1, "{files:?}");
    files.remove(0)
}
