//! Files with so much code that searching it may outlast a hold.

use std::path::PathBuf;

use profdrain_tests::*;

fn large(build: Build, megabytes: u32) -> PathBuf {
    let build = build.coverage().source("life/ballast.c");
    build
        .flags([format!("-DMEGABYTES={megabytes}")])
        .executable()
}

fn own_merge() -> Build {
    Build::new(Compiler::Clang22, "life/own_merge.c")
}

/// Without its sites, it would lose what it runs before the exec, and be refused for its pool.
#[test]
fn a_large_program_is_armed_within_the_default_hold() {
    let program = large(steps_build(Compiler::Clang22), 128);
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let words = steps_of(&program, "work 1 write exec work 20");
        let mut run = scratch.profdrain_run_with(&["--strict"], words);
        run.env("LLVM_PROFILE_FILE", "pool-%m.profraw").succeed();
        assert_eq!(calls_by_file(scratch.out(), "work"), [21]);
    }
}

#[test]
fn a_large_programs_own_merge_is_kept_out_if_the_hold_allows_for_the_search() {
    let program = large(own_merge(), 8);
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch.command(&program).succeed();
        (scratch.profdrain_run_with(&["--hold-timeout", "1min"], [&program])).succeed();
        assert_eq!(calls_by_file(scratch.out(), "work"), [10]);
    }
}

/// No machine searches that much in a quarter of this hold.
#[test]
fn a_large_program_that_may_have_merged_before_its_search_ended_is_refused() {
    let program = large(own_merge(), 128);
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch.command(&program).succeed();
        let run = (scratch.profdrain_run_with(&["--hold-timeout", "40ms"], [&program])).succeed();
        run.assert_stderr_has("gets no profile");
        assert_eq!(profiles(scratch.out(), ""), [] as [PathBuf; 0]);
    }
}
