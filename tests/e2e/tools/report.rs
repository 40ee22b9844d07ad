//! What `report` makes of good folders.

use std::fs;
use std::os::unix::fs::symlink;

use profdrain_tests::Compiler::{Clang14, Clang18, Clang22, Clang23, Rustc};
use profdrain_tests::Toolchain::{Llvm14, Llvm18, Llvm22};
use profdrain_tests::{Build, Scratch, Start, gpu_arch, tool};

use super::{classify, collected, collected_on_gpu, json, report, report_with, thirds, words};

/// The count of a line in the records of one target.
#[track_caller]
pub(super) fn line_count(lcov: &str, target: &str, line: usize) -> Option<u64> {
    let mut records = lcov.split("end_of_record\n");
    let record = records.find(|record| record.starts_with(&format!("TN:{target}\n")));
    let mut lines = record
        .unwrap_or_else(|| panic!("no {target}:\n{lcov}"))
        .lines();
    lines.find_map(|text| text.strip_prefix(&format!("DA:{line},"))?.parse().ok())
}

/// Lines of `thirds.c`.
pub(super) const CONDITION: usize = 5;
const BRANCH: usize = 6;

#[test]
fn lcov_has_the_lanes_on_the_kernels_lines_and_the_host_apart() {
    for compiler in [Clang22, Clang23] {
        let scratch = collected_on_gpu(&classify(compiler).coverage().executable());
        let lcov = report(&scratch).args(["--format", "lcov"]).succeed().stdout;
        let on_device = [7, 8, 14].map(|line| line_count(&lcov, &gpu_arch(), line));
        assert_eq!(on_device, [Some(128), Some(100), None], "{lcov}");
        let on_host = [7, 14].map(|line| line_count(&lcov, "host", line));
        assert_eq!(on_host, [None, Some(1)], "{lcov}");
    }
}

#[test]
fn the_summary_and_the_pages_show_host_and_device_apart() {
    let scratch = collected_on_gpu(&classify(Clang22).coverage().executable());
    let gpu = gpu_arch();
    let summary = report(&scratch).succeed().stdout;
    let (host, device) = summary.split_once(&format!("Device {gpu}")).unwrap();
    assert!(host.starts_with("Host: 1 module in 1 process"), "{summary}");
    assert_eq!(
        words(device, "classify.hip"),
        ["classify.hip", "5/5", "100.0%", "1/1", "4/4"]
    );
    let alone = json(
        &report(&scratch)
            .args(["--json", "--target", "device"])
            .succeed(),
    );
    assert_eq!(alone["targets"].as_array().unwrap().len(), 1);
    assert_eq!(alone["targets"][0]["target"], gpu);
}

