//! `profdrain sample`. Shares of time come from the programs' logic, with room for chance.

mod profiles;
mod real_programs;
mod targets;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_tests::{Build, Compiler, Need, Scratch, Start, Toolchain, require, tool};
use serde_json::Value;

const FOR_PROFILING: [&str; 3] = ["-O2", "-gline-tables-only", "-fdebug-info-for-profiling"];

/// split.c under `main.c` or `repeat.c`.
fn split(main: &str, flags: &[&str]) -> Build {
    Build::new(Compiler::Clang22, "sample/split.c")
        .source(format!("sample/{main}"))
        .flags(flags)
}

fn sample(scratch: &Scratch, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = scratch.profdrain();
    command
        .args(["sample", "-o"])
        .arg(scratch.out())
        .args(words);
    command
}

fn sample_command(scratch: &Scratch, program: impl AsRef<OsStr>) -> Command {
    sample(scratch, ["--".as_ref(), program.as_ref()])
}

fn files(scratch: &Scratch, start: &str, end: &str) -> Vec<PathBuf> {
    (fs::read_dir(scratch.out()).unwrap())
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name.starts_with(start) && name.ends_with(end))
        .map(|name| scratch.out().join(name))
        .collect()
}

#[track_caller]
fn only(files: Vec<PathBuf>) -> PathBuf {
    let [file] = files.try_into().expect("exactly one file");
    file
}

#[track_caller]
fn profile_of(scratch: &Scratch, binary: &str) -> PathBuf {
    only(files(scratch, &format!("host.{binary}."), ".prof"))
}

#[track_caller]
fn manifest(scratch: &Scratch) -> Value {
    let text = fs::read_to_string(only(files(scratch, "manifest.", ".json")));
    text.unwrap().parse().unwrap()
}

/// A binary's functions by name, as `llvm-profdata show --sample` reads them.
#[track_caller]
fn functions(scratch: &Scratch, binary: &str) -> BTreeMap<String, Value> {
    functions_in(&profile_of(scratch, binary))
}

#[track_caller]
fn functions_in(profile: &Path) -> BTreeMap<String, Value> {
    let shown = Command::new(tool(Toolchain::Llvm22, "llvm-profdata"))
        .args(["show", "--sample", "--show-format=json"])
        .arg(profile)
        .succeed();
    assert!(shown.stderr.is_empty(), "{shown}");
    let functions: Vec<Value> = serde_json::from_str(&shown.stdout).unwrap();
    let name = |function: &Value| function["name"].as_str().unwrap().into();
    (functions.into_iter().map(|it| (name(&it), it))).collect()
}

fn share(functions: &BTreeMap<String, Value>, name: &str) -> f64 {
    let total = |function: &Value| function["total"].as_f64().unwrap();
    functions.get(name).map_or(0.0, total) / functions.values().map(total).sum::<f64>()
}

/// Checks a profile of split.c.
#[track_caller]
fn assert_split(scratch: &Scratch, binary: &str) {
    let functions = functions(scratch, binary);
    for (name, expected) in [("heavy", 0.9), ("light", 0.1)] {
        let found = share(&functions, name);
        assert!((found - expected).abs() < 0.05, "{name} has {found}");
        // `mix` is called two lines into the function, and takes most of its time.
        let call = &functions[name]["callsites"][0];
        let callee = &call["samples"][0];
        assert_eq!((&call["line"], &callee["name"]), (&2.into(), &"mix".into()));
        let lines = callee["body"].as_array().unwrap().iter();
        let lines: Vec<_> = lines.map(|line| &line["line"]).collect();
        assert_eq!(lines, [1, 2, 3]);
        assert!(callee["total"].as_u64().unwrap() * 3 > functions[name]["total"].as_u64().unwrap());
    }
}
