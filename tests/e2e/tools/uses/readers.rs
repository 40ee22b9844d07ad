//! Other tools read what `report` writes.

use std::fs;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Need, Scratch, Start, Toolchain, require, tool};
use serde_json::{Value, json};

use super::{SUMS, compile, profdrain, project, run, write};
use crate::tools::{classify, collected_on_gpu, words};

/// The files that gcovr finds in the Cobertura report of `out`.
fn read_by_gcovr(scratch: &Scratch) -> Value {
    profdrain(scratch, "report out --format cobertura -o coverage.xml").succeed();
    let mut gcovr = scratch.command(tool(Toolchain::Readers, "gcovr"));
    gcovr.args([
        "--cobertura-add-tracefile",
        "coverage.xml",
        "--filter",
        ".*",
        "--json",
    ]);
    serde_json::from_str::<Value>(&gcovr.succeed().stdout).unwrap()["files"].take()
}

#[test]
fn gcovr_reads_the_lines_branches_and_odd_names_of_cobertura() {
    let scratch = Scratch::new();
    let name = "src/<a href=\"x\">&amp;]]>\u{1}\n é.c";
    write(&scratch, name, SUMS);
    compile(&scratch, "sums", &[name]);
    run(&scratch, "", "./sums");
    run(&scratch, "", "./sums");
    let files = read_by_gcovr(&scratch);
    // gcovr takes a backslash for the separator of Windows.
    let expected = r#"src/<a href="x">&amp;]]>\u{1}\n é.c"#.replace('\\', "/");
    assert_eq!(files[0]["file"], expected);
    let lines = files[0]["lines"].as_array().unwrap();
    let counts = Vec::from_iter(lines.iter().map(|it| &it["count"]));
    assert_eq!(
        json!(counts),
        json!([2, 2, 2, 0, 0, 0, 0, 0, 0, 2, 2, 2, 0, 2])
    );
    let branches = lines[10]["branches"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(branches.iter().map(|it| it["count"] != 0)),
        [true, false]
    );
}

#[test]
fn gcovr_and_genhtml_read_the_host_and_the_gpu_from_one_file() {
    require!(Need::Program("genhtml"));
    let scratch = collected_on_gpu(&classify(Clang22).coverage().executable());
    let files = read_by_gcovr(&scratch);
    let lines = files[0]["lines"].as_array().unwrap();
    let count = |line| &lines.iter().find(|it| it["line_number"] == line).unwrap()["count"];
    assert_eq!([7, 8, 14].map(count), [128, 100, 1]);

    profdrain(&scratch, "report out --format lcov -o lcov.info").succeed();
    let mut genhtml = scratch.command("genhtml");
    let finished = (genhtml.args(["--branch-coverage", "-o", "pages", "lcov.info"])).succeed();
    assert_eq!(finished.stderr, "");
    assert_eq!(
        words(&finished.stdout, "lines...")[2..5],
        ["(15", "of", "15"]
    );
    assert_eq!(
        words(&finished.stdout, "branches...")[2..5],
        ["(7", "of", "8"]
    );
}

#[test]
fn every_format_has_the_paths_of_path_equivalence() {
    let scratch = project();
    run(&scratch, "", "./sums");
    fs::rename(scratch.join("src"), scratch.join("moved")).unwrap();
    let top = scratch.path().display();
    let report = |options| {
        let words = format!("report out --path-equivalence {top}/src,{top}/moved {options}");
        profdrain(&scratch, &words).succeed().stdout
    };
    for (options, expected) in [
        ("-f lcov", format!("\nSF:{top}/moved/sums.c\n")),
        ("-f cobertura", "filename=\"moved/sums.c\"".into()),
        ("--json", format!("\"path\":\"{top}/moved/sums.c\"")),
        ("--which-tests sums.c:2", format!("{top}/moved/sums.c:2 on")),
    ] {
        let output = report(options);
        assert!(output.contains(&expected), "{output}");
    }
}
