//! `--diff` and `--patch`.

use std::fs;

use profdrain_tests::{Scratch, Start, Toolchain, tool};
use serde_json::{Value, json};

use super::{SUMS, compile, host, profdrain, project, run, write};
use crate::tools::words;

#[test]
fn diff_shows_what_is_newly_covered_and_what_is_no_longer() {
    let scratch = project();
    run(&scratch, "", "./sums");
    fs::rename(scratch.out(), scratch.join("base")).unwrap();
    run(&scratch, "", "./sums -");
    let file = &host(&scratch, "--diff base")["diff"][0];
    assert_eq!(file["newly_covered"], json!([[4, 6], [13, 13]]));
    assert_eq!(file["no_longer_covered"], json!([[1, 3], [12, 12]]));
    let summary = profdrain(&scratch, "report out --diff base").succeed();
    let (_, diff) = summary.stdout.split_once("NEWLY COVERED").unwrap();
    assert_eq!(words(diff, "sums.c"), ["sums.c", "4", "4-6,", "13"]);
    assert_eq!(summary.stderr, "");
    assert_eq!(host(&scratch, "--diff out")["diff"], json!([]));
    let missing = profdrain(&scratch, "report out --diff nowhere").finish();
    (missing.assert_code(1)).assert_stderr_has("the base of --diff");

    write(&scratch, "src/sums.c", format!("\n{SUMS}"));
    compile(&scratch, "sums", &["src/sums.c"]);
    fs::remove_dir_all(scratch.out()).unwrap();
    run(&scratch, "", "./sums");
    let moved = profdrain(&scratch, "report out --diff base").succeed();
    moved.assert_stderr_has("has changed since the base");
}

fn git(scratch: &Scratch, words: &str) -> String {
    let mut git = scratch.command("git");
    git.envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
    ]);
    git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]);
    git.args(words.split(' ')).succeed().stdout
}

/// A work tree whose staged change renames a file, and changes its lines 2, 5 and 11. The program has
/// another file whose path ends the same.
fn changed_project() -> Scratch {
    let scratch = Scratch::new();
    let old = SUMS.replace("n + 1", "1 + n").replace("n - 1", "n + -1");
    write(
        &scratch,
        "src/old.c",
        old.replace("count == 1", "count < 2"),
    );
    write(
        &scratch,
        "lib/src/sums.c",
        "int twin(void) {\n  return 1;\n}\n",
    );
    write(&scratch, "gone.txt", "soon\n");
    git(&scratch, "init -q");
    git(&scratch, "add .");
    git(&scratch, "commit -qm first");
    git(&scratch, "rm -q src/old.c gone.txt");
    write(&scratch, "src/sums.c", SUMS);
    write(&scratch, "read me é.md", "words\n");
    write(&scratch, "picture.png", "\0\u{1}");
    git(&scratch, "add .");
    compile(&scratch, "sums", &["src/sums.c", "lib/src/sums.c"]);
    run(&scratch, "", "./sums");
    scratch
}

