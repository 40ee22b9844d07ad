//! The agent's own events, the filter, and readers that are slow or gone.

use std::fs::{self, File};
use std::process::Command;

use profdrain_tests::{Build, Compiler, Need, Scratch, Start, User, profiles, require};
use serde_json::json;

use super::{FILE, all, assert_fields, names, openacc, parse, run, run_to};

#[test]
fn without_ebpf_rights_the_agents_own_events_come_and_the_rest_are_said_to_be_missing() {
    let scratch = Scratch::for_user(User::Nobody);
    let program = Build::new(Compiler::Clang22, "harness/thirds.c")
        .coverage()
        .executable();
    let (finished, events) = run(&scratch, &[], [&program]);
    finished.assert_stderr_has("HIP and OpenACC events are unavailable: eBPF needs root");
    assert_fields(
        &all(&events, "process_start"),
        json!([{ "executable": program }]),
    );
    assert_fields(
        &all(&events, "module_load"),
        json!([{ "path": program, "target": "host" }]),
    );
    assert_fields(
        &all(&events, "process_end"),
        json!([{ "how": "exited", "code": 0 }]),
    );
    let announced = all(&events, "profile_written")[0];
    assert_eq!(announced["pid"], events[0]["pid"]);
    assert_eq!(
        profiles(scratch.out(), "host"),
        [scratch.out().join(announced["file"].as_str().unwrap())]
    );

    let (finished, _) = run(&scratch, &["--event-filter", "agent"], [&program]);
    assert!(!finished.stderr.contains("unavailable"), "{finished}");
}

#[test]
fn stdout_gets_an_exec_and_a_death_by_signal() {
    let scratch = Scratch::new();
    let words = ["env", "sh", "-c", "kill -9 $$"];
    let finished = run_to(&scratch, "-", &["--event-filter", "Process"], words)
        .finish()
        .assert_code(137);
    assert_fields(
        &parse(&finished.stdout).iter().collect::<Vec<_>>(),
        json!([
            { "event": "process_start", "name": "env" },
            { "event": "process_exec", "name": "sh" },
            { "event": "process_end", "how": "signaled", "signal": 9 },
        ]),
    );
}

#[test]
fn only_what_the_filter_needs_is_probed() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = openacc(&scratch, "constructs.c", &[]);
    let probes = |filter| {
        let (finished, events) = run(&scratch, &["-v", "--event-filter", filter], [&program]);
        let told = finished.stderr.split_once(" event probes in ");
        let count = told.map_or(0, |(before, _)| {
            before.rsplit(' ').next().unwrap().parse().unwrap()
        });
        (count, names(&events, "openacc").join(" "))
    };
    assert_eq!(probes("agent,launch"), (0, String::new()));
    let (few, updates) = probes("update_end");
    assert_eq!(updates, "update_end update_end");
    assert!(0 < few && few < probes("openacc").0);
}

#[test]
fn a_stalled_reader_delays_no_target_and_what_it_misses_is_counted() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    Command::new("mkfifo").arg(scratch.join(FILE)).succeed();
    let words = [openacc(&scratch, "many.c", &[]), "1".into(), "15000".into()];
    let agent = run_to(&scratch, FILE, &["--event-filter", "update"], words).start();
    let stalled = File::open(scratch.join(FILE)).unwrap();
    let finished = agent.finish().assert_code(0);
    assert_eq!(finished.stdout, "done\n");
    let read = parse(&std::io::read_to_string(stalled).unwrap()).len();
    assert!(read > 0);
    finished.assert_stderr_has(&format!("dropped {} events", 2 * 2 * 15_000 - read));
}

#[test]
fn a_reader_that_comes_late_is_told_of_the_gap() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    Command::new("mkfifo").arg(scratch.join(FILE)).succeed();
    let program = openacc(&scratch, "many.c", &[]);
    let words = [
        "sh",
        "-c",
        r#""$0" 1 15000; read -r line"#,
        program.to_str().unwrap(),
    ];
    let mut agent = run_to(&scratch, FILE, &["--event-filter", "update"], words).start();
    agent.wait_for_stderr("are being dropped");
    let path = scratch.join(FILE);
    let reader = std::thread::spawn(|| fs::read_to_string(path).unwrap());
    agent.write_line("");
    let finished = agent.finish().assert_code(0);
    let events = parse(&reader.join().unwrap());
    let gaps = all(&events, "events_dropped");
    let dropped: u64 = gaps.iter().map(|gap| gap["count"].as_u64().unwrap()).sum();
    assert_eq!(
        names(&events, "openacc").len() as u64 + dropped,
        2 * 2 * 15_000
    );
    finished.assert_stderr_has(&format!("dropped {dropped} events"));
}

#[test]
fn a_full_disk_is_named_and_costs_no_profile() {
    let scratch = Scratch::new();
    let program = Build::new(Compiler::Clang22, "harness/thirds.c")
        .coverage()
        .executable();
    (run_to(
        &scratch,
        "/dev/full",
        &["--event-filter", "process"],
        [program],
    )
    .succeed())
    .assert_stderr_has("cannot write events to /dev/full: No space left")
    .assert_stderr_has("dropped 2 events");
    assert_eq!(profiles(scratch.out(), "host").len(), 1);
}

#[test]
fn a_bad_file_or_filter_is_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    let words = ["touch", "ran"];
    (run_to(&scratch, "missing/events", &[], words)
        .finish()
        .assert_code(125))
    .assert_stderr_has("cannot write events to missing/events");
    (run_to(&scratch, FILE, &["--event-filter", "wait,lunch"], words)
        .finish()
        .assert_code(2))
    .assert_stderr_has("enqueue_launch");
    assert!(!fs::exists(scratch.join("ran")).unwrap());
}
