//! `merge --shard`.

use std::fs;
use std::path::PathBuf;

use profdrain_tests::*;

use super::{
    OUTPUTS, copy, fleet, json, lcov, profdrain, run_many, subfolders, window, work, work_in,
};

/// Runs all shards at once, and returns how much each has read.
#[track_caller]
fn merge(scratch: &Scratch, words: &str, shards: usize) -> Vec<u64> {
    let start = |it| {
        profdrain(
            scratch,
            &format!("--json merge {words} --shard {it}/{shards}"),
        )
        .start()
    };
    let read = |shard: Process| {
        let told: serde_json::Value =
            serde_json::from_str(&shard.wait().assert_code(0).stdout).unwrap();
        ["profiles", "windows"]
            .map(|it| told["read"][it].as_u64().unwrap())
            .iter()
            .sum()
    };
    Vec::from_iter((0..shards).map(start))
        .into_iter()
        .map(read)
        .collect()
}

#[test]
fn shards_of_a_bucket_each_read_their_share_and_together_report_the_same() {
    let scratch = Scratch::new();
    fleet(&scratch, 60);
    let expected = json(&scratch, "report @bucket --segments");
    for (output, _) in OUTPUTS {
        let read = merge(&scratch, &format!("@bucket -o {output}"), 4);
        assert_eq!(read.iter().sum::<u64>(), 480);
        assert!(read.iter().all(|it| (80..160).contains(it)), "{read:?}");
        assert_eq!(work(&scratch, output), 240_240);
        assert_eq!(
            json(&scratch, &format!("report {output} --segments")),
            expected
        );
    }
    assert_eq!(
        merge(&scratch, "@daily -o yearly", 3).iter().sum::<u64>(),
        16
    );
    assert_eq!(json(&scratch, "report yearly --segments"), expected);
}

#[test]
fn a_shard_of_a_folder_opens_only_its_own_files() {
    require!(Need::Program("strace"));
    let scratch = Scratch::new();
    run_many(&scratch, "out", 60);
    let read = merge(&scratch, "out -o merged", 3);
    assert_eq!(read.iter().sum::<u64>(), 60);
    assert_eq!(
        json(&scratch, "report merged --segments"),
        json(&scratch, "report out --segments")
    );
    let mut strace = scratch.command("strace");
    strace
        .args(["-f", "-e", "trace=openat", "-o", "opened"])
        .arg(scratch.profdrain_path());
    strace
        .args(["merge", "out", "-o", "merged", "--shard", "0/3"])
        .succeed();
    let opened = fs::read_to_string(scratch.join("opened")).unwrap();
    let is_opened = |it: &&PathBuf| opened.contains(it.file_name().unwrap().to_str().unwrap());
    // A profile and a manifest for each process, and the mapping.
    assert_eq!(
        files_below(scratch.out()).iter().filter(is_opened).count() as u64,
        2 * read[0] + 1
    );
    assert!(read.iter().all(|&it| it < 45), "{read:?}");
}

#[test]
fn overlapping_readings_and_shared_counters_count_once_across_shards() {
    let scratch = Scratch::new();
    for process in 0..4 {
        let mut target = scratch
            .command_line(steps(
                "work 1 say a read work 10 say b read work 100 say c read",
            ))
            .start();
        for (word, options) in [("a", ""), ("b", ""), ("c", "--since runs/b")] {
            target.wait_for_stdout(word);
            let words = format!("snapshot -o runs/{word} {options} {}", target.pid());
            if word != "c" || process < 3 {
                profdrain(&scratch, &words).succeed();
            }
            target.write_line("");
        }
    }
    let relocated = ["-mllvm", "-runtime-counter-relocation"];
    let program = steps_build(Compiler::Clang22)
        .coverage()
        .flags(relocated)
        .executable();
    let script =
        r#"for run in $(seq 8); do LLVM_PROFILE_FILE=pool%c%m.profraw "$0" work 1000; done"#;
    profdrain(&scratch, "run -o runs/pool -- sh -c")
        .arg(script)
        .arg(program)
        .succeed();
    let expected = json(&scratch, "report runs --segments")["targets"].take();
    assert_eq!(work(&scratch, "runs"), 8344);
    for shards in [1, 5] {
        merge(&scratch, &format!("runs -o merged{shards}"), shards);
        assert_eq!(
            json(&scratch, &format!("report merged{shards} --segments"))["targets"],
            expected
        );
        merge(&scratch, &format!("runs -o @daily{shards}"), shards);
        assert_eq!(work(&scratch, &format!("@daily{shards}")), 8344);
    }
}

