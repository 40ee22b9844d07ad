//! Buckets and merges that are damaged, newer or not there.

use std::fs;
use std::path::{Path, PathBuf};

use profdrain_tests::*;

use super::{OUTPUTS, fleet, lcov, profdrain, run, subfolders, window, work, work_in};

fn url(path: &Path) -> String {
    format!("file://{}", path.display())
}

#[test]
fn a_damaged_window_is_named_and_the_others_count() {
    let scratch = Scratch::new();
    let (bucket, good) = (scratch.join("bucket"), window(&scratch, 1));
    let put =
        |window: &WindowFile, node| window.put(&bucket, "web", node, 0, "2026-03-01T12:00:00");
    let first = put(&good, 0);
    fs::write(first.with_file_name(".DS_Store"), "no window").unwrap();
    assert_eq!(work(&scratch, "@bucket"), 1);

    let cut = put(&good, 1);
    fs::write(&cut, &good.to_bytes()[..100]).unwrap();
    let newer = put(
        &WindowFile {
            version: 2,
            ..good.clone()
        },
        2,
    );
    // One counter, at the index 16,383, and six empty tables.
    let counts = vec![1, 0xff, 0x7f, 1, 0, 0, 0, 0, 0, 0];
    let misfit = put(
        &WindowFile {
            counts,
            ..good.clone()
        },
        3,
    );
    fs::copy(&first, first.with_file_name("copy.window")).unwrap();
    let faults = [
        format!("{}: it is damaged or cut short", url(&cut)),
        format!(
            "{}: it has version 2, and this profdrain reads up to 1; upgrade",
            url(&newer)
        ),
        format!("{}: its counts do not fit its build", url(&misfit)),
        "copy.window: no window has such a name".into(),
    ];
    profdrain(&scratch, "merge @bucket -o merged")
        .finish()
        .assert_code(1);
    for input in ["@bucket", "merged"] {
        let report = lcov(&scratch, input).assert_code(1);
        assert_eq!(
            (work_in(&report), report.stderr.lines().count()),
            (1, 4),
            "{report}"
        );
        faults
            .iter()
            .fold(report, |report, fault| report.assert_stderr_has(fault));
    }

    for (node, path) in [cut, newer, misfit].iter().enumerate() {
        assert_eq!(*path, put(&good, node + 1));
    }
    fs::remove_file(first.with_file_name("copy.window")).unwrap();
    profdrain(&scratch, "merge @bucket -o merged").succeed();
    assert_eq!(work(&scratch, "merged"), 4);
}

#[test]
fn many_damaged_windows_give_few_messages() {
    let scratch = Scratch::new();
    fleet(&scratch, 10);
    for path in files_below(scratch.join("bucket/v1/windows/db")) {
        fs::write(path, "").unwrap();
    }
    let report = lcov(&scratch, "@bucket").assert_code(1);
    assert_eq!((work_in(&report), report.stderr.lines().count()), (40, 21));
    report.assert_stderr_has("left out 20 more objects");
}

#[test]
fn a_missing_or_damaged_object_of_a_build_is_named() {
    let scratch = Scratch::new();
    let program = scratch.copy(steps_program(), "steps");
    profdrain(&scratch, "run -o node --upload @bucket --")
        .args(steps_of(&program, "work 3"))
        .succeed();
    fs::remove_file(program).unwrap();
    let objects = files_below(scratch.join("bucket/v1/builds"));
    assert_eq!(objects.len(), 2);
    fs::create_dir(scratch.join("temporary")).unwrap();
    for object in objects {
        let whole = fs::read(&object).unwrap();
        let assert_named = |fault: &str| {
            let mut report = profdrain(&scratch, "report @bucket");
            let report = report.env("TMPDIR", scratch.join("temporary")).finish();
            assert!(!report.stderr.contains("temporary"), "{report}");
            report
                .assert_code(1)
                .assert_stderr_has(&format!("{}{fault}", url(&object)));
        };
        fs::write(&object, &whole[..whole.len() / 2]).unwrap();
        assert_named(": it is damaged or cut short");
        fs::remove_file(&object).unwrap();
        assert_named(" is missing");
        fs::write(&object, whole).unwrap();
    }
    assert_eq!(work(&scratch, "@bucket"), 3);
    assert_eq!(fs::read_dir(scratch.join("temporary")).unwrap().count(), 0);
}

#[test]
fn a_newer_layout_is_named_beside_what_can_be_read() {
    let scratch = Scratch::new();
    fleet(&scratch, 1);
    fs::create_dir_all(scratch.join("bucket/v2/windows")).unwrap();
    let report = lcov(&scratch, "@bucket").assert_code(1);
    assert_eq!(work_in(&report), 4004);
    report.assert_stderr_has("bucket/v2, since this profdrain reads layouts up to v1; upgrade");
}

#[test]
fn a_damaged_merge_is_named_and_running_it_again_mends_it() {
    let scratch = Scratch::new();
    run(&scratch, "-o out", "work 3");
    for (output, folder) in OUTPUTS {
        let merge = || {
            profdrain(&scratch, &format!("merge out -o {output}")).succeed();
            assert_eq!(work(&scratch, output), 3);
            let [only] = subfolders(&scratch, folder).try_into().unwrap();
            only
        };
        let record = merge().join("merge-record.json");
        fs::write(&record, r#"{"version": 2}"#).unwrap();
        for words in [format!("report {output}"), format!("merge out -o {output}")] {
            let newer = profdrain(&scratch, &words).finish().assert_code(1);
            newer.assert_stderr_has("merge-record.json: it has version 2");
        }
        fs::write(&record, "{").unwrap();
        let damaged = lcov(&scratch, output).assert_code(1);
        damaged.assert_stderr_has("merge-record.json: it is damaged");
        let is_sum = |it: &PathBuf| {
            it.extension()
                .is_some_and(|it| it == "window" || it == "profraw")
        };
        let sum = files_below(merge()).into_iter().find(is_sum).unwrap();
        fs::remove_file(&sum).unwrap();
        (lcov(&scratch, output).assert_code(1))
            .assert_stderr_has(sum.file_name().unwrap().to_str().unwrap());
        merge();
    }
}

#[test]
fn a_wrong_place_says_what_to_give() {
    let scratch = Scratch::new();
    run(&scratch, "-o out", "work 1");
    profdrain(&scratch, "merge out -o @all/prod").succeed();
    for (input, advice) in [
        (
            "@all",
            "has no folder v1 of windows, only prod; give the very URL",
        ),
        ("@nowhere", "has no folder v1 of windows; give"),
        ("@all/prod/v1", "only builds, merges; give"),
        ("@out", "or an output folder without file://"),
        ("all/prod", "is a bucket; give it as file://"),
        ("ftp://host/x", "a bucket's URL is s3://"),
        ("file://name:hunter2@host/x", "takes no user, password"),
    ] {
        for command in ["report", "merge -o merged"] {
            let finished = profdrain(&scratch, &format!("{command} {input}")).finish();
            assert!(!finished.stderr.contains("hunter2"), "{finished}");
            finished.assert_code(1).assert_stderr_has(advice);
        }
    }
    let nothing = profdrain(&scratch, "merge out --label typo -o merged").finish();
    nothing
        .assert_code(1)
        .assert_stderr_has("no process matches");
    assert!(!scratch.join("merged").exists());
    let trace = profdrain(&scratch, "report -f trace @all/prod").finish();
    trace
        .assert_code(1)
        .assert_stderr_has("a bucket has no events");
}
