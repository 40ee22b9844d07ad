//! The output folder and the JSON result, which users' scripts rely on.

use std::fs;

use profdrain_tests::*;
use serde_json::{Value, json};

#[test]
fn the_manifest_says_where_a_file_came_from() {
    let program = steps_build(Compiler::Clang22)
        .coverage()
        .flags(["-Wl,--build-id=0xc0ffee01"])
        .executable();
    let scratch = Scratch::new();
    let mut target = scratch.command_line(steps_of(&program, "say up read exit 3"));
    let mut target = target
        .env("SLURM_JOB_ID", "77")
        .env("SLURM_PROCID", "2")
        .start();
    target.wait_for_stdout("up");
    let pid = target.pid();
    let agent = scratch.attach(&["--json"], pid);
    target.finish().assert_code(3);
    let result: Value = serde_json::from_str(&agent.wait().assert_code(0).stdout).unwrap();

    let manifest = manifest(scratch.out());
    assert_eq!(
        result,
        json!({"version": 1, "folder": scratch.out(), "processes": [manifest], "errors": []})
    );
    assert_eq!(manifest["version"], 1);
    assert_eq!(manifest["end"], json!({"how": "exited", "code": 3}));
    let process = &manifest["process"];
    assert_eq!(
        json!([
            process["pid"],
            process["name"],
            process["executable"],
            process["job"],
            process["rank"]
        ]),
        json!([pid, "steps", program, "77", 2])
    );
    let profile = &manifest["profiles"][0];
    assert_eq!(
        profiles(scratch.out(), ""),
        [scratch.out().join(profile["file"].as_str().unwrap())]
    );
    assert!(
        profile["file"]
            .as_str()
            .unwrap()
            .starts_with(&format!("host.steps.{pid}."))
    );
    let module = &profile["module"];
    assert_eq!(
        json!([module["target"], module["path"], module["build_id"]]),
        json!(["host", program, "c0ffee01"])
    );
    assert_eq!(
        json!([
            profile["raw_version"],
            profile["reason"],
            profile["reasons"][0]
        ]),
        json!([10, "end", "attach"])
    );
}

#[test]
fn a_later_reading_replaces_the_earlier_file() {
    let scratch = Scratch::new();
    let mut server = scratch.command_line(steps("work 1 say up serve")).start();
    server.wait_for_stdout("up");
    scratch.snapshot("out", server.pid()).succeed();
    server.write_line("2");
    server.wait_for_stdout("served");
    scratch.snapshot("out", server.pid()).succeed();
    assert_eq!(calls_by_file(scratch.out(), "work"), [3]);

    let agent = scratch.attach(&[], server.pid());
    server.write_line("4");
    server.finish();
    agent.wait().assert_code(0);
    assert_eq!(calls_by_file(scratch.out(), "work"), [7]);
    assert_eq!(
        fs::read_dir(scratch.out().join("state")).unwrap().count(),
        0
    );
}

#[test]
fn processes_with_one_pid_in_different_containers_get_a_file_each() {
    require!(Need::Root);
    let scratch = Scratch::new();
    for times in ["work 1", "work 2"] {
        let run = scratch.profdrain_run(steps(times));
        let mut contained = scratch.command("unshare");
        contained
            .args(["--pid", "--fork", "--mount-proc"])
            .arg(run.get_program())
            .args(run.get_args())
            .succeed();
    }
    assert_eq!(calls_by_file(scratch.out(), "work"), [1, 2]);
}

#[test]
fn a_manifest_of_a_later_release_is_not_overwritten() {
    let scratch = Scratch::new();
    let mut server = scratch.command_line(steps("say up read")).start();
    server.wait_for_stdout("up");
    scratch.snapshot("out", server.pid()).succeed();
    let id = manifest(scratch.out())["process"]["id"].take();
    let path = scratch.out().join(format!(
        "manifest.{}.{}.json",
        server.pid(),
        id.as_str().unwrap()
    ));
    fs::write(&path, r#"{"version": 999}"#).unwrap();
    scratch
        .snapshot("out", server.pid())
        .finish()
        .assert_code(1)
        .assert_stderr_has("version 999");
    assert_eq!(manifest(scratch.out()), json!({"version": 999}));
}

/// What version 1 of each format looked like when it was released, for a forked child that had
/// closed a plugin. Never write these files anew: a later format gets a folder of its own.
#[test]
fn a_folder_of_version_1_opens() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/folder-v1");
    let scratch = Scratch::new();
    let shown = scratch.profdrain().arg("inspect").arg(&folder).succeed();
    assert_eq!(shown.stderr, "");
    assert!(
        shown.stdout.contains("libplugin") && shown.stdout.contains("steps"),
        "{shown}"
    );
}
