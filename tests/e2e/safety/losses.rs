//! What may have been lost is said: in the last line, in the manifest, and by `--strict`.

use profdrain_tests::manifest;

use super::*;

fn classify() -> PathBuf {
    let build = Build::new(Compiler::Clang22, "classify.hip");
    build.coverage().executable()
}

#[test]
fn device_counts_that_nothing_could_hold_for_are_reported() {
    for (strict, status) in [(&[][..], 0), (&["--strict"], 125)] {
        let scratch = Scratch::for_user(User::Nobody);
        let options = [&["--mode", "tracer"], strict].concat();
        let mut run = scratch.profdrain_run_with(&options, scratch.on_gpu(classify()));
        let run = run.finish().assert_code(status);
        let last = run.stderr.lines().last().unwrap();
        assert!(last.contains("device counts of classify"), "{run}");
        assert!(last.contains("may have been lost"), "{run}");
        assert!(manifest(scratch.out())["device_loss"].is_string());
        assert_eq!(calls(scratch.out(), "main"), 1);
    }
}

#[test]
fn a_whole_collection_reports_no_loss() {
    for scratch in both_modes() {
        let mut run = scratch.profdrain_run_with(&["--strict"], scratch.on_gpu(classify()));
        let run = run.succeed();
        let last = run.stderr.lines().last().unwrap();
        assert!(last.contains("(1 host, 1 device)"), "{run}");
        assert!(manifest(scratch.out()).get("device_loss").is_none());
    }
}

#[test]
fn strict_keeps_the_commands_status_unless_something_is_missing() {
    let scratch = Scratch::for_user(User::Nobody);
    let run = |options: &[&str], words: Vec<OsString>| {
        let options = [&["--strict"], options].concat();
        scratch.profdrain_run_with(&options, words).finish()
    };
    run(&[], words(puppet(), &["exit=7"])).assert_code(7);
    run(&[], words("true", &[]))
        .assert_code(125)
        .assert_stderr_has("there is no profile");
    run(
        &[],
        words(puppet(), &["dumpable=0", &plugin(), "dumpable=1"]),
    )
    .assert_code(125)
    .assert_stderr_has("not dumpable");
    run(&["--mode", "tracer"], words(puppet(), &[&plugin()]))
        .assert_code(125)
        .assert_stderr_has("counts may have been lost");
}
