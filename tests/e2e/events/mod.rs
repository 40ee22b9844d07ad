//! `--events`, and the traces made from its streams.

mod hip;
mod openacc;
mod stream;
mod trace;

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use profdrain_tests::{Finished, Process, Scratch, Start, source_path};
use serde_json::Value;

const FILE: &str = "events.jsonl";
/// A debug build on a loaded machine takes seconds to analyse libamdhip64.
const PATIENT: [&str; 2] = ["--hold-timeout", "60s"];

/// Builds a program of `tests/programs/events` with GCC, for the host as its only device.
fn openacc(scratch: &Scratch, source: &str, flags: &[&str]) -> PathBuf {
    let program = scratch.join("program");
    Command::new("gcc")
        .args([
            "-fopenacc",
            "-foffload=disable",
            "-O2",
            "-Wall",
            "-Wextra",
            "-Werror",
        ])
        .args(flags)
        .arg(source_path("events").join(source))
        .arg("-o")
        .arg(&program)
        .succeed();
    program
}

fn run_to(
    scratch: &Scratch,
    file: &str,
    options: &[&str],
    words: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Command {
    scratch.profdrain_run_with(
        &[&["--events", file], &PATIENT[..], options].concat(),
        words,
    )
}

fn run(
    scratch: &Scratch,
    options: &[&str],
    words: impl IntoIterator<Item: AsRef<OsStr>>,
) -> (Finished, Vec<Value>) {
    let finished = run_to(scratch, FILE, options, words).succeed();
    (finished, written(scratch))
}

/// Attaches to a program that says "waiting" and reads a line, and lets it run to its end.
fn attach(scratch: &Scratch, mut target: Process) -> (Finished, Vec<Value>) {
    target.wait_for_stdout("waiting");
    let mut agent = (scratch.profdrain())
        .args(["attach", "--events", FILE, &target.pid().to_string()])
        .args(PATIENT)
        .start();
    agent.wait_for_stderr("ready");
    let finished = target.finish().assert_code(0);
    agent.finish().assert_code(0);
    (finished, written(scratch))
}

fn written(scratch: &Scratch) -> Vec<Value> {
    parse(&fs::read_to_string(scratch.join(FILE)).unwrap())
}

fn parse(stream: &str) -> Vec<Value> {
    let event = |line| {
        let event: Value = serde_json::from_str(line).unwrap();
        let has_ids = ["monotonic_ns", "pid", "tid"].map(|field| event[field].as_u64() > Some(0));
        assert!(
            event["version"] == 1 && event["time"].is_string() && has_ids == [true; 3],
            "{line}"
        );
        event
    };
    stream.lines().map(event).collect()
}

fn names<'a>(events: &'a [Value], source: &str) -> Vec<&'a str> {
    let own = events.iter().filter(|event| event["source"] == source);
    own.map(|event| event["event"].as_str().unwrap()).collect()
}

fn all<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events
        .iter()
        .filter(|event| event["event"] == name)
        .collect()
}

/// Checks the fields that `expected` has, of each event in turn.
#[track_caller]
fn assert_fields(events: &[&Value], expected: Value) {
    let expected = expected.as_array().unwrap();
    assert_eq!(events.len(), expected.len(), "{events:#?}");
    for (event, fields) in events.iter().zip(expected) {
        for (field, value) in fields.as_object().unwrap() {
            assert_eq!(&event[field], value, "{field} of {event}");
        }
    }
}
