//! `inspect`, on files, processes and folders.

use std::ffi::OsStr;
use std::fs;

use profdrain_tests::Compiler::{self, Clang22, Clang23};
use profdrain_tests::{
    Build, Need, Scratch, Signal, Start, both_users, gpu_arch, profiles, require,
};
use serde_json::{Value, json};

use super::{classify, collected, json, thirds, words};

fn inspect(scratch: &Scratch, subject: impl AsRef<OsStr>) -> Value {
    json(
        &scratch
            .profdrain()
            .args(["inspect", "--json"])
            .arg(subject)
            .succeed(),
    )
}

/// Each module's target, raw version, functions and counters.
fn numbers(holder: &Value) -> Value {
    let modules = holder["modules"].as_array().unwrap().iter();
    let fields = ["target", "raw_version", "functions", "counters"];
    modules
        .map(|module| json!(fields.map(|field| &module[field])))
        .collect()
}

#[test]
fn a_file_has_the_numbers_of_its_source_under_every_compiler() {
    let scratch = Scratch::new();
    for (compiler, raw_version) in Compiler::CLANGS.into_iter().zip(8..) {
        let found = inspect(&scratch, thirds(compiler).coverage().executable());
        assert_eq!(numbers(&found), json!([["host", raw_version, 2, 6]]));
        assert_eq!(found["modules"][0]["mode"], json!(["front-end"]));
        assert_eq!(found["modules"][0]["coverage_mapping"], true);
    }
    let program = thirds(Clang22).pgo().executable();
    let shown = scratch.profdrain().arg("inspect").arg(program).succeed();
    assert_eq!(
        words(&shown.stdout, " host ")[..4],
        ["host", "10", "ir", "2"]
    );
}

#[test]
fn code_objects_are_found_bare_bundled_embedded_and_compressed() {
    let scratch = Scratch::new();
    for (compiler, raw_version) in [(Clang22, 10), (Clang23, 11)] {
        let build = classify(compiler).coverage();
        let compressed = build.clone().flags(["--offload-compress"]).executable();
        assert!(
            fs::read(&compressed)
                .unwrap()
                .windows(4)
                .any(|it| it == b"CCOB")
        );
        let bundle = build
            .clone()
            .flags(["--offload-device-only", "-Qunused-arguments"])
            .executable();
        for file in [build.code_object(), bundle, build.executable(), compressed] {
            let found = numbers(&inspect(&scratch, &file));
            let last = found.as_array().unwrap().last();
            assert_eq!(
                last,
                Some(&json!([gpu_arch(), raw_version, 1, 3])),
                "{file:?}"
            );
        }
    }
}

#[test]
fn each_translation_unit_and_gpu_target_has_its_code_object() {
    let scratch = Scratch::new();
    let build = Build::new(Clang22, "devices/first_unit.hip")
        .source("devices/second_unit.hip")
        .coverage()
        .flags(["--offload-arch=gfx1100"]);
    for build in [build.clone(), build.flags(["--offload-compress"])] {
        let found = inspect(&scratch, build.executable());
        let modules = found["modules"].as_array().unwrap();
        let count = |target: &str| modules.iter().filter(|it| it["target"] == target).count();
        assert_eq!(
            [count("host"), count(&gpu_arch()), count("gfx1100")],
            [1, 2, 2]
        );
    }
}

#[test]
fn a_damaged_bundle_is_named_and_the_host_is_still_shown() {
    let scratch = Scratch::new();
    let program = classify(Clang22)
        .coverage()
        .flags(["--offload-compress"])
        .executable();
    let mut bytes = fs::read(program).unwrap();
    let start = bytes.windows(4).position(|it| it == b"CCOB").unwrap();
    bytes[start + 32..start + 64].fill(0xff);
    fs::write(scratch.join("damaged"), bytes).unwrap();
    let finished = scratch.profdrain().args(["inspect", "damaged"]).finish();
    let finished = finished
        .assert_code(1)
        .assert_stderr_has("bundle is damaged");
    assert_eq!(words(&finished.stdout, " host ")[1], "10");
}

#[test]
fn a_live_process_has_the_numbers_of_its_source() {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let program = Build::new(Clang22, "tools/busy.cpp")
            .coverage()
            .executable();
        let mut target = scratch.command(program).start();
        target.wait_for_stdout("running");
        let found = inspect(&scratch, target.pid().to_string());
        assert_eq!(numbers(&found), json!([["host", 10, 5, 8]]));
        target.finish().assert_code(0);
    }
}

