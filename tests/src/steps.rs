//! `life/steps.c`, a program whose arguments spell what it does, and its plugin.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Build, Compiler, counters, profiles};

/// Without instrumentation flags yet.
pub fn steps_build(compiler: Compiler) -> Build {
    Build::new(compiler, "life/steps.c")
        .link("-lpthread")
        .link("-ldl")
}

/// The usual build.
pub fn steps_program() -> PathBuf {
    steps_build(Compiler::Clang22).coverage().executable()
}

pub fn plugin_build(compiler: Compiler) -> Build {
    Build::new(compiler, "life/plugin.c").coverage()
}

/// The command line for `script`, whose words are separated by spaces.
pub fn steps_of(program: impl AsRef<Path>, script: &str) -> Vec<OsString> {
    let words = script.split_whitespace().map(OsString::from);
    [program.as_ref().into()].into_iter().chain(words).collect()
}

pub fn steps(script: &str) -> Vec<OsString> {
    steps_of(steps_program(), script)
}

/// How often `function` was entered, in each host file of `folder` that has it, in rising order.
pub fn calls_by_file(folder: impl AsRef<Path>, function: &str) -> Vec<u64> {
    let files = profiles(folder, "host").into_iter();
    let mut calls: Vec<_> = files
        .filter_map(|file| Some(counters(&[file]).get(function)?[0]))
        .collect();
    calls.sort_unstable();
    calls
}

/// How often `function` was entered, when the host files of `folder` are merged.
pub fn calls(folder: impl AsRef<Path>, function: &str) -> u64 {
    counters(&profiles(folder, "host"))[function][0]
}
