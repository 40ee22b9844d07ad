//! Choosing windows, and what can still be chosen after a merge.

use std::fs;

use profdrain_tests::*;
use serde_json::json;

use super::{OUTPUTS, fleet, json, lcov, profdrain, run, window, work, work_in};

#[test]
fn a_time_chooses_the_windows_that_ended_in_it() {
    let scratch = Scratch::new();
    fleet(&scratch, 3);
    for (options, calls) in [
        ("", 12012),
        ("--service web", 12),
        ("--service w* --service none", 12),
        ("--service db --service web --node node1", 4004),
        ("--after 2026-03-02T00:00Z", 6006),
        ("--before 2026-03-02T00:00Z --service web", 6),
        (
            "--after 2026-03-01T23:59:59Z --before 2026-03-02T00:00:01Z",
            6006,
        ),
        (
            "--after 2026-03-01T00:00:01Z --before 2026-03-02T12:00Z",
            6006,
        ),
        (
            "--after 2026-03-02T05:00+05:00 --before 2026-03-02T05:01+05:00",
            3003,
        ),
    ] {
        assert_eq!(
            work(&scratch, &format!("@bucket {options}")),
            calls,
            "{options}"
        );
    }
    let summary = |options| {
        profdrain(&scratch, &format!("report @bucket {options}"))
            .succeed()
            .stdout
    };
    assert!(summary("").contains("1 module in 24 processes"));
    assert!(summary("--after 2026-03-02T00:00Z").contains("1 module, 12 new processes"));
    for (options, advice) in [
        ("--service shop", "are db, web"),
        (
            "--after 2026-04-01",
            "have windows from 2026-03-01 to 2026-03-02",
        ),
    ] {
        let none = lcov(&scratch, &format!("@bucket {options}")).assert_code(1);
        none.assert_stderr_has("no window matches")
            .assert_stderr_has(advice);
    }
}

#[test]
fn a_service_and_a_time_list_no_other_folder() {
    require!(Need::Program("strace"));
    let scratch = Scratch::new();
    fleet(&scratch, 1);
    let report = profdrain(
        &scratch,
        "report @bucket --service web --after 2026-03-02T00:00Z",
    );
    let mut strace = scratch.command("strace");
    strace.args(["-f", "-e", "trace=openat", "-o", "opened"]);
    strace
        .arg(report.get_program())
        .args(report.get_args())
        .succeed();
    let opened = fs::read_to_string(scratch.join("opened")).unwrap();
    assert!(opened.contains("windows/web/2026-03-02/"), "{opened}");
    assert!(
        !opened.contains("windows/db") && !opened.contains("2026-03-01/"),
        "{opened}"
    );
}

/// Three runs with 1, 10 and 100 calls, in the folder `out` and in the bucket `bucket`.
fn pods() -> Scratch {
    let scratch = Scratch::new();
    let runs = [
        (1, "unit", "7", ["shop", "web-1", "web", "shop/web:1"]),
        (10, "unit", "8", ["shop", "web-2", "web", "shop/web:2"]),
        (100, "load", "8", ["test", "db-1", "db", "db:1"]),
    ];
    for (node, (calls, label, job, [namespace, pod, container, image])) in
        runs.into_iter().enumerate()
    {
        let pod =
            json!({"namespace": namespace, "pod": pod, "container": container, "image": image});
        let stamp = |run: &mut serde_json::Value| {
            (run["label"], run["job"], run["kubernetes"]) = (label.into(), job.into(), pod.clone());
        };
        let mut window = window(&scratch, calls);
        stamp(&mut window.parts()[0]["source"]);
        let service = format!("{namespace}.{container}");
        window.put(
            &scratch.join("bucket"),
            &service,
            node,
            0,
            "2026-03-01T12:00:00",
        );

        let folder = format!("out/{node}");
        run(&scratch, &format!("-o {folder}"), &format!("work {calls}"));
        let mut changed = manifest(scratch.join(&folder));
        let process = &mut changed["process"];
        stamp(process);
        process["host"] = format!("node{node}").into();
        let name = format!(
            "manifest.{}.{}.json",
            process["pid"],
            process["id"].as_str().unwrap()
        );
        fs::write(scratch.join(folder).join(name), changed.to_string()).unwrap();
    }
    scratch
}

#[test]
fn folders_buckets_and_merges_are_chosen_from_alike() {
    let scratch = pods();
    for words in ["out -o a", "out -o @b", "@bucket -o c", "@bucket -o @d"] {
        profdrain(&scratch, &format!("merge {words}")).succeed();
    }
    for input in ["out", "@bucket", "a", "@b", "c", "@d"] {
        for (options, calls) in [
            ("--service shop.web --executable steps", 11),
            ("--namespace test", 100),
            ("--container w* --job 8", 10),
            ("--image *:1", 101),
            ("--label load", 100),
        ] {
            assert_eq!(
                work(&scratch, &format!("{input} {options}")),
                calls,
                "{input} {options}"
            );
        }
        for (options, calls) in [("--node node0 --node node2", 101), ("--pod web-2", 10)] {
            let report = lcov(&scratch, &format!("{input} {options}"));
            if ["out", "@bucket"].contains(&input) {
                assert_eq!(work_in(&report.assert_code(0)), calls);
            } else {
                let flag = options.split(' ').next().unwrap();
                report
                    .assert_code(1)
                    .assert_stderr_has(&format!("{flag} cannot choose from"));
            }
        }
        let other = lcov(&scratch, &format!("{input} --executable other"));
        other
            .assert_code(1)
            .assert_stderr_has("matches the choice of runs");
    }
    profdrain(&scratch, "merge @bucket --pod web-2 -o one-pod").succeed();
    assert_eq!(work(&scratch, "one-pod"), 10);
}

