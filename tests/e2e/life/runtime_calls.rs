//! Programs that count during their exit, or that call the profile runtime themselves.

use profdrain_tests::*;

use super::{assert_work, with_each_user};

#[test]
fn counts_in_atexit_handlers_and_destructors_are_kept() {
    assert_work("work 1 atexit 20 destructor 300", &[321]);
}

#[test]
fn a_dump_or_a_write_changes_nothing() {
    assert_work("work 1 write work 20 dump work 300", &[321]);
}

#[test]
fn a_reset_leaves_the_counts_since() {
    assert_work("work 100 reset work 3", &[3]);
}

#[test]
fn nothing_is_subtracted_from_a_child_that_resets() {
    assert_work("work 100 fork reset work 3 end join", &[3, 100]);
}

#[test]
fn a_reset_is_seen_even_if_no_counter_ends_lower_for_it() {
    let resetting = Build::new(Compiler::Clang22, "life/reset_in_child.c").coverage();
    for program in [resetting.executable(), resetting.stripped().executable()] {
        with_each_user(None, &[program.into()], |scratch| {
            assert_eq!(calls_by_file(scratch.out(), "work"), [5, 8]);
        });
    }
}

#[test]
fn value_sites_that_are_added_at_run_time_are_refused() {
    for compiler in Compiler::CLANGS {
        let build = Build::new(compiler, "life/value_sites.c");
        for build in [build.clone().coverage(), build.pgo().stripped()] {
            for user in each_user() {
                let scratch = Scratch::for_user(user);
                let run = scratch.profdrain_run([build.executable()]).succeed();
                run.assert_stderr_has("value sites");
                assert!(profiles(scratch.out(), "").is_empty());
            }
        }
    }
}

#[test]
fn value_sites_that_are_added_after_a_reading_are_refused() {
    let build = Build::new(Compiler::Clang22, "life/value_sites.c").coverage();
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut target = scratch.command(build.executable()).start();
        target.wait_for_stdout("up");
        let agent = scratch.attach(&[], target.pid());
        target.write_line("");
        target.wait_for_stdout("added");
        let snapshot = scratch.snapshot("snapshot", target.pid()).finish();
        snapshot.assert_code(1).assert_stderr_has("value sites");
        target.finish();
        agent.wait().assert_code(1).assert_stderr_has("value sites");
        assert!(profiles(scratch.out(), "").is_empty());
    }
}
