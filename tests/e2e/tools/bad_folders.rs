//! `report` names what is wrong and its remedy, and reports the rest.

use std::fs;

use profdrain_tests::Compiler::{Clang22, Clang23};
use profdrain_tests::Toolchain::{Llvm14, Llvm22};
use profdrain_tests::{
    Build, Scratch, Start, forget_mappings, gpu_arch, prefix, profiles, source_path, tool,
};

use super::report::{CONDITION, line_count};
use super::{classify, collected, json, report, report_with, thirds, words};

#[test]
fn a_folder_that_is_not_ours_is_named_and_the_others_are_reported() {
    let scratch = collected(&[thirds(Clang22).coverage().executable()]);
    fs::create_dir(scratch.join("empty")).unwrap();
    let mut command = report(&scratch);
    command.args(["empty", "absent"]).arg(scratch.runtime_out());
    let finished = (command.args(["--format", "lcov"]).finish().assert_code(1))
        .assert_stderr_has("empty holds no profdrain manifest")
        .assert_stderr_has("cannot read the folder absent")
        .assert_stderr_has("has .profraw files but no profdrain manifest");
    assert_eq!(line_count(&finished.stdout, "host", CONDITION), Some(10));
}

#[test]
fn a_changed_or_missing_binary_is_named_and_can_be_given() {
    let scratch = Scratch::new();
    let original = classify(Clang22).coverage().executable();
    let program = scratch.copy(&original, "app");
    scratch.profdrain_run(scratch.on_gpu(&program)).succeed();
    forget_mappings(&scratch.out());
    let lcov = || {
        let mut command = report(&scratch);
        command.args(["--format", "lcov"]);
        command
    };
    fs::remove_file(&program).unwrap();
    let missing = lcov()
        .finish()
        .assert_code(1)
        .assert_stderr_has("--object FILE");
    assert!(missing.stderr.contains("cannot open"), "{missing}");
    assert!(!missing.stdout.contains("TN:host"), "{missing}");
    assert_eq!(line_count(&missing.stdout, &gpu_arch(), 7), Some(128));

    scratch.copy(
        Build::new(Clang22, "tools/busy.hip")
            .coverage()
            .executable(),
        "app",
    );
    let changed = format!("{} has changed since", program.display());
    let finished = (lcov().finish().assert_code(1))
        .assert_stderr_has(&format!("error: {changed}"))
        .assert_stderr_has(&format!("code object of {changed}"));
    assert_eq!(finished.stdout, "");

    fs::remove_dir_all(scratch.out().join("objects")).unwrap();
    let given = lcov().arg("--object").arg(original).succeed().stdout;
    assert_eq!(line_count(&given, "host", 14), Some(1));
    assert_eq!(line_count(&given, &gpu_arch(), 7), Some(128));
}

#[test]
fn a_stripped_binary_is_reported_through_its_unstripped_build() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let build = thirds(Clang22).coverage().flags([build_id]);
        let scratch = collected(&[build.clone().stripped().executable()]);
        report(&scratch)
            .succeed()
            .assert_stderr_has("give the unstripped file");
        let mut command = report(&scratch);
        command
            .args(["--format", "lcov", "--object"])
            .arg(build.executable());
        assert_eq!(
            line_count(&command.succeed().stdout, "host", CONDITION),
            Some(10)
        );
    }
}

#[test]
fn a_missing_source_is_named_and_can_be_pointed_to() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("old")).unwrap();
    scratch.copy(source_path("harness/thirds.c"), "old/thirds.c");
    let mut clang = scratch.command(tool(Llvm22, "clang"));
    clang
        .args([
            "-fprofile-instr-generate",
            "-fcoverage-mapping",
            "old/thirds.c",
        ])
        .succeed();
    scratch.profdrain_run(["./a.out"]).succeed();
    fs::rename(scratch.join("old"), scratch.join("new")).unwrap();

    let finished = (report(&scratch)
        .args(["--format", "html"])
        .finish()
        .assert_code(1))
    .assert_stderr_has("old/thirds.c; if the sources have moved, give --path-equivalence");
    assert_eq!(words(&finished.stdout, "thirds.c")[2], "100.0%");
    let moved = format!("{0}/old,{0}/new", scratch.path().display());
    report(&scratch)
        .args(["--format", "html", "--path-equivalence", &moved])
        .succeed();
    scratch
        .command("grep")
        .args(["-rF", "hits++", "profdrain-report"])
        .succeed();
}

