//! `report --format trace`, on streams as they are found.

use std::fs;

use profdrain_tests::{Finished, Scratch, Start};
use serde_json::{Value, json};

use super::{FILE, assert_fields};

pub(super) fn report(scratch: &Scratch, arguments: &[&str]) -> Finished {
    (scratch
        .profdrain()
        .args(["report", "--format", "trace"])
        .args(arguments))
    .finish()
}

pub(super) fn entries(trace: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(trace).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

fn line(event: &str, time: u64, more: &str) -> String {
    format!(
        r#"{{"version":1,"event":"{event}","monotonic_ns":{time},"pid":7,"tid":8,"source":"hip"{more}}}"#
    )
}

#[test]
fn a_damaged_stream_gives_what_it_has_and_each_damage_is_named() {
    let scratch = Scratch::new();
    let lines = [
        line("wait_start", 1000, ""),
        "sum 166".into(),
        String::new(),
        line("wait_end", 3500, r#","duration_ns":2500"#),
        line("events_dropped", 4000, r#","count":12"#),
        line("update_end", 6000, r#","duration_ns":1000"#),
        line("wait_start", 7000, ""),
        line("wait_end", 8000, "")[..40].into(),
    ];
    fs::write(
        scratch.join(FILE),
        format!("\u{feff}{}", lines.join("\r\n")),
    )
    .unwrap();
    (report(&scratch, &[FILE, "-o", "trace.json"]).assert_code(0))
        .assert_stderr_has("the last line, 8, is cut short")
        .assert_stderr_has("the first being line 2")
        .assert_stderr_has("12 events were dropped");
    let entries = entries(&fs::read_to_string(scratch.join("trace.json")).unwrap());
    assert_fields(
        &entries.iter().collect::<Vec<_>>(),
        json!([
            { "name": "wait", "ph": "X", "ts": 1.0, "dur": 2.5, "pid": 7, "tid": 8 },
            { "name": "events_dropped", "ph": "i" },
            { "name": "update", "ph": "X", "ts": 5.0, "dur": 1.0 },
            { "name": "wait_start", "ph": "i", "ts": 7.0, "args": { "unfinished": true } },
        ]),
    );
}

#[test]
fn what_is_no_stream_of_this_version_is_refused_with_the_remedy() {
    let scratch = Scratch::new();
    fs::write(scratch.join("text"), "hello\n").unwrap();
    fs::write(scratch.join("newer"), r#"{"version":2,"event":"alloc"}"#).unwrap();
    fs::write(scratch.join(FILE), line("wait_start", 1, "")).unwrap();
    for (input, remedy) in [
        ("text", "--events FILE"),
        ("absent", "--events FILE"),
        (".", "--events FILE"),
        ("newer", "upgrade profdrain"),
    ] {
        assert_eq!(
            report(&scratch, &[input])
                .assert_code(1)
                .assert_stderr_has(remedy)
                .stdout,
            ""
        );
        let partly = report(&scratch, &[input, FILE])
            .assert_code(1)
            .assert_stderr_has(remedy);
        assert_eq!(entries(&partly.stdout).len(), 1);
    }
}
