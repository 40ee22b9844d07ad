//! Missing lines, thresholds, and the files that are left out.

use profdrain_tests::{Scratch, Start};
use serde_json::json;

use super::{compile, host, profdrain, project, run, write};
use crate::tools::words;

#[test]
fn the_summary_lists_the_missing_lines_on_request() {
    let scratch = project();
    run(&scratch, "", "./sums");
    let summary = profdrain(&scratch, "report out -m").succeed().stdout;
    assert_eq!(
        words(&summary, "sums.c"),
        ["sums.c", "7/14", "50.0%", "2/4", "1/2", "4-9,", "13"]
    );
    let file = &host(&scratch, "--show-missing-lines")["coverage"]["files"][0];
    assert_eq!(file["missing_lines"], json!([[4, 9], [13, 13]]));
}

#[test]
fn each_threshold_passes_at_its_figure_and_fails_above_it() {
    let scratch = project();
    write(
        &scratch,
        "half.c",
        "int idle(void) { return 0; }\n__attribute__((constructor)) void early(void) {}\n",
    );
    compile(&scratch, "sums", &["src/sums.c", "half.c"]);
    run(&scratch, "", "./sums");
    run(&scratch, "", "./sums -");
    for (flag, figure, message) in [
        ("lines", 75.0, "line coverage of host is 75.0%"),
        ("functions", 66.6, "function coverage of host is 66.6%"),
        ("regions", 77.7, "region coverage of host is 77.7%"),
        ("file-lines", 50.0, "half.c in host is 50.0%"),
    ] {
        let check = |least| profdrain(&scratch, &format!("report out --fail-under-{flag} {least}"));
        check(figure).succeed();
        let failed = check(figure + 0.1).finish().assert_code(1);
        assert_eq!(failed.assert_stderr_has(message).stderr.lines().count(), 1);
    }
    let branches = "report out --fail-under-branches";
    profdrain(&scratch, &format!("{branches} 100")).succeed();
    run(&scratch, "--label adds", "./sums");
    let failed = profdrain(&scratch, &format!("{branches} 51 --label adds")).finish();
    (failed.assert_code(1)).assert_stderr_has("branch coverage of host is 50.0%");
}

#[test]
fn one_flag_leaves_out_the_sources_of_rusts_toolchain_and_registry() {
    let scratch = Scratch::new();
    let sysroot = scratch
        .command("rustc")
        .arg("--print=sysroot")
        .succeed()
        .stdout;
    let folders = [
        "home/registry/src/index.crates.io-1949cf8c6b5b557f/dep-1.0.0",
        "home/git/checkouts/dep-0123456789abcdef/abcdef0",
        "home/toolchains/stable/lib/rustlib/src/rust/library",
        "remapped",
        "registry/src/mine",
    ];
    let (mut modules, mut calls) = (String::new(), String::new());
    for (index, folder) in folders.iter().enumerate() {
        write(&scratch, &format!("{folder}/lib.rs"), "pub fn call() {}\n");
        modules += &format!("#[path = \"{folder}/lib.rs\"] mod m{index};\n");
        calls += &format!("m{index}::call();");
    }
    write(
        &scratch,
        "main.rs",
        format!("{modules}fn main() {{ {calls} }}\n"),
    );
    let mut rustc = scratch.command(format!("{}/bin/rustc", sysroot.trim()));
    let remap = format!(
        "--remap-path-prefix=remapped=/rustc/{}/library",
        "5".repeat(40)
    );
    (rustc.args(["-Cinstrument-coverage", "main.rs", &remap])).succeed();
    run(&scratch, "", "./main");
    let files = |option| host(&scratch, option)["coverage"]["files"].take();
    assert_eq!(files("-q").as_array().unwrap().len(), 6);
    let own = files("--ignore-rust-deps");
    let own = Vec::from_iter(own.as_array().unwrap().iter().map(|it| &it["path"]));
    let expected = ["main.rs", "registry/src/mine/lib.rs"].map(|it| scratch.join(it));
    assert_eq!(json!(own), json!(expected));
}
