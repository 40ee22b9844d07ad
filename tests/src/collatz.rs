//! The demo's HIP program, and the counts that its logic gives.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Build, Compiler, Scratch, Start, calls, counters, gpu_arch, manifest, profiles};

pub fn collatz_source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("xtask/demo/collatz.hip")
}

/// It runs its kernel, prints its pid, and ends with its input.
pub fn collatz() -> PathBuf {
    Build::new(Compiler::Clang22, collatz_source())
        .hip_headers()
        .coverage()
        .executable()
}

/// Has it end normally and by SIGKILL under `profdrain run`, and checks every count. `place` makes
/// a command of the words, which may be one that enters a container.
pub fn check_collatz(scratch: &Scratch, place: impl Fn(Vec<OsString>) -> Command) {
    let endings = [("cat", 0), (r#"{ read -r pid; kill -KILL "$pid"; }"#, 137)];
    for (reader, status) in endings {
        let run = scratch.profdrain_run_with(&["--strict"], scratch.on_gpu(collatz()));
        let script = format!(r#""$0" "$@" | {reader}"#);
        let mut words = Vec::from(["bash", "-o", "pipefail", "-c", &script].map(OsString::from));
        words.push(run.get_program().into());
        words.extend(run.get_args().map(OsString::from));
        let mut shell = place(words).start();
        if status == 0 {
            shell.close_stdin();
        }
        let finished = shell.wait().assert_code(status);
        assert!(
            !finished.stderr.contains("profdrain: warning"),
            "{finished}"
        );
        assert_collatz_counted(scratch.out());
        assert!(manifest(scratch.out())["device_loss"].is_null());
        fs::remove_dir_all(scratch.out()).unwrap();
    }
}

#[track_caller]
pub fn assert_collatz_counted(folder: impl AsRef<Path>) {
    assert_eq!(calls(&folder, "main"), 1);
    let (lanes, numbers) = (2 * 64, 100);
    let (mut steps, mut halvings) = (0, 0);
    for mut n in 1..=numbers {
        while n != 1 {
            steps += 1;
            halvings += u64::from(n % 2 == 0);
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        }
    }
    // None of these numbers climbs to a million.
    let expected = [lanes, lanes - numbers, steps, halvings, 0];
    let device = counters(&profiles(folder, &gpu_arch()));
    assert_eq!(device["_Z7collatzPjj"], expected);
}
