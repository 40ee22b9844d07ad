//! A bucket, and a merge of anything, report what the output folder does.

use std::fs;
use std::path::PathBuf;

use profdrain_tests::Compiler::{Clang14, Clang22, Clang23, Rustc};
use profdrain_tests::*;
use serde_json::{Value, json};

use super::{contents, copy, json, lcov, profdrain, run, run_many, subfolders, work, work_in};

/// What each format says of `inputs`. Warnings name files, and are left to other tests.
fn formats(scratch: &Scratch, inputs: &str, options: &str) -> [String; 3] {
    let targets = json(scratch, &format!("report {inputs} --segments {options}"))["targets"].take();
    let cobertura = profdrain(scratch, &format!("report {inputs} -f cobertura")).succeed();
    let cobertura = cobertura.stdout.split_once("<sources>").unwrap().1.into();
    [
        format!("{targets:#}"),
        lcov(scratch, inputs).stdout,
        cobertura,
    ]
}

/// Merges `out` along each way there is, and returns the results as inputs.
fn merges(scratch: &Scratch) -> [&'static str; 4] {
    for words in [
        "out -o merged",
        "merged -o again",
        "out -o @daily",
        "@daily -o back",
    ] {
        profdrain(scratch, &format!("merge {words}")).succeed();
    }
    ["merged", "again", "@daily", "back"]
}

/// The counters, the bitmaps and the value profiles in `files`, as `llvm-profdata` has them.
fn as_text(scratch: &Scratch, files: &[PathBuf], options: &[&str]) -> String {
    let mut command = scratch.command(tool(Toolchain::Llvm22, "llvm-profdata"));
    let text = command
        .args(["merge", "--text", "-o", "-"])
        .args(options)
        .args(files)
        .succeed()
        .stdout;
    // Values that were seen equally often come in any order.
    let sorted = |function: &str| {
        let (mut values, rest): (Vec<_>, Vec<_>) =
            function.lines().partition(|it| it.contains(':'));
        values.sort();
        [rest, values].concat().join("\n") + "\n\n"
    };
    text.split("\n\n").map(sorted).collect()
}

#[test]
fn a_bucket_reports_every_format_with_the_node_and_its_binaries_gone() {
    let scratch = Scratch::new();
    let program = steps_build(Clang22)
        .coverage()
        .flags(["-g", "-fcoverage-mcdc"])
        .executable();
    let plugin = scratch.copy(plugin_build(Clang22).shared_library(), "bin/plugin.so");
    let program = scratch.copy(program, "bin/steps");
    for (label, script) in [
        ("forks", "work 1 fork work 20 end join".into()),
        ("crashes", "work 300 abort".into()),
        ("loads", format!("open {} call 7 close", plugin.display())),
    ] {
        let words = format!("run -o out/{label} --label {label} --");
        profdrain(&scratch, &words)
            .args(steps_of(&program, &script))
            .finish();
        let words = format!("run -o node --upload @bucket --label {label} --");
        profdrain(&scratch, &words)
            .args(steps_of(&program, &script))
            .finish();
    }
    for gone in ["node", "bin"] {
        fs::remove_dir_all(scratch.join(gone)).unwrap();
    }
    assert_eq!(work(&scratch, "@bucket"), 321);
    assert_eq!(work(&scratch, "@bucket out/forks"), 342);
    let expected = formats(&scratch, "out", "--by-test");
    assert_eq!(formats(&scratch, "@bucket", "--by-test"), expected);
    let pages = |input: &str, folder: &str| {
        let words = format!("report {input} --by-test -f html -o {folder}");
        assert_eq!(
            profdrain(&scratch, &words).succeed().stderr.lines().count(),
            1
        );
        contents(&scratch, folder)
    };
    assert!(pages("@bucket", "pages") == pages("out", "folder-pages"));
    for words in [
        "@bucket -o merged",
        "@bucket -o @daily",
        "@daily -o @yearly",
    ] {
        profdrain(&scratch, &format!("merge {words}")).succeed();
        let output = words.rsplit(' ').next().unwrap();
        assert_eq!(formats(&scratch, output, "--by-test"), expected, "{words}");
    }

    let changes = |words| json(&scratch, &format!("report {words}"))["targets"][0]["diff"].take();
    let gained = changes("@bucket --diff out/forks");
    assert_eq!(gained, changes("out --diff out/forks"));
    assert_ne!(gained, json!([]));
    assert_eq!(changes("out --diff @bucket"), json!([]));
}