#[test]
fn a_merge_can_forget_tests_and_jobs() {
    let scratch = Scratch::new();
    for (options, calls) in [("--label one", 1), ("", 10), ("", 100)] {
        let mut run = profdrain(&scratch, &format!("run -o out {options} --"));
        run.args(steps(&format!("work {calls}")))
            .env("SLURM_JOB_ID", calls.to_string())
            .succeed();
    }
    let sums = |options| {
        json(&scratch, &format!("merge out -o merged {options}"))["written"]["sums"].take()
    };
    assert_eq!(sums("--forget jobs"), 3);
    assert_eq!(work(&scratch, "merged --label one"), 1);
    assert_eq!(sums("--forget tests"), 3);
    assert_eq!(work(&scratch, "merged --job 10"), 10);
    assert_eq!(sums("--forget tests,jobs"), 1);
    assert_eq!(work(&scratch, "merged"), 111);
    (lcov(&scratch, "merged --label one").assert_code(1))
        .assert_stderr_has("--label cannot choose");
}

#[test]
fn a_build_brings_no_other_build_of_its_window() {
    let scratch = Scratch::new();
    let build = |flags: [&str; 2]| {
        steps_build(Compiler::Clang22)
            .coverage()
            .flags(flags)
            .executable()
    };
    let builds = [
        ["-O0", "-Wl,--build-id=0xfeedface"],
        ["-O1", "-Wl,--build-id=0xdecafbad"],
    ]
    .map(build);
    let script = r#"install "$0" app && ./app work 1 && install "$1" app && ./app work 10"#;
    profdrain(&scratch, "run -o out --upload @bucket -- sh -c")
        .arg(script)
        .args(builds)
        .succeed();
    assert_eq!(files_below(scratch.join("bucket/v1/windows")).len(), 1);
    for words in ["@bucket -o merged", "@bucket -o @daily"] {
        profdrain(&scratch, &format!("merge {words}")).succeed();
    }
    for input in ["@bucket", "merged", "@daily"] {
        assert_eq!(work(&scratch, &format!("{input} --build feedf")), 1);
        assert_eq!(work(&scratch, &format!("{input} --build decaf")), 10);
    }
}

#[test]
fn a_merged_bucket_keeps_services_and_days_apart() {
    let scratch = Scratch::new();
    fleet(&scratch, 3);
    for (output, _) in OUTPUTS {
        profdrain(&scratch, &format!("merge @bucket -o {output}")).succeed();
        assert_eq!(
            work(
                &scratch,
                &format!("{output} --service web --after 2026-03-01T00:00Z")
            ),
            12
        );
        let half = lcov(&scratch, &format!("{output} --after 2026-03-02T06:00Z"));
        assert_eq!(work_in(&half), 0);
        half.assert_code(1)
            .assert_stderr_has("on both sides of --after");
    }
    assert_eq!(
        work(&scratch, "@daily --service db --after 2026-03-02T00:00Z"),
        6000
    );
    assert_eq!(work(&scratch, "@daily --before 2026-03-02T00:00Z"), 6006);
    assert_eq!(
        files_below(scratch.join("daily/v1/merges")).len(),
        2 * 2 + 1
    );
}

#[test]
fn windows_that_a_time_cannot_cut_exactly_are_pointed_out() {
    let scratch = Scratch::new();
    let mut window = window(&scratch, 1);
    window.parts()[0]["marks"]["new_flags_only"] = true.into();
    let path = window.put(&scratch.join("bucket"), "web", 0, 0, "2026-03-01T12:00:00");
    let mut window = WindowFile::read(&path);
    window.parts()[0]["start"].take();
    fs::write(path, window.to_bytes()).unwrap();
    assert_eq!(lcov(&scratch, "@bucket").assert_code(0).stderr, "");
    (lcov(&scratch, "@bucket --after 2026-03-01T00:00Z").assert_code(0))
        .assert_stderr_has("may be from long before --after")
        .assert_stderr_has("only in the first window in which it was set");
}

#[test]
fn a_glob_finds_a_service_whose_folder_has_another_name() {
    let scratch = Scratch::new();
    run(
        &scratch,
        "-o node --upload @bucket --service c++filt",
        "work 10",
    );
    run(
        &scratch,
        "-o node --upload @bucket --service c__other",
        "work 100",
    );
    assert_eq!(work(&scratch, "@bucket --service c++*"), 10);
}
