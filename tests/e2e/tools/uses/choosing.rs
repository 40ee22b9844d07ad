//! Choosing runs, and coverage by test.

use std::fs;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Machine, Need, Scratch, Signal, Start, gpu_arch, manifests, require};
use serde_json::json;

use super::{IN_ADD, IN_SUBTRACT, compile, host, profdrain, project, run, write};
use crate::tools::report::line_count;
use crate::tools::{classify, json, words};

/// How often the chosen runs have added and subtracted.
#[track_caller]
fn calls(scratch: &Scratch, options: &[&str]) -> [u64; 2] {
    let mut report = profdrain(scratch, "report out --format lcov");
    let lcov = report.args(options).env("TZ", "EAST-5").succeed().stdout;
    [IN_ADD, IN_SUBTRACT].map(|line| line_count(&lcov, "host", line as usize).unwrap())
}

#[test]
fn runs_are_chosen_by_executable_build_job_label_and_time() {
    let scratch = project();
    let flags = ["src/sums.c", "-O1", "-Wl,--build-id=0xfeedface"];
    compile(&scratch, "other", &flags);
    run(&scratch, "--label unit/add[1]", "./sums");
    run(
        &scratch,
        "--label unit/subtract",
        "env SLURM_JOB_ID=7 ./sums -",
    );
    run(&scratch, "--label system", "env SLURM_JOB_ID=77 ./other");
    // As if the runs were years apart.
    for mut manifest in manifests(scratch.out()) {
        let process = manifest["process"].clone();
        if process["job"] != "77" {
            let year = if process["job"].is_null() { 2001 } else { 2002 };
            manifest["profiles"][0]["read_at"] = format!("{year}-06-01T12:00:00.000000Z").into();
        }
        let (pid, id) = (&process["pid"], process["id"].as_str().unwrap());
        write(
            &scratch,
            &format!("out/manifest.{pid}.{id}.json"),
            manifest.to_string(),
        );
    }
    let whole_path = scratch.join("s*");
    for (options, expected) in [
        (&[][..], [2, 1]),
        (&["--executable", "other"], [1, 0]),
        (&["--executable", whole_path.to_str().unwrap()], [1, 1]),
        (&["--build", "FEEDF"], [1, 0]),
        (&["--job", "7"], [0, 1]),
        (&["--label", "unit/add[1]"], [1, 0]),
        (&["--label", "unit*"], [1, 1]),
        (&["--label", "system", "--label", "*add*"], [2, 0]),
        (&["--label", "unit*", "--job", "7"], [0, 1]),
        (&["--after", "2002-01-01"], [1, 1]),
        (&["--after", "1day ago"], [1, 0]),
        (&["--before", "2002-06-01T12:00Z"], [1, 0]),
        (&["--before", "2002-06-01 17:01"], [1, 1]),
        (&["--before", "2002-06-01 16:59"], [1, 0]),
        (&["--after", "2002-06-01T12:00Z", "--before", "1h"], [0, 1]),
    ] {
        assert_eq!(calls(&scratch, options), expected, "{options:?}");
    }
    let none = profdrain(&scratch, "report out --label typo").finish();
    none.assert_code(1).assert_stderr_has("no process matches");
    let unclear = profdrain(&scratch, "report out --after 01/02/2024").finish();
    unclear
        .assert_code(2)
        .assert_stderr_has("give a time such as");
}

#[test]
fn profdata_warns_of_mixed_programs_until_one_is_chosen() {
    let scratch = project();
    compile(&scratch, "other", &["src/sums.c", "-O1"]);
    for program in ["./sums", "./sums", "./other"] {
        run(&scratch, "", program);
    }
    let merge = || {
        let mut command = crate::tools::report(&scratch);
        command.args(["--format", "profdata"]);
        command
    };
    merge().succeed().assert_stderr_has("mixes 2 programs");
    let chosen = merge().args(["--executable", "sums"]).succeed();
    assert!(!chosen.stderr.contains("warning"), "{chosen}");
}

