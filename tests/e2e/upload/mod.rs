//! Sending windows to a bucket, and the retention of a daemon that sends none.

mod clouds;
mod counting;
mod faults;
mod jobs;
mod retention;
mod server;
mod windows;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use profdrain_tests::*;

const WINDOW: [&str; 2] = ["--window", "100ms"];

fn daemon_command(machine: &Machine, bucket: &Bucket, options: &[&str]) -> Command {
    let mut command = machine.profdrain(&["daemon", "-v", "-o", "out", "--hold-timeout", "30s"]);
    command.args(["--upload", &bucket.url]).args(options);
    command.envs(bucket.environment.clone());
    command
}

/// Once it is ready, and has put what was there before into a window.
fn start(command: &mut Command) -> Inside {
    let mut process = command.start();
    process.wait_for_stderr("profdrain: ready");
    process.wait_for_stderr("a window has ended");
    Inside::new(process)
}

fn daemon(machine: &Machine, bucket: &Bucket, options: &[&str]) -> Inside {
    start(&mut daemon_command(machine, bucket, options))
}

/// Stops the daemon, which must have nothing to complain of.
#[track_caller]
fn stop(daemon: Inside) {
    let finished = daemon.end(Signal::SIGTERM).assert_code(0);
    let has = |word| finished.stderr.contains(word);
    assert!(!has("warning:") && !has("error:"), "{finished}");
}

/// `profdrain run --upload URL OPTIONS -o OUT -- WORDS`.
fn run(
    scratch: &Scratch,
    bucket: &Bucket,
    options: &[&str],
    words: &[std::ffi::OsString],
) -> Command {
    let options = [&["--upload", &bucket.url, "--hold-timeout", "30s"], options].concat();
    let mut command = scratch.profdrain_run_with(&options, words);
    command.envs(bucket.environment.clone());
    command
}

/// For what shows only in a folder or a bucket.
#[track_caller]
fn await_value<T: PartialEq + std::fmt::Debug>(expected: T, mut look: impl FnMut() -> T) {
    let began = Instant::now();
    loop {
        let found = look();
        if found == expected {
            return;
        }
        assert!(
            began.elapsed() < deadline(),
            "{found:?} is not {expected:?}"
        );
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Sorted, and relative to `folder`.
fn files_in(folder: &Path) -> Vec<String> {
    fn below(path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flatten().flat_map(|it| below(it.path())).collect(),
            Err(_) => Vec::from_iter(path.is_file().then_some(path)),
        }
    }
    let relative = |it: PathBuf| it.strip_prefix(folder).unwrap().display().to_string();
    let mut files: Vec<_> = below(folder.into()).into_iter().map(relative).collect();
    files.sort();
    files
}