#[test]
fn a_process_whose_windows_are_in_several_shards_has_exact_lines() {
    let scratch = Scratch::new();
    let mut window = window(&scratch, 1);
    // The program has no line table for the calls that it ends in.
    window.parts()[0]["marks"]["ended"] = serde_json::json!({});
    for node in 0..20 {
        let seam: u64 = if node % 2 == 0 {
            77
        } else {
            77_u64.wrapping_neg()
        };
        window.parts()[0]["marks"]["seam"] = seam.into();
        let end = format!("2026-03-0{}T12:00:00", 1 + node % 2);
        window.put(&scratch.join("bucket"), "web", node, 0, &end);
    }
    let has_bounds = |words: &str| {
        json(&scratch, &format!("report {words}"))["targets"][0]["coverage"]["has_bounds"].take()
    };
    for (output, _) in OUTPUTS {
        merge(&scratch, &format!("@bucket -o {output}"), 3);
        assert_eq!(has_bounds(output), false);
    }
    profdrain(&scratch, "merge merged -o again").succeed();
    assert_eq!(has_bounds("again"), false);
    assert_eq!(has_bounds("@bucket"), false);
    profdrain(&scratch, "merge @bucket --before 2026-03-02T00:00Z -o cut").succeed();
    for words in [
        "@bucket --before 2026-03-02T00:00Z",
        "@daily --before 2026-03-02T00:00Z",
        "cut",
    ] {
        assert_eq!(has_bounds(words), true, "{words}");
    }
}

#[test]
fn a_missing_shard_is_named_even_if_it_would_be_empty() {
    let scratch = Scratch::new();
    run_many(&scratch, "out", 1);
    for (output, _) in OUTPUTS {
        for shard in [0, 2] {
            profdrain(
                &scratch,
                &format!("merge out -o {output} --shard {shard}/4"),
            )
            .succeed();
        }
        (lcov(&scratch, output).assert_code(1))
            .assert_stderr_has("lacks shards 1/4, 3/4 of a merge");
        let again = profdrain(&scratch, &format!("merge {output} -o again --shard 0/2")).finish();
        again
            .assert_code(1)
            .assert_stderr_has("lacks shards 1/4, 3/4");
        fs::remove_dir_all(scratch.join("again")).unwrap();
        merge(&scratch, &format!("out -o {output}"), 4);
        assert_eq!(work(&scratch, output), 1);
    }
}

#[test]
fn the_shards_of_more_inputs_replace_those_of_fewer() {
    let scratch = Scratch::new();
    run_many(&scratch, "one", 1);
    run_many(&scratch, "two", 1);
    for (output, folder) in OUTPUTS {
        merge(&scratch, &format!("one -o {output}"), 3);
        merge(&scratch, &format!("one two -o {output}"), 3);
        assert_eq!(
            (subfolders(&scratch, folder).len(), work(&scratch, output)),
            (3, 2)
        );
    }
}

#[test]
fn two_numbers_of_shards_are_not_added() {
    let scratch = Scratch::new();
    fleet(&scratch, 10);
    for (output, folder) in OUTPUTS {
        merge(&scratch, &format!("@bucket -o {output}"), 2);
        let other = profdrain(&scratch, &format!("merge @bucket -o {output} --shard 0/3")).finish();
        other
            .assert_code(1)
            .assert_stderr_has("is of the same merge in 2 shards");
        assert_eq!(work(&scratch, output), 40040);

        profdrain(
            &scratch,
            &format!("merge @bucket -o {output}-3 --shard 0/3"),
        )
        .succeed();
        let name = output.trim_start_matches('@');
        copy(&scratch, &format!("{name}-3/."), name);
        let mixed = lcov(&scratch, output).assert_code(1);
        assert_eq!(work_in(&mixed), 40040);
        mixed.assert_stderr_has("mixes a merge in 2 shards with the same in 3");

        let whole = json(&scratch, &format!("merge @bucket -o {output}"));
        assert_eq!(whole["written"]["replaced"].as_array().unwrap().len(), 3);
        assert_eq!(
            (subfolders(&scratch, folder).len(), work(&scratch, output)),
            (1, 40040)
        );
    }
}

#[test]
fn a_shard_that_cannot_be_is_refused() {
    let scratch = Scratch::new();
    for (options, code, message) in [
        (
            "--shard 4/4",
            2,
            "shards count from 0, so the last of 4 is 3/4",
        ),
        ("--shard /4", 2, "as in 0/16"),
        ("--shard 0/0", 2, "as in 0/16"),
        (
            "--shard 0/2 --after 1day",
            1,
            "each shard would take another time",
        ),
        ("--shard 0/2", 1, "cannot read the folder out"),
    ] {
        let merge = profdrain(&scratch, &format!("merge out -o merged {options}")).finish();
        merge.assert_code(code).assert_stderr_has(message);
    }
    assert!(!scratch.join("merged").exists());
}
