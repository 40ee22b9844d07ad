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
