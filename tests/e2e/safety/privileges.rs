//! Programs that gain privileges, under an agent that has none.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use profdrain_tests::{Need, require};

use super::*;

/// A program of root's that only prints its ids.
fn whoami(scratch: &Scratch, mode: u32) -> String {
    let built = Build::new(Compiler::Clang22, "safety/whoami.c").executable();
    let copy = scratch.copy(built, "whoami");
    fs::set_permissions(&copy, Permissions::from_mode(mode)).unwrap();
    copy.to_str().unwrap().into()
}

#[test]
fn a_set_user_id_program_keeps_its_privileges_however_it_is_started() {
    require!(Need::Root);
    let ways = [
        ("auto", "exec="),
        ("auto", "fork=exec="),
        ("auto", "system="),
        ("tracer", "fork=exec="),
    ];
    for (mode, way) in ways {
        let scratch = Scratch::for_user(User::Nobody);
        let word = format!("{way}{}", whoami(&scratch, 0o4755));
        let target = words(puppet(), &["work=2", &word]);
        let run = scratch
            .profdrain_run_with(&["--mode", mode], target)
            .succeed();
        assert!(run.stdout.starts_with("user 0 "), "{run}");
        run.assert_stderr_has("is let go");
        assert_eq!(calls(scratch.out(), "work"), 2);
    }
}

#[test]
fn a_set_group_id_command_keeps_its_privileges() {
    require!(Need::Root);
    let scratch = Scratch::for_user(User::Nobody);
    let run = scratch.profdrain_run([whoami(&scratch, 0o2755)]).succeed();
    assert_eq!(run.stdout, "user 65534 group 0\n");
    run.assert_stderr_has("is let go");
}

#[test]
fn an_exec_that_the_tracer_alone_cannot_catch_is_reported() {
    require!(Need::Root);
    let scratch = Scratch::for_user(User::Nobody);
    let word = format!("exec={}", whoami(&scratch, 0o4755));
    let mut command = scratch.profdrain_run_with(&["--mode", "tracer"], words(puppet(), &[&word]));
    command
        .succeed()
        .assert_stderr_has("runs without its privileges");
}
