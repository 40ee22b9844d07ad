//! Device code from each compiler, however it is built and loaded.

mod builds;
mod clang23;
mod dbgapi;
pub(crate) mod flush;
mod flush_faults;
mod loading;
mod non_atomic;
mod reading;
mod real_programs;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use profdrain_tests::{Build, Compiler, Counters, Scratch, counters, profiles};

use crate::formats::{only_profile, patient_run};

const COMPILERS: [Compiler; 2] = [Compiler::Clang22, Compiler::Clang23];
const KERNEL: &str = "_Z8classifyPii";

fn classify(compiler: Compiler) -> Build {
    Build::new(compiler, "classify.hip")
}

fn driver(compiler: Compiler) -> Build {
    Build::new(compiler, "devices/driver.hip")
}

/// The driver without instrumentation of its own, for loading modules.
fn loader() -> PathBuf {
    driver(Compiler::Clang22).executable()
}

/// The kernel's front-end counters after a number of launches.
fn launches(times: u64) -> [u64; 3] {
    [128, 28, 34].map(|count| count * times)
}

/// `profdrain run` of `program` on the GPU, with the words of `script` as its arguments.
fn run(scratch: &Scratch, program: impl AsRef<OsStr>, script: &str) -> Command {
    let mut command = patient_run(scratch, scratch.on_gpu(program));
    command.args(script.split_whitespace());
    command
}

#[track_caller]
fn device_counters(scratch: &Scratch) -> Counters {
    counters(&profiles(scratch.out(), "gfx"))
}

fn saved_objects(scratch: &Scratch) -> Vec<PathBuf> {
    let entries = scratch
        .out()
        .join("objects")
        .read_dir()
        .into_iter()
        .flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}