#[test]
fn missing_or_old_tools_are_named_and_the_hottest_functions_remain() {
    let scratch = collected(&[thirds(Clang22).pgo().executable()]);
    for (tools, found) in [
        (scratch.path().to_owned(), "no LLVM tools were found"),
        (prefix(Llvm14), "only LLVM 14 was found"),
    ] {
        let report = || {
            let mut command = report_with(&scratch, &[]);
            command.arg("--llvm").arg(&tools);
            command
        };
        (report()
            .args(["--format", "profdata"])
            .finish()
            .assert_code(1))
        .assert_stderr_has(found)
        .assert_stderr_has("of LLVM 19 to 22")
        .assert_stderr_has("apt install llvm");
        assert_eq!(words(&report().succeed().stdout, "third"), ["10", "third"]);
    }
}

#[test]
fn profdata_of_raw_version_11_needs_llvm_23() {
    let scratch = collected(&[thirds(Clang23).pgo().executable()]);
    let finished = report(&scratch).args(["--format", "profdata"]).finish();
    finished
        .assert_code(1)
        .assert_stderr_has("needs the llvm-profdata of LLVM 23");
    assert!(!scratch.join("profdrain-report").exists());
}

#[test]
fn damaged_missing_and_stray_files_are_named() {
    let program = thirds(Clang22).coverage().executable();
    let scratch = collected(&[&program; 3]);
    let files = profiles(scratch.out(), "host");
    fs::write(&files[0], &fs::read(&files[0]).unwrap()[..200]).unwrap();
    fs::rename(&files[1], scratch.out().join("stray.profraw")).unwrap();
    fs::write(scratch.out().join("manifest.1.cut.json"), "{\"vers").unwrap();
    fs::write(
        scratch.out().join("manifest.2.new.json"),
        "{\"version\":99}",
    )
    .unwrap();

    let finished = (report(&scratch)
        .args(["--json", "--format", "lcov", "-o", "lcov.info"])
        .finish())
    .assert_code(1)
    .assert_stderr_has(files[0].to_str().unwrap())
    .assert_stderr_has(&format!("{} is in a manifest but not", files[1].display()))
    .assert_stderr_has("stray.profraw")
    .assert_stderr_has("manifest.1.cut.json: it is not a profdrain manifest")
    .assert_stderr_has("upgrade profdrain");
    assert_eq!(json(&finished)["errors"].as_array().unwrap().len(), 5);
    let lcov = fs::read_to_string(scratch.join("lcov.info")).unwrap();
    assert_eq!(line_count(&lcov, "host", CONDITION), Some(10));
}

#[test]
fn a_profile_that_is_not_what_its_manifest_says_is_named_and_left_out() {
    let build = |id| thirds(Clang22).coverage().flags([id]).executable();
    let program = build("-Wl,--build-id=0x01");
    let profile_of = |program| fs::read(&profiles(collected(&[program]).out(), "host")[0]).unwrap();
    let scratch = collected(&[&program; 2]);
    let file = &profiles(scratch.out(), "host")[0];
    let whole = fs::read(file).unwrap();
    for (content, flaw) in [
        (Vec::new(), "is empty"),
        (whole[..whole.len() - 1].to_vec(), "is damaged"),
        (vec![0; whole.len()], "is damaged"),
        (whole.repeat(2), "is damaged"),
        (profile_of(build("-Wl,--build-id=0x02")), "is not the"),
        (profile_of(thirds(Clang22).pgo().executable()), "is not the"),
    ] {
        fs::write(file, content).unwrap();
        let message = format!("{} {flaw}", file.display());
        let finished = report(&scratch).args(["--format", "lcov"]).finish();
        let finished = finished.assert_code(1).assert_stderr_has(&message);
        assert_eq!(line_count(&finished.stdout, "host", CONDITION), Some(10));
        let inspected = scratch
            .profdrain()
            .arg("inspect")
            .arg(scratch.out())
            .finish();
        inspected.assert_code(1).assert_stderr_has(&message);
    }
}

#[test]
fn odd_paths_stay_text() {
    let scratch = Scratch::new();
    let program = scratch.copy(thirds(Clang22).coverage().executable(), "-a,b <i>\x1b[2J\n");
    let folder = "--out, 1\n";
    let mut run = scratch.profdrain();
    run.args(["run", &format!("--output={folder}"), "--"])
        .arg(&program)
        .succeed();
    let other = scratch.copy(thirds(Clang22).pgo().executable(), "<script>");
    scratch.profdrain_run([other]).succeed();

    let finished = report(&scratch)
        .args(["--format", "html", "--", folder])
        .succeed();
    assert_eq!(words(&finished.stdout, "thirds.c")[2], "100.0%");
    let index = fs::read_to_string(scratch.join("profdrain-report/index.html")).unwrap();
    assert!(
        index.contains("&lt;script&gt; was built for PGO"),
        "{index}"
    );
    let listed = scratch
        .profdrain()
        .args(["inspect", "--", folder])
        .succeed()
        .stdout;
    assert!(
        listed.contains(r"-a,b <i>\u{1b}[2J\n") && !listed.contains('\x1b'),
        "{listed}"
    );
}
