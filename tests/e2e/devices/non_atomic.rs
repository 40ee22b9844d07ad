//! Device code that was built without `-fprofile-update=atomic`.

use std::path::Path;

use profdrain_tests::Compiler::{Clang22, Clang23};
use profdrain_tests::{Start, Toolchain, manifest, prefix};
use serde_json::Value;

use super::*;

const NON_ATOMIC: &str = "-fprofile-update=single";
const LEVELS: [&str; 5] = ["-O0", "-O1", "-O2", "-O3", "-Os"];
const GPUS: [&str; 6] = [
    "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201",
];

fn tally(compiler: Compiler) -> Build {
    Build::new(compiler, "devices/own_atomics.hip")
}

#[track_caller]
fn assert_warns(text: &str) {
    let names_both = |line: &str| {
        line.contains("only covered-or-not") && line.contains("-fprofile-update=atomic")
    };
    assert_eq!(
        text.lines().filter(|it| names_both(it)).count(),
        1,
        "{text}"
    );
}

fn is_found_non_atomic(object: &Path) -> bool {
    let mut inspect = Scratch::new().profdrain();
    let shown = inspect
        .current_dir("/")
        .args(["inspect", "--json"])
        .arg(object)
        .succeed();
    let found: Value = serde_json::from_str(&shown.stdout).unwrap();
    let [module] = &found["modules"].as_array().unwrap()[..] else {
        panic!("{found}");
    };
    assert!(module["refused"].is_null(), "{found}");
    module["non_atomic"].as_bool().unwrap()
}

#[test]
fn the_collection_inspect_and_report_each_name_the_missing_flag() {
    let scratch = Scratch::new();
    let program = tally(Clang22).coverage().flags([NON_ATOMIC]).executable();
    assert_warns(&run(&scratch, &program, "").succeed().stderr);
    let entries = device_counters(&scratch)["tally"][0];
    assert!((1..=16).contains(&entries), "one for each wave: {entries}");
    for profile in manifest(scratch.out())["profiles"].as_array().unwrap() {
        let module = &profile["module"];
        assert_eq!(module["non_atomic"] == true, module["target"] != "host");
    }
    for subject in [program, scratch.out()] {
        assert_warns(
            &scratch
                .profdrain()
                .arg("inspect")
                .arg(subject)
                .succeed()
                .stdout,
        );
    }
    let mut report = scratch.profdrain();
    report.args(["report", "out", "--llvm"]);
    assert_warns(&report.arg(prefix(Toolchain::Llvm22)).succeed().stderr);
}

#[test]
fn a_running_process_whose_buffer_is_gone_shows_it_too() {
    let scratch = Scratch::new();
    let object = classify(Clang22)
        .coverage()
        .flags([NON_ATOMIC])
        .code_object();
    let mut command = scratch.command_line(scratch.on_gpu(loader()));
    let mut target = (command
        .arg("load-data")
        .arg(object)
        .args(["launch", "wait"]))
    .start();
    target.wait_for_stdout("waiting");
    let mut inspect = scratch.profdrain();
    inspect.args(["inspect", &target.pid().to_string()]);
    assert_warns(&inspect.succeed().stdout);
    assert_warns(&scratch.snapshot("out", target.pid()).succeed().stderr);
}

#[test]
fn it_is_told_from_an_atomic_build_at_every_level_and_for_every_gpu() {
    for (level, gpu) in LEVELS.into_iter().flat_map(|it| GPUS.map(|gpu| (it, gpu))) {
        let build = tally(Clang22).arch(gpu).flags([level]);
        for atomic in [build.clone().coverage(), build.pgo()] {
            let plain = atomic.clone().flags([NON_ATOMIC]);
            let found = [atomic, plain].map(|it| is_found_non_atomic(&it.code_object()));
            assert_eq!(found, [false, true], "{gpu} {level}");
        }
    }
}

#[test]
fn clang_23_and_single_byte_counters_need_no_flag() {
    let scratch = Scratch::new();
    let finished = run(&scratch, tally(Clang23).coverage().executable(), "").succeed();
    assert_eq!(device_counters(&scratch)["tally"], [1024]);
    assert!(
        !finished.stderr.contains("profdrain: warning"),
        "{finished}"
    );
    for level in LEVELS {
        let bytes = ["-mllvm", "-pgo-block-coverage", NON_ATOMIC];
        for build in [
            tally(Clang23).coverage(),
            tally(Clang23).pgo(),
            tally(Clang23).pgo().flags(bytes),
            tally(Clang22).pgo().flags(bytes),
        ] {
            let object = build.flags([level]).code_object();
            assert!(!is_found_non_atomic(&object), "{level} {object:?}");
        }
    }
}
