//! The same counts, reached through two inputs.

use profdrain_tests::*;

use super::{OUTPUTS, copy, fleet, json, lcov, profdrain, run, window, work_in};

#[track_caller]
fn assert_once(scratch: &Scratch, inputs: &str, calls: u64) {
    let report = lcov(scratch, inputs).assert_code(0);
    assert_eq!(work_in(&report), calls, "{inputs}");
    report.assert_stderr_has(" once");
}

#[test]
fn a_window_counts_once_through_a_copy_or_a_merge() {
    let scratch = Scratch::new();
    fleet(&scratch, 2);
    copy(&scratch, "bucket", "copy");
    for (output, _) in OUTPUTS {
        profdrain(
            &scratch,
            &format!("merge @bucket --before 2026-03-02T00:00Z -o {output}"),
        )
        .succeed();
    }
    for inputs in [
        "@bucket @bucket/",
        "@bucket @copy",
        "@bucket merged",
        "@daily @bucket",
    ] {
        assert_once(&scratch, inputs, 8008);
    }
    assert_once(&scratch, "merged @daily", 4004);
    assert_once(&scratch, "@bucket @copy --node node1", 4004);
    // What the earlier merge has is not fetched again.
    assert_eq!(
        json(&scratch, "merge @daily @bucket @copy -o all")["read"]["windows"],
        2 + 8
    );
    profdrain(&scratch, "merge @bucket --service web -o later").succeed();
    for inputs in ["all later", "all @copy", "merged all"] {
        assert_once(&scratch, inputs, 8008);
    }
}

#[test]
fn a_folder_counts_once_beside_its_merge() {
    let scratch = Scratch::new();
    run(&scratch, "-o out", "work 1");
    for (output, _) in OUTPUTS {
        profdrain(&scratch, &format!("merge out -o {output}")).succeed();
    }
    run(&scratch, "-o out", "work 10");
    assert_once(&scratch, "out merged", 11);
    assert_once(&scratch, "@daily out", 11);
    assert_once(&scratch, "merged ./merged", 1);
}

#[test]
fn a_folder_beside_the_bucket_that_it_was_uploaded_to_is_pointed_out() {
    let scratch = Scratch::new();
    run(&scratch, "-o out --upload @bucket", "work 1");
    assert_eq!(lcov(&scratch, "out").stderr, "");
    lcov(&scratch, "out @bucket").assert_stderr_has("counts of out have been uploaded");
}

#[test]
fn counts_that_overlap_in_part_are_left_out_with_an_error() {
    let scratch = Scratch::new();
    fleet(&scratch, 1);
    profdrain(&scratch, "merge @bucket --service db -o db").succeed();
    profdrain(
        &scratch,
        "merge @bucket --before 2026-03-02T00:00Z -o first-day",
    )
    .succeed();
    let report = lcov(&scratch, "db first-day").assert_code(1);
    assert_eq!(work_in(&report), 2002);
    report.assert_stderr_has("another merge among the inputs has a part of its counts");

    let mut target = scratch
        .command_line(steps("work 1 say a read work 10 say b read"))
        .start();
    target.wait_for_stdout("a");
    scratch.snapshot("out", target.pid()).succeed();
    profdrain(&scratch, "merge out -o merged").succeed();
    target.write_line("");
    target.wait_for_stdout("b");
    scratch.snapshot("out", target.pid()).succeed();
    let report = lcov(&scratch, "out merged").assert_code(1);
    assert_eq!(work_in(&report), 1);
    report.assert_stderr_has("a merge among the inputs has a part of them");
}

#[test]
fn merges_of_parts_of_one_window_do_not_replace_each_other() {
    let scratch = Scratch::new();
    let (mut both, mut other) = (window(&scratch, 1), window(&scratch, 10));
    both.parts().append(other.parts());
    both.counts.extend(other.counts);
    for (part, label) in both.parts().iter_mut().zip(["a", "b"]) {
        part["source"]["label"] = label.into();
    }
    both.put(&scratch.join("bucket"), "web", 0, 0, "2026-03-01T12:00:00");
    for label in ["a", "b", "a"] {
        profdrain(
            &scratch,
            &format!("merge @bucket --label {label} -o merged"),
        )
        .succeed();
    }
    let report = lcov(&scratch, "merged").assert_code(0);
    assert_eq!(work_in(&report), 11);
    report.assert_stderr_has("a run that both chose counts twice");
    let report = lcov(&scratch, "merged @bucket").assert_code(1);
    assert_eq!(work_in(&report), 11);
}
