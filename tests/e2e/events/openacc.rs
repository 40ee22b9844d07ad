//! OpenACC on GCC's libgomp, against what a callback in the same process saw.

use std::collections::HashMap;

use profdrain_tests::{Build, Compiler, Machine, Need, Scratch, Signal, Start, require};
use serde_json::{Value, json};

use super::{FILE, PATIENT, all, assert_fields, attach, names, openacc, run, written};

/// Our events as `constructs.c` prints its own. libgomp tells a callback of no waits.
fn as_a_callback_prints(events: &[Value]) -> Vec<String> {
    let told = |event: &&Value| {
        event["source"] == "openacc" && !event["event"].as_str().unwrap().starts_with("wait")
    };
    let line = |event: &Value| {
        format!(
            "{} {}",
            event["event"].as_str().unwrap(),
            event["acc_prof_version"]
        )
    };
    events.iter().filter(told).map(line).collect()
}

#[test]
fn events_equal_those_of_a_registered_callback() {
    require!(Need::Probes);
    for linking in [&[][..], &["-static", "-Wl,--eh-frame-hdr"]] {
        let scratch = Scratch::new();
        let (finished, events) = run(&scratch, &[], [openacc(&scratch, "constructs.c", linking)]);
        assert_eq!(
            as_a_callback_prints(&events),
            finished.stdout.lines().collect::<Vec<_>>()
        );
        assert_eq!(all(&events, "compute_construct_start").len(), 5);
        assert_eq!(all(&events, "compute_construct_end").len(), 5);
        assert_fields(
            &all(&events, "device_init_start"),
            json!([{ "inferred": true, "acc_prof_version": 201_711 }]),
        );
        // The first directive calls `acc_wait_all` itself, which is not a wait of the program's.
        let waits =
            ["GOACC_wait", "GOACC_wait", "acc_wait_all"].map(|name| json!({ "function": name }));
        assert_fields(&all(&events, "wait_start"), json!(waits));
        assert_fields(&all(&events, "wait_end"), json!(waits));
        assert_eq!(finished.stderr, "");
    }
}

#[test]
fn a_program_without_an_unwinding_index_gives_starts_alone_and_a_warning() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = openacc(
        &scratch,
        "constructs.c",
        &["-static", "-Wl,--no-eh-frame-hdr"],
    );
    let (finished, events) = run(&scratch, &["--event-filter", "update"], [program]);
    assert_eq!(names(&events, "openacc"), ["update_start"; 2]);
    finished.assert_stderr_has("no end events: GOACC_update");
}

#[test]
fn attach_takes_an_uninstrumented_program_and_infers_no_init_that_came_before() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = openacc(&scratch, "constructs.c", &[]);
    let (finished, events) = attach(&scratch, scratch.command(program).arg("wait").start());
    assert_eq!(
        as_a_callback_prints(&events),
        finished.stdout.lines().skip(1).collect::<Vec<_>>()
    );
    assert_fields(
        &all(&events, "process_start"),
        json!([{ "origin": "attach" }]),
    );
}

#[test]
fn the_daemon_follows_an_uninstrumented_program_from_its_first_construct() {
    require!(Need::Probes);
    let machine = Machine::new();
    let program = openacc(&machine.scratch, "constructs.c", &[]);
    let daemon = machine.daemon(&[&["--events", FILE], &PATIENT[..]].concat());
    let finished = machine.command([program]).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(
        as_a_callback_prints(&written(&machine.scratch)),
        finished.stdout.lines().collect::<Vec<_>>()
    );
}

#[test]
fn a_call_of_acc_init_is_seen_and_not_inferred() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = openacc(&scratch, "constructs.c", &[]);
    let (_, events) = run(
        &scratch,
        &["--event-filter", "device_init"],
        [program, "wait".into()],
    );
    let seen = |event| json!({ "event": event, "function": "acc_init", "inferred": null });
    assert_fields(
        &events.iter().collect::<Vec<_>>(),
        json!([seen("device_init_start"), seen("device_init_end")]),
    );
}

#[test]
fn the_one_entry_point_of_older_compilers_is_told_apart_as_libgomp_does() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let filter = ["--event-filter", "enter_data_start,exit_data_start"];
    let (finished, events) = run(&scratch, &filter, [openacc(&scratch, "old_data.c", &[])]);
    assert_eq!(events.len(), 7);
    assert_eq!(
        names(&events, "openacc"),
        finished.stdout.lines().collect::<Vec<_>>()
    );
}

#[test]
fn exceptions_longjmp_and_backtraces_pass_through_a_probed_call() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = Build::new(Compiler::Clang22, "events/unwinding.cpp")
        .link("-l:libgomp.so.1")
        .executable();
    let alone = scratch.command(&program).succeed();
    let (finished, events) = run(
        &scratch,
        &["--event-filter", "compute_construct"],
        [program],
    );
    assert!(alone.stdout.starts_with("caught 7\n"), "{alone}");
    assert_eq!(finished.stdout, alone.stdout);
    let (start, end) = ("compute_construct_start", "compute_construct_end");
    assert_eq!(names(&events, "openacc"), [start, start, start, end]);
    let last_start =
        events[3]["monotonic_ns"].as_u64().unwrap() - events[3]["duration_ns"].as_u64().unwrap();
    assert_eq!(events[2]["monotonic_ns"], last_start);
}

#[test]
fn each_thread_of_a_parent_and_its_child_has_its_own_pairs() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let words = [openacc(&scratch, "many.c", &[]), "3".into(), "50".into()];
    let (_, events) = run(&scratch, &["--event-filter", "update,process"], words);
    let processes = all(&events, "process_start");
    assert_fields(
        &processes,
        json!([{ "origin": "exec" }, { "origin": "fork", "parent_pid": processes[0]["pid"] }]),
    );
    let mut by_thread: HashMap<_, Vec<_>> = HashMap::new();
    for event in events.iter().filter(|event| event["source"] == "openacc") {
        by_thread
            .entry((&event["pid"], &event["tid"]))
            .or_default()
            .push(event["event"].as_str().unwrap());
    }
    assert_eq!(by_thread.len(), 6);
    for names in by_thread.into_values() {
        assert_eq!(names, ["update_start", "update_end"].repeat(50));
    }
}