#[test]
fn a_merge_keeps_lines_in_flight_and_the_counts_of_children_that_cannot_be_corrected() {
    let scratch = Scratch::new();
    let build = |source| Build::new(Clang22, source).coverage();
    let ends = build("flight/ends.c").flags(["-g"]).executable();
    for end in ["fault", "kill", "fault"] {
        scratch
            .profdrain_run_with(&["--no-command-lines"], [&ends])
            .arg(end)
            .finish();
    }
    let expected = formats(&scratch, "out", "");
    assert!(
        !expected[0].contains("\"in_flight\": []"),
        "{}",
        expected[0]
    );
    for output in merges(&scratch) {
        assert_eq!(formats(&scratch, output, ""), expected, "{output}");
    }

    // Without a line table, each child's counts are stopped at zero by themselves.
    let (scratch, children) = (Scratch::new(), build("flight/children.c").executable());
    for _ in 0..5 {
        scratch.profdrain_run([&children]).succeed();
    }
    let expected = formats(&scratch, "out", "");
    assert!(expected[0].contains("\"has_bounds\": true"));
    let merged = json(&scratch, "merge out -o merged");
    assert!(
        merged["written"]["sums"].as_u64().unwrap() * 5
            <= merged["read"]["profiles"].as_u64().unwrap()
    );
    for output in merges(&scratch) {
        assert_eq!(formats(&scratch, output, ""), expected, "{output}");
    }
}

#[test]
fn profdata_has_the_value_profiles_that_llvm_sums() {
    let vtables = ["-O1", "-mllvm", "-enable-vtable-value-profiling"];
    for (build, value) in [
        (
            Build::new(Clang22, "formats/workload.c").flags(["-O1"]),
            "twice:30",
        ),
        (
            Build::new(Clang22, "formats/virtual_calls.cpp").flags(vtables),
            "_ZTV6SquareILi5EE:30",
        ),
    ] {
        let (scratch, program) = (Scratch::new(), build.pgo().executable());
        for _ in 0..3 {
            profdrain(&scratch, "run -o out --").arg(&program).succeed();
            let mut upload = profdrain(&scratch, "run -o node --upload @bucket --");
            upload
                .arg(&program)
                .env("LLVM_PROFILE_FILE", "/dev/null")
                .succeed();
        }
        let own = profiles(scratch.runtime_out(), "");
        let expected = as_text(&scratch, &own, &[]);
        for input in merges(&scratch).into_iter().chain(["@bucket"]) {
            let mut report = profdrain(
                &scratch,
                &format!("report {input} -f profdata -o pgo --llvm"),
            );
            let report = report.arg(prefix(Toolchain::Llvm22)).succeed();
            assert!(!report.stderr.contains("warning"), "{report}");
            assert_eq!(
                as_text(&scratch, &[scratch.join("pgo/host.profdata")], &[]),
                expected,
                "{input}"
            );
        }
        let with_names = |files: &[PathBuf]| as_text(&scratch, files, &["--keep-vtable-symbols"]);
        assert!(with_names(&own).contains(value), "{expected}");
        for output in ["merged", "back"] {
            let [sums] = subfolders(&scratch, output).try_into().unwrap();
            assert_eq!(with_names(&profiles(sums, "")), with_names(&own));
        }
    }
}

#[test]
fn other_compilers_and_modes_are_merged_side_by_side() {
    let scratch = Scratch::new();
    let workload = |compiler| Build::new(compiler, "formats/workload.c").coverage();
    for build in [
        workload(Clang14),
        workload(Clang23),
        workload(Clang22).flags(["-mllvm", "-enable-single-byte-coverage"]),
        workload(Clang22).flags(["-mllvm", "-profile-correlate=binary"]),
        Build::new(Rustc, "formats/workload.rs").coverage(),
    ] {
        for _ in 0..2 {
            scratch.profdrain_run([build.executable()]).succeed();
        }
    }
    let expected = formats(&scratch, "out", "");
    for output in merges(&scratch) {
        assert_eq!(formats(&scratch, output, ""), expected, "{output}");
    }
}

#[test]
fn kernels_are_reported_from_a_bucket_and_from_a_merge() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "classify.hip").coverage().executable();
    let program = scratch.copy(program, "classify");
    for options in [
        "-o out",
        "-o out",
        "-o one --upload @bucket",
        "-o two --upload @bucket",
    ] {
        profdrain(&scratch, &format!("run {options} --"))
            .args(scratch.on_gpu(&program))
            .succeed();
    }
    fs::remove_file(program).unwrap();
    let expected = formats(&scratch, "out", "");
    let device = expected[1]
        .split_once(&format!("TN:{}", gpu_arch()))
        .unwrap()
        .1;
    assert!(device.contains("DA:8,200\n"), "{device}");
    let host = profile_digest(&scratch);
    for input in merges(&scratch).into_iter().chain(["@bucket"]) {
        assert_eq!(formats(&scratch, input, ""), expected, "{input}");
        assert_eq!(
            lcov(&scratch, &format!("{input} --build {host}")).stdout,
            expected[1]
        );
    }
}

