//! The whole loop of profile-guided optimisation, on SQLite.

use std::fs;
use std::path::Path;

use profdrain_tests::*;

#[test]
fn killed_sqlite_gives_the_counts_of_a_clean_exit_and_the_compiler_takes_them() {
    let program = sqlite(Compiler::Clang22).pgo().stripped().executable();
    let scratch = Scratch::new();
    let checksum = scratch
        .command(&program)
        .args(["1", "wait"])
        .succeed()
        .stdout;
    let clean = counters(&profiles(scratch.runtime_out(), ""));
    assert!(clean.values().flatten().sum::<u64>() > 1_000_000);

    let mut target = scratch.command(&program).args(["1", "wait"]).start();
    target.wait_for_stdout("waiting");
    let agent = scratch.attach(&[], target.pid());
    target.signal(Signal::SIGKILL);
    agent.wait().assert_code(0);
    let files = profiles(scratch.out(), "");
    assert!(counters(&files) == clean);

    // A name that follows the content lets the next run find the build in the cache.
    merge(&files, &[], &scratch.join("merged"));
    let merged = fs::read(scratch.join("merged")).unwrap();
    let profile = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("{:x}.profdata", md5::compute(&merged)));
    fs::write(&profile, merged).unwrap();
    // Warnings are errors, that of a function without a profile too.
    let rebuilt = sqlite(Compiler::Clang22)
        .flags([format!("-fprofile-use={}", profile.display())])
        .flags(["-mllvm", "-pgo-warn-missing-function"]);
    assert_eq!(
        scratch
            .command(rebuilt.executable())
            .args(["1", "wait"])
            .succeed()
            .stdout,
        checksum
    );
}
