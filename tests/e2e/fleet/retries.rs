//! Running `merge` again, and where it refuses to write.

use std::fs;
use std::os::unix::fs::symlink;

use profdrain_tests::*;

use super::{OUTPUTS, contents, copy, fleet, json, lcov, profdrain, run, subfolders, work};

#[test]
fn a_merge_replaces_the_earlier_ones_that_it_has_all_counts_of() {
    let scratch = Scratch::new();
    run(&scratch, "-o runs/a", "work 1");
    run(&scratch, "-o more", "work 10");
    run(&scratch, "-o other", "work 100");
    for (output, folder) in OUTPUTS {
        for (inputs, outputs, calls) in [
            ("runs", 1, 1),
            ("./runs/", 1, 1),
            ("runs more", 1, 11),
            ("other", 2, 111),
            ("other more runs", 1, 111),
        ] {
            profdrain(&scratch, &format!("merge {inputs} -o {output}")).succeed();
            let found = (subfolders(&scratch, folder).len(), work(&scratch, output));
            assert_eq!(found, (outputs, calls), "{inputs} to {output}");
        }
    }
}

#[test]
fn a_later_reading_of_a_running_process_replaces_the_earlier() {
    let scratch = Scratch::new();
    let mut target = scratch
        .command_line(steps("work 1 say a read work 10 say b read"))
        .start();
    for (word, calls) in [("a", 1), ("b", 11)] {
        target.wait_for_stdout(word);
        scratch.snapshot("out", target.pid()).succeed();
        profdrain(&scratch, "merge out -o merged").succeed();
        assert_eq!(work(&scratch, "merged"), calls);
        target.write_line("");
    }
}

#[test]
fn counts_that_only_the_earlier_output_still_has_are_never_replaced() {
    let scratch = Scratch::new();
    fleet(&scratch, 2);
    for (output, _) in OUTPUTS {
        profdrain(&scratch, &format!("merge @bucket -o {output}")).succeed();
    }
    fs::remove_dir_all(scratch.join("bucket/v1/windows/web/2026-03-01")).unwrap();
    for (output, folder) in OUTPUTS {
        let before = contents(&scratch, folder);
        for options in ["", "--service db", "--node node1"] {
            let merge =
                profdrain(&scratch, &format!("merge @bucket {options} -o {output}")).finish();
            merge
                .assert_code(1)
                .assert_stderr_has("has counts that this one lacks");
        }
        assert!(contents(&scratch, folder) == before);
        assert_eq!(work(&scratch, output), 8008);
    }
}

#[test]
fn the_merges_of_each_day_share_an_output() {
    let scratch = Scratch::new();
    fleet(&scratch, 2);
    for (output, folder) in OUTPUTS {
        for day in [1, 2, 1] {
            let times = format!(
                "--after 2026-03-0{day}T00:00Z --before 2026-03-0{}T00:00Z",
                day + 1
            );
            assert_eq!(
                json(&scratch, &format!("merge @bucket {times} -o {output}"))["read"]["windows"],
                8
            );
        }
        assert_eq!(
            (subfolders(&scratch, folder).len(), work(&scratch, output)),
            (2, 8008)
        );
        assert_eq!(
            work(&scratch, &format!("{output} --after 2026-03-02T00:00Z")),
            4004
        );
    }
}

#[test]
fn a_merge_can_be_killed_at_each_step_and_run_again() {
    require!(Need::Program("strace"));
    let scratch = Scratch::new();
    run(&scratch, "-o out", "work 1");
    for (output, _) in OUTPUTS {
        profdrain(&scratch, &format!("merge out -o {output}")).succeed();
    }
    run(&scratch, "-o out", "work 10");
    for (output, folder) in OUTPUTS {
        let (name, words) = (
            output.trim_start_matches('@'),
            format!("merge out -o {output}"),
        );
        copy(&scratch, name, "earlier");
        let mut seen = Vec::new();
        for calls in ["fsync", "unlink,unlinkat"] {
            for step in 1.. {
                fs::remove_dir_all(scratch.join(name)).unwrap();
                copy(&scratch, "earlier", name);
                let (merge, mut strace) = (profdrain(&scratch, &words), scratch.command("strace"));
                strace.args([
                    "-f",
                    "-o",
                    "/dev/null",
                    "-e",
                    &format!("trace={calls}"),
                    "-e",
                ]);
                strace.arg(format!("inject={calls}:signal=KILL:when={step}"));
                if strace
                    .arg(merge.get_program())
                    .args(merge.get_args())
                    .finish()
                    .status
                    .success()
                {
                    break;
                }
                seen.push(work(&scratch, output));
                profdrain(&scratch, &words).succeed();
                let found = (subfolders(&scratch, folder).len(), work(&scratch, output));
                assert_eq!(found, (1, 11), "{output} after {step} calls of {calls}");
            }
        }
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen, [1, 11], "{output}");
        fs::remove_dir_all(scratch.join("earlier")).unwrap();
    }
}

