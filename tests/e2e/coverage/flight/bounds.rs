//! Without a stack or a line table, no count is far off, and the report says that they are bounds.

use std::fs;

use profdrain_tests::*;
use serde_json::json;

use super::{build, described, lcov, lines_of, marked, report, reported_counts, true_counts};

const SAYS_BOUNDS: &str = "Some counts are only bounds";

/// Of a run with one call of each function in flight.
#[track_caller]
fn assert_within_one(scratch: &Scratch, source: &str) {
    let (reported, truth) = (reported_counts(scratch, source), true_counts(source));
    assert_eq!(reported.len(), truth.len());
    for (line, count) in truth {
        assert!(reported[&line].abs_diff(count) <= 1, "{line}: {reported:?}");
    }
    assert_eq!(described(scratch, source)["has_bounds"], true);
    assert!(report(scratch).succeed().stdout.contains(SAYS_BOUNDS));
}

#[test]
fn a_snapshot_gives_bounds() {
    let program = build(Compiler::Clang22, "ends.c")
        .flags(["-g"])
        .executable();
    let scratch = Scratch::new();
    let mut target = scratch.command(program).arg("wait").start();
    target.wait_for_stdout("up");
    scratch.snapshot("out", target.pid()).succeed();
    assert_within_one(&scratch, "ends.c");
    assert_eq!(described(&scratch, "ends.c")["in_flight"], json!([]));
}

#[test]
fn a_signal_between_any_two_instructions_leaves_the_callers_exact() {
    let program = build(Compiler::Clang22, "ends.c")
        .flags(["-g"])
        .executable();
    let scratch = Scratch::new();
    scratch.profdrain_run([program]).arg("spin").finish();
    let callers = marked("ends.c", "void work(").into_keys().next().unwrap();
    let [reported, truth] = [reported_counts(&scratch, "ends.c"), true_counts("ends.c")]
        .map(|mut counts| counts.split_off(&callers));
    assert_eq!(reported, truth);
    // The signal may also come before the system call that asks for it has returned.
    let frames = &profile_entry(scratch.out(), "host.")["flight"]["frames"];
    let is_interrupted = frames[0]["interrupted"] == true;
    assert_eq!(described(&scratch, "ends.c")["has_bounds"], is_interrupted);
}

#[test]
fn a_crash_with_no_line_table_gives_bounds() {
    let scratch = Scratch::new();
    let program = build(Compiler::Clang22, "ends.c").executable();
    scratch.profdrain_run([program]).arg("fault").finish();
    assert_within_one(&scratch, "ends.c");
}

#[test]
fn children_with_no_line_table_take_nothing_from_their_parent() {
    let scratch = Scratch::new();
    let program = build(Compiler::Clang22, "children.c").executable();
    scratch.profdrain_run([program]).succeed();
    assert_within_one(&scratch, "children.c");
    let last = true_counts("children.c").pop_last().unwrap();
    assert_eq!(
        reported_counts(&scratch, "children.c").pop_last(),
        Some(last)
    );
}

#[test]
fn children_of_a_stripped_build_take_nothing_from_their_parent() {
    let whole = build(Compiler::Clang22, "children.c").flags(["-g"]);
    let scratch = Scratch::new();
    (scratch.profdrain_run([whole.clone().stripped().executable()])).succeed();
    let report = |words: &[&str]| {
        let mut command = report(&scratch);
        command.arg("--object").arg(whole.executable());
        command.args(words).succeed().stdout
    };
    let counts = lines_of(&report(&["--format", "lcov"]), "host", "children.c");
    for (line, count) in true_counts("children.c") {
        assert!(
            (count.saturating_sub(1)..=count).contains(&counts[&line]),
            "{line}: {counts:?}"
        );
    }
    assert_eq!(counts[true_counts("children.c").keys().last().unwrap()], 1);
    assert!(report(&[]).contains(SAYS_BOUNDS));
}

#[test]
fn optimized_code_is_corrected_and_still_gives_bounds() {
    let program = build(Compiler::Clang22, "ends.c").flags(["-g", "-O2"]);
    let scratch = Scratch::new();
    (scratch.profdrain_run([program.executable()]).arg("kill")).finish();
    assert_within_one(&scratch, "ends.c");
    let counts = lines_of(&lcov(&scratch), "host", "ends.c");
    assert_eq!(
        counts[marked("ends.c", "\"few\"").keys().next().unwrap()],
        0
    );
}

#[test]
fn rust_has_its_lines_in_flight_and_gives_bounds() {
    let program = build(Compiler::Rustc, "exits.rs")
        .flags(["-g"])
        .executable();
    let scratch = Scratch::new();
    scratch.profdrain_run([program]).finish().assert_code(1);
    let file = described(&scratch, "exits.rs");
    assert_eq!(file["has_bounds"], true);
    let line = marked("exits.rs", "// in flight")
        .into_keys()
        .next()
        .unwrap();
    assert!(
        file["in_flight"].as_array().unwrap().contains(&line.into()),
        "{file}"
    );
    let counts = lines_of(&lcov(&scratch), "host", "exits.rs");
    assert!(counts.values().all(|&count| count <= 3), "{counts:?}");
}

#[test]
fn device_counts_are_bounds_only_if_a_kernel_may_have_been_running() {
    let build = Build::new(Compiler::Clang22, "life/classify_then.hip").coverage();
    let program = build.link("-lpthread").executable();
    for (ending, has_bounds) in [("return", false), ("SIGKILL", true)] {
        let scratch = Scratch::new();
        let mut run = scratch.profdrain_run(scratch.on_gpu(&program));
        run.env("ENDING", ending).finish();
        let summary = |target| report(&scratch).args(["--target", target]).succeed().stdout;
        for summary in ["host", "device"].map(summary) {
            assert_eq!(summary.contains(SAYS_BOUNDS), has_bounds, "{summary}");
        }
    }
}

#[test]
fn frames_that_the_counts_contradict_give_bounds() {
    let program = build(Compiler::Clang22, "ends.c")
        .flags(["-g"])
        .executable();
    let scratch = Scratch::new();
    scratch.profdrain_run([program]).arg("fault").finish();
    let mut changed = manifest(scratch.out());
    for frame in changed["profiles"][0]["flight"]["frames"]
        .as_array_mut()
        .unwrap()
    {
        frame["stopped"] = u32::MAX.into();
    }
    let process = &changed["process"];
    let name = format!(
        "manifest.{}.{}.json",
        process["pid"],
        process["id"].as_str().unwrap()
    );
    fs::write(scratch.out().join(name), changed.to_string()).unwrap();
    assert_within_one(&scratch, "ends.c");
}