#[test]
fn a_test_is_a_label_or_else_a_command_line() {
    let scratch = project();
    run(&scratch, "--label adds", "./sums");
    run(&scratch, "--label adds", "./sums");
    run(&scratch, "", "./sums minus");
    assert_eq!(
        host(&scratch, "--by-test")["tests"],
        json!([
            {"name": "./sums minus", "lines": 7, "unique_lines": 4},
            {"name": "adds", "lines": 7, "unique_lines": 4},
        ])
    );
    let summary = profdrain(&scratch, "report out --by-test").succeed().stdout;
    assert_eq!(words(&summary, "adds"), ["7", "4", "adds"]);

    let ask =
        |line: &str| profdrain(&scratch, &format!("report out --which-tests {line}")).finish();
    let path = scratch.join("src/sums.c").display().to_string();
    for (line, answer) in [
        ("sums.c:2", "2 on host: count 2, from 1 test\n  adds\n"),
        (
            "./src/sums.c:11",
            "11 on host: count 3, from 2 tests\n  ./sums minus\n  adds\n",
        ),
        ("src/sums.c:8", "8 on host: count 0, from 0 tests\n"),
    ] {
        assert_eq!(ask(line).assert_code(0).stdout, format!("{path}:{answer}"));
    }
    (ask("sums.c:99").assert_code(1)).assert_stderr_has("has no code");
    (ask("ums.c:2").assert_code(1)).assert_stderr_has("no source file");
}

#[test]
fn a_kernels_line_names_the_tests_that_launched_it() {
    let scratch = Scratch::new();
    let program = classify(Clang22).coverage().executable();
    (scratch.profdrain_run_with(&["--label", "gpu"], scratch.on_gpu(&program))).succeed();
    let asked = profdrain(&scratch, "report out --json --which-tests classify.hip:8").succeed();
    let answer = &json(&asked)["asked_lines"][0];
    assert_eq!(
        json!([answer["target"], answer["count"], answer["tests"]]),
        json!([gpu_arch(), 100, ["gpu"]])
    );
}

#[test]
fn the_daemons_sums_are_chosen_by_executable_and_never_by_label() {
    require!(Need::HoldAtStart);
    let (built, machine) = (project(), Machine::new());
    let scratch = &machine.scratch;
    scratch.copy(built.join("sums"), "sums");
    let daemon = machine.daemon(&["--size-limit", "20kB"]);
    let script = "for run in $(seq 40); do PROFDRAIN_LABEL=nightly ./sums; done";
    machine.command(["sh", "-c", script]).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert!(fs::read_dir(scratch.out()).unwrap().count() < 40);
    assert_eq!(calls(scratch, &["--executable", "sums"]), [40, 0]);
    let by_label = profdrain(scratch, "report out --label nightly").finish();
    by_label.assert_stderr_has("left out sums of finished runs");
}

#[test]
fn counters_that_runs_share_are_not_taken_for_one_runs() {
    let scratch = project();
    let flags = ["src/sums.c", "-mllvm", "-runtime-counter-relocation"];
    compile(&scratch, "sums", &flags);
    let script = "export LLVM_PROFILE_FILE=pool%c%m.profraw
        PROFDRAIN_LABEL=adds ./sums && PROFDRAIN_LABEL=subtracts ./sums -";
    scratch.profdrain_run(["sh", "-c", script]).succeed();
    let report = |options| profdrain(&scratch, &format!("report out {options}")).succeed();
    report("--label adds").assert_stderr_has("that chosen runs and others share");
    report("--by-test").assert_stderr_has("that several tests share");
    assert_eq!(report("--executable sums").stderr, "");
}

#[test]
fn a_question_is_refused_where_the_format_has_no_place_for_its_answer() {
    let scratch = project();
    run(&scratch, "", "./sums");
    for (options, message) in [
        ("-f lcov --diff out", "--diff and --format lcov both print"),
        ("-f cobertura --json", "give the cobertura a file with -o"),
        ("-f profdata --patch x", "use --patch with another format"),
        ("-f trace --label x", "cannot be chosen by run"),
    ] {
        let finished = profdrain(&scratch, &format!("report out {options}")).finish();
        assert_eq!(
            finished.assert_code(1).assert_stderr_has(message).stdout,
            ""
        );
    }
}