#[test]
fn device_profdata_gives_the_kernel_branch_weights() {
    let scratch = collected_on_gpu(&classify(Clang22).pgo().executable());
    let made = json(
        &report(&scratch)
            .args(["--format", "profdata", "--json"])
            .succeed(),
    );
    let files = ["host".into(), gpu_arch()].map(|it| format!("profdrain-report/{it}.profdata"));
    assert_eq!(made["written"], serde_json::json!(files));
    let optimised = classify(Clang22)
        .flags([format!(
            "-fprofile-use={}",
            scratch.join(&files[1]).display()
        )])
        .flags(["-S", "-emit-llvm", "-Wbackend-plugin"])
        .code_object();
    let text = fs::read_to_string(&optimised).unwrap();
    // Its command line names this test's folder, so no later run can use it.
    fs::remove_dir_all(optimised.parent().unwrap()).unwrap();
    assert!(
        text.contains(r#""branch_weights", i32 34, i32 66}"#),
        "{text}"
    );
}

#[test]
fn a_build_without_a_mapping_gets_its_hottest_functions_and_no_lcov() {
    for (build, advice) in [
        (thirds(Clang22).pgo(), "--format profdata"),
        (thirds(Clang23).pgo(), "--format profdata"),
        (
            thirds(Clang22).flags(["-fprofile-instr-generate"]),
            "-fcoverage-mapping",
        ),
    ] {
        let scratch = collected(&[build.executable(), build.executable()]);
        let summary = report(&scratch).succeed().assert_stderr_has(advice);
        assert_eq!(words(&summary.stdout, "third"), ["20", "third"]);
        let lcov = report(&scratch).args(["--format", "lcov"]).finish();
        lcov.assert_code(1)
            .assert_stderr_has("no coverage to export");
    }
}

#[test]
fn ir_and_front_end_profiles_get_a_profdata_each() {
    let scratch =
        collected(&[thirds(Clang22).pgo(), thirds(Clang22).coverage()].map(|it| it.executable()));
    report(&scratch)
        .args(["--format", "profdata", "-o", "."])
        .succeed();
    for (file, level) in [
        ("host.profdata", "IR"),
        ("host.front-end.profdata", "Front-end"),
    ] {
        let shown = scratch
            .command(tool(Llvm22, "llvm-profdata"))
            .args(["show", file])
            .succeed();
        assert_eq!(words(&shown.stdout, "Instrumentation level")[2], level);
    }
}

#[test]
fn each_raw_version_goes_to_its_own_llvm_profdata() {
    let builds = [Clang14, Clang18, Clang22].map(|compiler| thirds(compiler).pgo().executable());
    let scratch = collected(&builds);
    let mut merge = report_with(&scratch, &[Llvm18, Llvm22, Llvm14]);
    merge.args(["--format", "profdata", "-o", "."]).succeed();
    let mut show = scratch.command(tool(Llvm22, "llvm-profdata"));
    let shown = show
        .args(["show", "--topn=1", "host.profdata"])
        .succeed()
        .stdout;
    assert_eq!(words(&shown, "max count").last(), Some(&"30"), "{shown}");
}

#[test]
fn coverage_sums_every_raw_version() {
    let builds = [Clang14, Clang18, Clang22, Clang23].map(|it| thirds(it).coverage().executable());
    let scratch = collected(&builds);
    for tools in [&[Llvm14, Llvm18, Llvm22][..], &[Llvm22]] {
        let lcov = report_with(&scratch, tools)
            .args(["--format", "lcov"])
            .succeed()
            .stdout;
        let counts = [CONDITION, BRANCH].map(|line| line_count(&lcov, "host", line));
        assert_eq!(counts, [Some(40), Some(16)]);
    }
}

#[test]
fn correlated_profiles_take_their_names_from_the_binary() {
    let by_binary = thirds(Clang22)
        .coverage()
        .flags(["-mllvm", "-profile-correlate=binary"]);
    let scratch = collected(&[by_binary.executable()]);
    let lcov = report(&scratch).args(["--format", "lcov"]).succeed().stdout;
    assert_eq!(line_count(&lcov, "host", BRANCH), Some(4));

    let flags = [
        "-g",
        "-mllvm",
        "-profile-correlate=debug-info",
        "-mllvm",
        "-disable-vp",
    ];
    let scratch = collected(&[thirds(Clang22).pgo().flags(flags).executable()]);
    assert_eq!(
        words(&report(&scratch).succeed().stdout, "third"),
        ["10", "third"]
    );
}

#[test]
fn a_rust_program_is_reported() {
    let scratch = collected(&[Build::new(Rustc, "formats/workload.rs")
        .coverage()
        .executable()]);
    let summary = report(&scratch).succeed().stdout;
    assert_eq!(words(&summary, "workload.rs")[2], "100.0%");
}

#[test]
fn tools_are_found_by_suffix_in_rocm_and_in_rustup() {
    let scratch = collected(&[thirds(Clang18).pgo().executable()]);
    for (variable, bin, suffix) in [
        ("PATH", "", "-18"),
        ("ROCM_PATH", "llvm/bin", ""),
        (
            "RUSTUP_HOME",
            "toolchains/stable/lib/rustlib/x86_64-unknown-linux-gnu/bin",
            "",
        ),
    ] {
        let root = scratch.join(variable);
        fs::create_dir_all(root.join(bin)).unwrap();
        let link = root.join(bin).join(format!("llvm-profdata{suffix}"));
        symlink(tool(Llvm18, "llvm-profdata"), &link).unwrap();
        let mut command = report_with(&scratch, &[]);
        command.env("PATH", "/nonexistent").env(variable, root);
        let finished = command.args(["-v", "--format", "profdata"]).succeed();
        finished.assert_stderr_has(&format!("{link:?} \"merge\" \"--failure-mode"));
    }
}

#[test]
fn several_folders_are_summed_but_no_reading_counts_twice() {
    let program = thirds(Clang22).coverage().executable();
    let (scratch, other) = (collected(&[&program]), collected(&[&program]));
    scratch
        .command("cp")
        .arg("-r")
        .arg(scratch.out())
        .arg("copy")
        .succeed();
    let mut command = report(&scratch);
    command
        .arg(other.out())
        .arg(other.out())
        .args(["copy", "--format", "lcov"]);
    let finished = command.succeed().assert_stderr_has("overlapping readings");
    assert_eq!(line_count(&finished.stdout, "host", CONDITION), Some(20));
}

#[test]
fn a_snapshot_and_the_one_since_it_are_both_counted() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "tools/busy.cpp")
        .coverage()
        .executable();
    let mut target = scratch.command(program).start();
    target.wait_for_stdout("running");
    let snapshot = || {
        let mut command = scratch.profdrain();
        command.args(["snapshot", &target.pid().to_string(), "-o"]);
        command
    };
    snapshot().arg("first").succeed();
    snapshot()
        .arg(scratch.out())
        .args(["--since", "first"])
        .succeed();
    let finished = report(&scratch)
        .args(["first", "--format", "lcov"])
        .succeed();
    assert!(finished.stdout.contains("FNDA:1,main\n"), "{finished}");
    assert_eq!(finished.stderr, "");
}

#[test]
fn fail_under_compares_the_lines_that_ran() {
    let scratch = Scratch::new();
    let source = scratch.join("half.c");
    let text = "int unused(void) { return 1; }\nint main(void) { return 0; }\n";
    fs::write(&source, text).unwrap();
    let mut clang = scratch.command(tool(Llvm22, "clang"));
    clang
        .args(["-fprofile-instr-generate", "-fcoverage-mapping", "half.c"])
        .succeed();
    scratch.profdrain_run(["./a.out"]).succeed();
    report(&scratch).args(["--fail-under", "50%"]).succeed();
    let below = report(&scratch).args(["--fail-under", "50.1"]).finish();
    let below = below
        .assert_code(1)
        .assert_stderr_has("line coverage of host is 50.0%");
    assert_eq!(words(&below.stdout, "half.c")[1..3], ["1/2", "50.0%"]);
}
