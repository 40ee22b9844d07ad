//! The demo's program, with whatever hold this machine and this user get.

use profdrain_tests::*;

#[test]
fn the_demo_is_counted_exactly_when_it_ends_and_when_it_is_killed() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        check_collatz(&scratch, |words| scratch.command_line(words));
    }
}