#[test]
fn a_patch_gets_the_coverage_of_its_lines_as_diff_cover_has_it() {
    let scratch = changed_project();
    let diff = git(&scratch, "diff --cached");
    assert!(diff.contains("rename to src/sums.c"), "{diff}");
    for text in [
        git(&scratch, "diff --cached --no-prefix --binary -U0"),
        git(&scratch, "-c diff.mnemonicPrefix diff --cached"),
        format!("\u{feff}{diff}\n").replace('\n', "\r\n"),
        diff,
    ] {
        write(&scratch, "change.diff", &text);
        let mut report = profdrain(&scratch, "report ../out --patch ../change.diff");
        let finished = report.current_dir(scratch.join("lib")).succeed();
        let rows = Vec::from_iter(finished.stdout.lines().skip(2).map(|it| words(it, "")));
        assert_eq!(
            rows,
            [["sums.c", "2/3", "66.6%", "2/3", "1/2", "5"]],
            "{text}"
        );
        assert_eq!(finished.stderr, "");
    }
    let patch = "report out --patch change.diff";
    profdrain(&scratch, &format!("{patch} --fail-under 66")).succeed();
    let below = profdrain(&scratch, &format!("{patch} --fail-under 67")).finish();
    (below.assert_code(1)).assert_stderr_has("the changed lines of host is 66.6%");
    let lcov = profdrain(&scratch, &format!("{patch} -f lcov"))
        .succeed()
        .stdout;
    let lines = Vec::from_iter(lcov.lines().filter(|it| it.starts_with("DA:")));
    assert_eq!(lines, ["DA:2,1", "DA:5,0", "DA:11,1"]);

    profdrain(&scratch, "report out -f cobertura -o whole.xml").succeed();
    let mut peer = scratch.command(tool(Toolchain::Readers, "diff-cover"));
    peer.args([
        "whole.xml",
        "--diff-file=change.diff",
        "--json-report=peer.json",
    ])
    .succeed();
    let peer: Value =
        serde_json::from_slice(&fs::read(scratch.join("peer.json")).unwrap()).unwrap();
    let file = &peer["src_stats"]["src/sums.c"];
    assert_eq!(
        json!([file["covered_lines"], file["violation_lines"]]),
        json!([[2, 11], [5]])
    );
}

#[test]
fn a_patch_that_does_not_fit_never_passes_in_silence() {
    let scratch = changed_project();
    let check = |text: &str, options: &str| {
        let words = format!("report out --fail-under 100 --patch -{options}");
        let mut report = profdrain(&scratch, &words).start();
        report.offer_line(text);
        report.finish()
    };
    let diff = git(&scratch, "diff --cached");
    for harmless in ["", &git(&scratch, "diff --cached -- *.md")] {
        let finished = check(harmless, "").assert_code(0);
        assert!(
            finished.stdout.contains("No changed line has code"),
            "{finished}"
        );
    }
    check("", "").assert_stderr_has("the patch is empty");
    let misnamed = check(&diff.replace("src/sums.c", "src/typo.c"), "");
    misnamed.assert_stderr_has("left out 1 file of the patch, such as src/typo.c");
    for (text, options, message) in [
        (SUMS, "", "as a patch"),
        (&git(&scratch, "diff --cached --color"), "", "as a patch"),
        (&diff, " --patch-root src", "--patch-root DIR"),
        (
            &diff.replace("+  return n - 1", "+  stale"),
            "",
            "line 5 of",
        ),
    ] {
        check(text, options)
            .assert_code(1)
            .assert_stderr_has(message);
    }
    let elsewhere = format!(
        " --path-equivalence {},/elsewhere",
        scratch.path().display()
    );
    (check(&diff, &elsewhere).assert_code(1)).assert_stderr_has("no source file of the coverage");
    check(&diff, &format!("{elsewhere} --patch-root /elsewhere")).assert_stderr_has("is 66.6%");
}

#[test]
fn a_patch_narrows_the_tests_and_the_difference_and_an_empty_one_replaces_an_old_file() {
    let scratch = changed_project();
    fs::rename(scratch.out(), scratch.join("base")).unwrap();
    run(&scratch, "--label subtracts", "./sums -");
    write(&scratch, "change.diff", git(&scratch, "diff --cached"));
    let narrowed = host(&scratch, "--patch change.diff --by-test --diff base");
    assert_eq!(narrowed["tests"][0]["lines"], 2);
    assert_eq!(narrowed["diff"][0]["newly_covered"], json!([[5, 5]]));
    assert_eq!(narrowed["diff"][0]["no_longer_covered"], json!([[2, 2]]));

    write(&scratch, "lcov.info", "of an earlier run");
    profdrain(
        &scratch,
        "report out --patch /dev/null -f lcov -o lcov.info",
    )
    .succeed();
    assert_eq!(fs::read(scratch.join("lcov.info")).unwrap(), b"");
}
