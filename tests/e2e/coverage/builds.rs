//! Each build is evaluated by itself, and what never ran is there at 0.

use std::collections::BTreeMap;
use std::fs;

use profdrain_tests::Compiler::{Clang22, Clang23};
use profdrain_tests::{Build, Scratch, Start, gpu_arch, source_path};
use serde_json::{Value, json};

use super::{compile, lcov, line_with, lines_of, report};
use crate::formats::patient_run;

const COUNTS_ARGUMENTS: &str = "int main(int count, char **words) {
  while (--count)
    words++;
}
";

/// Without a build id, the two differ in nothing but their mappings.
#[test]
fn two_programs_whose_main_has_the_same_shape_stay_apart() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = Scratch::new();
        for (name, arguments) in [("one", 1), ("other", 20)] {
            let program = compile(&scratch, name, COUNTS_ARGUMENTS, &[build_id]);
            (patient_run(&scratch, [program]).args(vec!["x"; arguments])).succeed();
        }
        let lcov = lcov(&scratch);
        let counts = ["/one.c", "/other.c"].map(|file| lines_of(&lcov, "host", file));
        assert_eq!(counts.map(|it| [it[&1], it[&3]]), [[1, 1], [1, 20]]);
    }
}

#[test]
fn a_hip_unit_that_is_never_launched_has_its_lines_at_0() {
    let device_alone =
        ["-fprofile-instr-generate", "-fcoverage-mapping"].map(|it| ["-Xarch_device", it]);
    let build = |compiler| Build::new(compiler, "classify.hip").source("devices/idle_unit.hip");
    for build in [
        build(Clang22).coverage(),
        build(Clang23).coverage(),
        build(Clang22).flags(device_alone.concat()),
        build(Clang22).coverage().flags([
            "-fgpu-rdc",
            "-Xoffload-linker",
            "--allow-multiple-definition",
        ]),
        // A kind of GPU that nothing ran on is left out.
        build(Clang22).coverage().flags(["--offload-arch=gfx1030"]),
    ] {
        let scratch = Scratch::new();
        let program = scratch.copy(build.executable(), "app");
        patient_run(&scratch, scratch.on_gpu(&program)).succeed();
        fs::remove_file(program).unwrap();
        let lcov = lcov(&scratch);
        let idle = lines_of(&lcov, &gpu_arch(), "idle_unit.hip");
        assert_eq!(idle, BTreeMap::from([(4, 0)]));
        assert_eq!(lines_of(&lcov, &gpu_arch(), "classify.hip")[&7], 128);
        assert!(!lcov.contains("gfx1030"), "{lcov}");
        let mut strict = report(&scratch);
        let strict = strict.args(["--target", "device", "--fail-under", "90"]);
        strict.finish().assert_code(1).assert_stderr_has("83.3%");
    }
}

#[test]
fn a_hip_suite_on_a_machine_with_no_gpu_fails_its_threshold() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "life/no_launch.hip")
        .coverage()
        .flags(["--offload-compress"]);
    let mut run = patient_run(&scratch, [program.executable()]);
    let run = run.env("ROCR_VISIBLE_DEVICES", "").succeed();
    assert_eq!(run.stdout, "0 GPUs\n");
    let with_threshold = || {
        let mut command = report(&scratch);
        command.args(["--fail-under", "50"]);
        command
    };
    with_threshold().args(["--target", "host"]).succeed();
    (with_threshold().finish().assert_code(1))
        .assert_stderr_has(&format!("coverage of {} is 0.0%", gpu_arch()));
}

/// rustdoc deletes each doctest's executable as soon as it has run.
#[test]
fn cargo_test_with_doctests_gives_a_report() {
    const SOURCE: &str = "coverage/library.rs";
    let scratch = Scratch::new();
    let manifest = "[package]\nname = 'library'\nedition = '2024'\n[lib]\npath = 'library.rs'\n";
    fs::write(scratch.join("Cargo.toml"), manifest).unwrap();
    fs::copy(source_path(SOURCE), scratch.join("library.rs")).unwrap();
    let run = patient_run(&scratch, [env!("CARGO"), "test", "--offline"])
        .env("CARGO_TARGET_DIR", scratch.join("target"))
        .envs(["RUSTFLAGS", "RUSTDOCFLAGS"].map(|it| (it, "-Cinstrument-coverage")))
        .succeed();
    assert!(run.stdout.contains("2 passed"), "{run}");
    let lines = lines_of(&lcov(&scratch), "host", "/library.rs");
    let counts = ["value * 2", "format!", "BTreeMap::new"].map(|it| lines[&line_with(SOURCE, it)]);
    assert_eq!(counts, [2, 0, 3]);
}

#[test]
fn a_function_whose_counters_do_not_fit_its_mapping_is_explained() {
    let scratch = Scratch::new();
    // Two definitions of one inline function. The linker keeps the first, which has no mapping.
    let first = "inline int pick(int x) { if (x) return 1; if (x > 1) return 2; return 0; }
int use() { return pick(1); }
";
    compile(
        &scratch,
        "first",
        first,
        &["-xc++", "-c", "-fno-coverage-mapping"],
    );
    let second = "inline int pick(int x) { return x ? 3 : 0; }
int main() { return pick(0); }
";
    let program = compile(&scratch, "second", second, &["first", "-xc++"]);
    patient_run(&scratch, [program]).succeed();
    let finished = report(&scratch).arg("--json").succeed();
    let finished = (finished.assert_stderr_has("left out 1 function of"))
        .assert_stderr_has("such as pick(int), whose counters do not fit");
    let shown: Value = serde_json::from_str(&finished.stdout).unwrap();
    let functions = &shown["targets"][0]["coverage"]["totals"]["functions"];
    assert_eq!(*functions, json!({"count": 1, "covered": 1}));
}

#[test]
fn a_path_with_a_newline_cannot_forge_an_lcov_record() {
    let scratch = Scratch::new();
    let name = "a\nDA:7,7\rend_of_record\nSF:forged\u{2028}";
    let program = compile(
        &scratch,
        name,
        "static void f(void) {}\nint main(void) { f(); }\n",
        &[],
    );
    patient_run(&scratch, [program]).succeed();
    let lcov = lcov(&scratch);
    let lines: Vec<_> = lcov.split(['\n', '\r', '\u{2028}']).collect();
    let count = |start: &str| lines.iter().filter(|it| it.starts_with(start)).count();
    assert_eq!(
        ["SF:", "DA:", "end_of_record"].map(count),
        [1, 2, 1],
        "{lcov}"
    );
    assert!(lcov.contains(r"/a\nDA:7,7\rend_of_record"), "{lcov}");
}
