//! LeakSanitizer traces its own process.

use super::*;

fn sanitized() -> Build {
    puppet_build().flags(["-fsanitize=address"])
}

#[test]
fn a_sanitized_program_keeps_its_status_and_is_collected() {
    for program in [
        sanitized().executable(),
        sanitized().stripped().executable(),
    ] {
        for (user, mode) in [
            (User::Current, "auto"),
            (User::Nobody, "auto"),
            (User::Nobody, "tracer"),
        ] {
            let scratch = Scratch::for_user(user);
            let target = words(&program, &["work=3", "work-at-exit", "churn", "exit=5"]);
            let run = scratch
                .profdrain_run_with(&["--mode", mode], target)
                .finish()
                .assert_code(5);
            assert!(!run.stderr.contains("Sanitizer"), "{run}");
            assert!(mode == "tracer" || !run.stderr.contains("warning"), "{run}");
            assert_eq!(calls(scratch.out(), "work"), 4);
        }
    }
}

#[test]
fn a_sanitized_program_keeps_its_leak_report() {
    for scratch in both_modes() {
        let target = words(sanitized().executable(), &["work=3", "leak=9"]);
        let mut command = scratch.profdrain_run(target);
        command.env("ASAN_OPTIONS", "symbolize=0:exitcode=23");
        command
            .finish()
            .assert_code(23)
            .assert_stderr_has("detected memory leaks");
        assert_eq!(calls(scratch.out(), "work"), 3);
    }
}

#[test]
fn a_leak_check_in_mid_run_works() {
    for scratch in both_modes() {
        let target = words(
            sanitized().executable(),
            &["work=3", "check-leaks", "work=1"],
        );
        let run = scratch.profdrain_run(target).succeed();
        assert_eq!(run.stdout, "leaks 0\n");
        let is_cut_short = run.stderr.contains("let go for a leak check");
        assert_eq!(
            calls(scratch.out(), "work"),
            if is_cut_short { 3 } else { 4 }
        );
    }
}
