//! A folder at its size limit.

use std::fs;
use std::path::Path;

use profdrain_tests::*;

use super::stop;

fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        found if found.is_dir() => bytes_in(&entry.path()),
        found => found.len(),
    };
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| size(entry.unwrap()))
        .sum()
}

#[test]
fn summing_finished_runs_leaves_the_merged_totals_unchanged() {
    require!(Need::HoldAtStart);
    // Indirect calls give value profiles, whose targets are addresses that differ in each run.
    let program = steps_build(Compiler::Clang22).pgo().executable();
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = r#"for run in $(seq 60); do "$0" work $run open "$1" call 2; done"#;
    let run_all = |options: &[&str]| {
        let machine = Machine::new();
        let daemon = machine.daemon(options);
        let running = machine.start(steps_of(&program, "work 10000 say up read"));
        machine
            .command(["sh", "-c", script])
            .arg(&program)
            .arg(&plugin)
            .succeed();
        stop(daemon);
        drop(running);
        machine.profdrain(&["inspect", "out"]).succeed();
        machine
    };
    let (whole, limited) = (run_all(&[]), run_all(&["--size-limit", "40kB"]));
    let (whole, limited) = (whole.scratch.out(), limited.scratch.out());
    assert!(bytes_in(&whole) > 120_000 && bytes_in(&limited) <= 40_000);
    for module in ["host.steps", "host.libplugin"] {
        assert_eq!(
            counters(&profiles(&limited, module)),
            counters(&profiles(&whole, module))
        );
    }
    assert_eq!(
        counters(&profiles(&limited, "host.steps"))["work"],
        [10000 + 60 * 61 / 2]
    );

    let entries = manifests(&limited)
        .into_iter()
        .flat_map(|manifest| manifest["profiles"].as_array().unwrap().clone());
    let (files, runs) = entries.fold((0, 0), |(files, runs), entry| {
        (files + 1, runs + entry["runs"].as_u64().unwrap_or(1))
    });
    assert_eq!((files, runs), (profiles(&limited, "").len(), 61 + 60));
}

#[test]
fn writing_stops_when_summing_is_not_enough_and_resumes_with_a_higher_limit() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let config = machine.scratch.join("profdrain.toml");
    fs::write(&config, "size_limit = '100B'").unwrap();
    let mut daemon = machine.daemon(&["--config", "profdrain.toml"]);
    machine.command(steps("work 7")).succeed();
    daemon.process.wait_for_stderr("is at its size limit");
    assert!(profiles(machine.scratch.out(), "").is_empty());

    fs::write(&config, "size_limit = '1MB'").unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.process.wait_for_stderr("writing works again");
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(calls(machine.scratch.out(), "work"), 7);
}

#[test]
fn a_sum_that_was_cut_short_is_finished_at_the_next_start() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let out = machine.scratch.out();
    let daemon = machine.daemon(&[]);
    for times in ["work 1", "work 20", "work 300"] {
        machine.command(steps(times)).succeed();
    }
    stop(daemon);
    // A folder in the way of the last run's state makes the plan fail after its first removals.
    let last = &manifests(&out)[2]["process"];
    let obstacle = out.join(format!(
        "state/{}.{}",
        last["pid"],
        last["id"].as_str().unwrap()
    ));
    fs::create_dir_all(&obstacle).unwrap();
    let mut daemon = machine.daemon(&["--size-limit", &bytes_in(&out).to_string()]);
    machine.command(steps("")).succeed();
    daemon.process.wait_for_stderr("cannot sum finished runs");
    daemon.end(Signal::SIGKILL);
    assert!(calls_by_file(&out, "work").iter().sum::<u64>() < 321);

    fs::remove_dir(obstacle).unwrap();
    stop(machine.daemon(&[]));
    assert_eq!(calls(&out, "work"), 321);
}

#[test]
fn a_limit_that_holds_only_the_sum_loses_no_run() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let out = machine.scratch.out();
    let daemon = machine.daemon(&[]);
    machine.command(steps("work 1")).succeed();
    stop(daemon);
    let limit = bytes_in(&out) + 200;
    let daemon = machine.daemon(&["--size-limit", &limit.to_string()]);
    for _ in 0..5 {
        machine.command(steps("work 20")).succeed();
    }
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(calls_by_file(&out, "work"), [101]);
    assert!(bytes_in(&out) <= limit);
}
