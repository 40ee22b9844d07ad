//! The agent inside containers that have their engine's default rights.

use std::ffi::OsString;
use std::process::Command;

use profdrain_tests::*;

const PODMAN: Need = Need::Program("podman");

#[test]
fn the_demo_is_counted_exactly_in_podman_as_root_and_as_nobody() {
    require!(Need::Root);
    require!(PODMAN);
    for options in [&[][..], &["--user=65534:65534"]] {
        let scratch = Scratch::new();
        let container = Container::new(&scratch);
        check_collatz(&scratch, |words| container.podman(options, words));
    }
}

#[test]
fn the_demo_is_counted_exactly_in_a_podman_that_nobody_starts() {
    require!(Need::UserNamespaces);
    require!(PODMAN);
    let scratch = Scratch::for_user(User::Nobody);
    let container = Container::new(&scratch);
    check_collatz(&scratch, |words| container.podman(&[], words));
}

#[test]
fn the_demo_is_counted_exactly_in_apptainer() {
    require!(Need::UserNamespaces);
    let scratch = Scratch::for_user(User::Nobody);
    let container = Container::new(&scratch);
    check_collatz(&scratch, |words| container.apptainer(words));
}

/// What the agent says when it is asked for more than a container allows.
fn advice(scratch: &Scratch, place: impl Fn(Vec<OsString>) -> Command) -> [String; 2] {
    let said = |arguments, status| {
        let finished = place(steps_of(scratch.profdrain_path(), arguments)).finish();
        let finished = finished.assert_code(status);
        finished.stdout + &finished.stderr
    };
    [said("doctor", 0), said("run --mode probes -- true", 125)]
}

#[test]
fn advice_in_podman_names_its_flag_and_never_sudo() {
    require!(Need::Root);
    require!(PODMAN);
    for options in [&[][..], &["--user=65534:65534"], &["--pid=host"]] {
        let scratch = Scratch::new();
        let container = Container::new(&scratch);
        for text in advice(&scratch, |words| container.podman(options, words)) {
            assert!(text.contains("--cap-add BPF"), "{text}");
            assert!(!text.contains("sudo"), "{text}");
        }
    }
}

#[test]
fn advice_in_apptainer_names_no_flag_and_never_sudo() {
    require!(Need::UserNamespaces);
    let scratch = Scratch::for_user(User::Nobody);
    let container = Container::new(&scratch);
    for text in advice(&scratch, |words| container.apptainer(words)) {
        assert!(text.contains("outside the container"), "{text}");
        assert!(
            !text.contains("sudo") && !text.contains("--cap-add"),
            "{text}"
        );
    }
}

#[test]
fn the_flag_that_podmans_root_is_told_of_lets_it_read_another_users_process() {
    require!(Need::Root);
    require!(PODMAN);
    let script = r#"setpriv --reuid=65534 sh -c 'exec "$0" work 3 say $$ read' "$1" |
        { read -r pid; "$0" snapshot -o out "$pid"; echo "status $?"; }"#;
    let snapshot = |options| {
        let scratch = Scratch::new();
        let container = Container::new(&scratch);
        let mut shell = container.podman(options, ["bash", "-c", script]);
        let mut shell = (shell.arg(scratch.profdrain_path()).arg(steps_program())).start();
        shell.wait_for_stdout("status");
        let finished = shell.finish();
        drop(container);
        (finished, scratch)
    };
    let (refused, _) = snapshot(&[]);
    assert_eq!(refused.stdout, "status 1\n", "{refused}");
    assert!(!refused.stderr.contains("sudo"), "{refused}");
    refused.assert_stderr_has("start the container with `--cap-add SYS_PTRACE`");
    let (allowed, scratch) = snapshot(&["--cap-add", "SYS_PTRACE"]);
    assert_eq!(allowed.stdout, "status 0\n", "{allowed}");
    assert_eq!(calls(scratch.out(), "work"), 3);
}