#[test]
fn without_an_argument_only_instrumented_processes_are_listed() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "tools/busy.cpp")
        .coverage()
        .executable();
    let script = r#""$1" | { read -r running && exec "$2" inspect; }"#;
    let mut shell = scratch.command("unshare");
    shell.args(["--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"]);
    let mut shell = shell.arg(&program).arg(scratch.profdrain_path()).start();
    shell.wait_for_stdout("PROGRAM");
    let listed = shell.finish().assert_code(0).stdout;
    assert_eq!(listed.lines().count(), 2, "{listed}");
    assert_eq!(
        words(&listed, "busy")[1..],
        ["root", "1", "-", "8", program.to_str().unwrap()]
    );
}

#[test]
fn a_live_hip_process_shows_its_loaded_code_object_once() {
    let scratch = Scratch::new();
    let program = (Build::new(Clang22, "tools/busy.hip").coverage())
        .flags(["--offload-arch=gfx1100"])
        .executable();
    let mut target = scratch.command_line(scratch.on_gpu(program)).start();
    target.wait_for_stdout("running");
    let found = inspect(&scratch, target.pid().to_string());
    let on_devices = json!([[gpu_arch(), 10, 2, 3], ["gfx1100", 10, 2, 3]]);
    assert_eq!(json!(numbers(&found).as_array().unwrap()[1..]), on_devices);
    assert_eq!(
        [1, 2].map(|it| &found["modules"][it]["loaded"]),
        [true, false]
    );
}

#[test]
fn a_folder_tells_what_it_holds_and_how_each_process_ended() {
    let scratch = collected(&[thirds(Clang22).coverage().executable()]);
    let program = Build::new(Clang22, "tools/busy.cpp")
        .coverage()
        .executable();
    let mut run = scratch.profdrain_run([program]).start();
    run.wait_for_stdout("running");
    run.signal(Signal::SIGTERM);
    run.wait();

    let shown = scratch
        .profdrain()
        .arg("inspect")
        .arg(scratch.out())
        .succeed()
        .stdout;
    assert!(shown.contains(": 2 profiles of 2 processes"), "{shown}");
    assert_eq!(
        words(&shown, "thirds (pid")[3..],
        ["exited", "with", "status", "0"]
    );
    assert_eq!(
        words(&shown, "busy (pid")[3..],
        ["was", "killed", "by", "SIGTERM"]
    );
    assert_eq!(
        words(&shown, "/thirds")[..5],
        ["host", "10", "front-end", "2", "6"]
    );
    let raw = inspect(&scratch, &profiles(scratch.out(), "host.busy")[0]);
    assert_eq!(numbers(&raw), json!([["unknown", 10, 5, 8]]));
}

#[test]
fn where_nothing_is_instrumented_the_flags_are_given() {
    let scratch = Scratch::new();
    let mut target = scratch
        .command(Build::new(Clang22, "tools/busy.cpp").executable())
        .start();
    target.wait_for_stdout("running");
    let shown = |subject: &OsStr| {
        scratch
            .profdrain()
            .arg("inspect")
            .arg(subject)
            .succeed()
            .stdout
    };
    let of_process = shown(target.pid().to_string().as_ref());
    assert!(
        of_process.contains("-fprofile-instr-generate -fcoverage-mapping"),
        "{of_process}"
    );
    let of_file = shown(classify(Clang22).executable().as_ref());
    assert!(
        of_file.contains("1 code object has no counters"),
        "{of_file}"
    );
    assert!(of_file.contains("-fprofile-update=atomic"), "{of_file}");
}

#[test]
fn what_cannot_be_inspected_is_named() {
    let scratch = Scratch::new();
    fs::write(scratch.join("script"), "#!/bin/sh\n").unwrap();
    scratch.command("mkfifo").arg("pipe").succeed();
    for (subject, message) in [
        ("script", "script is not a whole x86-64 executable"),
        ("pipe", "not a regular file"),
        ("absent", "cannot read absent"),
        (".", "holds no profdrain manifest"),
        ("2147483647", "there is no process"),
    ] {
        let finished = scratch.profdrain().args(["inspect", subject]).finish();
        finished.assert_code(1).assert_stderr_has(message);
    }
}