fn profile_digest(scratch: &Scratch) -> String {
    let profiles = manifests(scratch.out()).remove(0)["profiles"].take();
    let is_host = |it: &&Value| it["module"]["target"] == "host";
    let host = profiles.as_array().unwrap().iter().find(is_host).unwrap();
    host["module"]["digest"].as_str().unwrap().into()
}

#[test]
fn refusals_and_marks_come_through_and_do_not_fail_the_merge() {
    let scratch = Scratch::new();
    run(&scratch, "-o out", "work 3");
    let mut changed = manifest(scratch.out());
    let mut module = changed["profiles"][0]["module"].clone();
    (module["path"], module["digest"]) = ("/lib/other.so".into(), "00ff".into());
    changed["refused"] = json!([{"module": module, "cause": "its pool was missed"}]);
    changed["device_loss"] = "the list was unreadable".into();
    changed["profiles"][0]["incomplete"] = "a hold ran out".into();
    changed["profiles"][0]["module"]["non_atomic"] = true.into();
    let (pid, id) = (
        &changed["process"]["pid"],
        changed["process"]["id"].as_str().unwrap(),
    );
    fs::write(
        scratch.join(format!("out/manifest.{pid}.{id}.json")),
        changed.to_string(),
    )
    .unwrap();
    for input in merges(&scratch) {
        let report = lcov(&scratch, input).assert_code(1);
        assert_eq!(work_in(&report), 3);
        assert_eq!(report.stderr.lines().count(), 4, "{report}");
        (report.assert_stderr_has("/lib/other.so was not collected: its pool was missed"))
            .assert_stderr_has("may have been lost: the list was unreadable")
            .assert_stderr_has("steps lacks its last counts: a hold ran out")
            .assert_stderr_has("-fprofile-update=atomic");
    }
}

#[test]
fn a_merge_is_smaller_and_leaves_its_inputs_alone() {
    let scratch = Scratch::new();
    run_many(&scratch, "out", 30);
    let before = contents(&scratch, "out");
    let told = json(&scratch, "merge out -o merged");
    assert_eq!(
        json!([
            told["version"],
            told["read"]["profiles"],
            told["written"]["sums"]
        ]),
        json!([1, 30, 1])
    );
    assert!(contents(&scratch, "out") == before);
    let bytes = |folder| {
        contents(&scratch, folder)
            .values()
            .map(Vec::len)
            .sum::<usize>()
    };
    assert_eq!(told["written"]["bytes"], bytes("merged"));
    assert!(bytes("merged") * 5 < bytes("out"));
    assert_eq!(
        calls(
            scratch.join(told["written"]["path"].as_str().unwrap()),
            "work"
        ),
        30
    );
    let summary = profdrain(&scratch, "report merged").succeed().stdout;
    assert!(summary.contains("1 module in 30 processes"), "{summary}");
    let inspection = profdrain(&scratch, "inspect merged").finish();
    inspection.assert_stderr_has("has a folder for each run of `profdrain merge`");
}

#[test]
fn the_daemons_sums_are_merged_and_still_chosen_by_their_module() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let scratch = &machine.scratch;
    scratch.copy(steps_program(), "steps");
    let daemon = machine.daemon(&["--size-limit", "40kB"]);
    let script = "for run in $(seq 40); do ./steps work 1; done";
    machine.command(["sh", "-c", script]).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert!(profiles(scratch.out(), "").len() < 40);
    for input in merges(scratch) {
        assert_eq!(
            work(scratch, &format!("{input} --executable steps")),
            40,
            "{input}"
        );
    }
}

#[test]
fn a_folder_of_the_first_release_can_be_merged() {
    let scratch = Scratch::new();
    let reference = concat!(env!("CARGO_MANIFEST_DIR"), "/reference/folder-v1");
    copy(&scratch, reference, "out");
    profdrain(&scratch, "merge out -o merged").succeed();
    let [sums] = subfolders(&scratch, "merged").try_into().unwrap();
    let expected = counters(&profiles(scratch.out(), ""));
    assert_eq!(counters(&profiles(sums, "")), expected);
}

#[test]
fn sample_profiles_are_copied_to_a_folder_and_named_for_a_bucket() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let program = steps_build(Clang22)
        .flags(["-g", "-DNO_RUNTIME"])
        .executable();
    profdrain(&scratch, "sample -o out --")
        .args(steps_of(program, "work 100000000"))
        .succeed();
    profdrain(&scratch, "merge out -o merged").succeed();
    let sampled = |input| json(&scratch, &format!("report {input}"))["sampled"].take();
    assert_ne!(sampled("out"), json!([]));
    assert_eq!(sampled("merged"), sampled("out"));
    assert_eq!(sampled("merged out"), sampled("out"));
    let to_bucket = profdrain(&scratch, "merge out -o @daily").finish();
    to_bucket
        .assert_code(1)
        .assert_stderr_has("left out sample profiles");
}