#[test]
fn an_output_that_overlaps_an_input_is_refused() {
    let scratch = Scratch::new();
    run(&scratch, "-o runs/out", "work 1");
    profdrain(&scratch, "merge runs -o @bucket").succeed();
    symlink("runs", scratch.join("link")).unwrap();
    let before = contents(&scratch, ".");
    for words in [
        "runs -o runs",
        "runs -o runs/new/deeper",
        "runs/out -o .",
        "runs -o link/new",
        "link -o new/../runs",
        "runs -o @runs/new",
        "@bucket -o @bucket/",
        "@bucket -o bucket/v1/windows",
        "@bucket -o bucket",
    ] {
        let merge = profdrain(&scratch, &format!("merge {words}")).finish();
        merge.assert_code(1).assert_stderr_has("overlaps the input");
    }
    assert!(contents(&scratch, ".") == before);
    profdrain(&scratch, "merge @bucket -o @bucket/daily").succeed();
    assert_eq!(
        [work(&scratch, "@bucket"), work(&scratch, "@bucket/daily")],
        [1, 1]
    );
}

#[test]
fn a_merged_folder_that_has_lost_a_part_is_named_and_replaces_nothing() {
    for lacks_manifest in [true, false] {
        let scratch = Scratch::new();
        run(&scratch, "-o runs --label a", "work 10");
        run(&scratch, "-o runs --label b", "work 10");
        profdrain(&scratch, "merge runs -o day").succeed();
        profdrain(&scratch, "merge day -o year").succeed();
        let day = &subfolders(&scratch, "day")[0];
        let manifest = &manifests(day)[0];
        let id = manifest["process"]["id"].as_str().unwrap();
        fs::remove_file(day.join(manifest["profiles"][0]["file"].as_str().unwrap())).unwrap();
        if lacks_manifest {
            fs::remove_file(day.join(format!("manifest.0.{id}.json"))).unwrap();
        }
        lcov(&scratch, "day").assert_code(1);
        let again = profdrain(&scratch, "merge day -o year").finish();
        (again.assert_code(1)).assert_stderr_has("has counts that this one lacks");
        assert_eq!(work(&scratch, "year"), 20);
    }
}

#[test]
fn a_replaced_output_leaves_its_mappings_and_the_users_copy() {
    let scratch = Scratch::new();
    fleet(&scratch, 1);
    profdrain(&scratch, "merge @bucket -o merged").succeed();
    let first = subfolders(&scratch, "merged").remove(0);
    copy(&scratch, first.to_str().unwrap(), "merged/merge.backup");
    fs::remove_dir_all(scratch.join("bucket/v1/builds/mappings")).unwrap();
    profdrain(&scratch, "merge @bucket -o merged").succeed();
    let outputs = subfolders(&scratch, "merged");
    assert!(
        outputs.len() == 2 && !outputs.contains(&first),
        "{outputs:?}"
    );
    for output in outputs {
        assert_eq!(files_below(output.join("mappings")).len(), 1, "{output:?}");
    }
}

#[test]
fn a_merge_keeps_the_warning_that_it_may_count_twice() {
    let scratch = Scratch::new();
    run(&scratch, "-o node --upload @bucket", "work 1");
    profdrain(&scratch, "merge node @bucket -o day").succeed();
    profdrain(&scratch, "merge day -o @year").succeed();
    lcov(&scratch, "@year").assert_stderr_has("count twice");
}

#[test]
fn shards_that_found_different_merges_are_to_be_run_again() {
    let scratch = Scratch::new();
    fleet(&scratch, 1);
    profdrain(&scratch, "merge @bucket --before 2026-03-02T00:00Z -o day").succeed();
    profdrain(&scratch, "merge day -o year --shard 0/2").succeed();
    profdrain(&scratch, "merge @bucket -o day").succeed();
    profdrain(&scratch, "merge day -o year --shard 1/2").succeed();
    (lcov(&scratch, "year").assert_code(1)).assert_stderr_has("run all the shards again");
}
