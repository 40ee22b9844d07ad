//! Each mistake gets one line with its remedy, and the target goes on.

use std::process::Command;

use profdrain_tests::*;

#[track_caller]
fn assert_one_line(command: &mut Command, code: i32, parts: &[&str]) {
    let finished = command.finish().assert_code(code);
    assert_eq!(finished.stderr.lines().count(), 1, "{finished}");
    assert!(
        parts.iter().all(|part| finished.stderr.contains(part)),
        "{finished}"
    );
}

#[track_caller]
fn assert_both_refuse(scratch: &Scratch, pid: i32, parts: &[&str]) {
    for command in ["attach", "snapshot"] {
        assert_one_line(
            scratch
                .profdrain()
                .args([command, "-o", "out", &pid.to_string()]),
            1,
            parts,
        );
    }
}

fn started(scratch: &Scratch, program: impl AsRef<std::path::Path>) -> Process {
    let mut target = scratch
        .command_line(steps_of(program, "say up serve"))
        .start();
    target.wait_for_stdout("up");
    target
}

fn assert_goes_on(mut target: Process) {
    target.write_line("1");
    target.wait_for_stdout("served");
    target.finish().assert_code(0);
}

#[test]
fn a_pid_that_does_not_exist() {
    assert_both_refuse(
        &Scratch::new(),
        i32::MAX,
        &["there is no process 2147483647", "profdrain inspect"],
    );
}

#[test]
fn a_process_with_no_instrumentation() {
    let scratch = Scratch::new();
    let target = started(
        &scratch,
        steps_build(Compiler::Clang22)
            .flags(["-DNO_RUNTIME"])
            .executable(),
    );
    assert_both_refuse(
        &scratch,
        target.pid(),
        &["has no instrumentation", "-fprofile-instr-generate"],
    );
    assert_goes_on(target);
}

#[test]
fn another_users_process() {
    require!(Need::Root);
    let owner = Scratch::new();
    let target = started(&owner, steps_program());
    assert_both_refuse(
        &Scratch::for_user(User::Nobody),
        target.pid(),
        &["belongs to user 0", "sudo"],
    );
    assert_goes_on(target);
}

#[test]
fn root_without_sys_ptrace() {
    require!(Need::Root);
    let (owner, scratch) = (Scratch::for_user(User::Nobody), Scratch::new());
    let target = started(&owner, steps_program());
    for command in ["attach", "snapshot"] {
        let mut confined = scratch.command("setpriv");
        confined
            .args(["--bounding-set=-sys_ptrace", "--"])
            .arg(scratch.profdrain_path());
        assert_one_line(
            confined.args([command, &target.pid().to_string()]),
            1,
            &["root lacks the SYS_PTRACE capability"],
        );
    }
    assert_goes_on(target);
}

#[test]
fn a_process_that_a_debugger_holds() {
    let scratch = Scratch::new();
    let target = started(&scratch, steps_program());
    let debugger = scratch.attach(&[], target.pid());
    let pid = target.pid().to_string();
    let tracer = format!("already traced by profdrain (pid {})", debugger.pid());
    assert_one_line(
        scratch.profdrain().args(["attach", &pid]),
        1,
        &[&tracer, "snapshot"],
    );
    scratch.snapshot("second", target.pid()).succeed();
    assert_goes_on(target);
    debugger.wait().assert_code(0);
}

#[test]
fn a_folder_that_cannot_be_written() {
    let scratch = Scratch::for_user(User::Nobody);
    let target = started(&scratch, steps_program());
    let pid = target.pid().to_string();
    for folder in ["/usr", "/dev/null/out"] {
        let parts = [&format!("cannot write to {folder}"), "-o"];
        assert_one_line(
            scratch.profdrain().args(["attach", "-o", folder, &pid]),
            1,
            &parts,
        );
        assert_one_line(
            scratch.profdrain().args(["snapshot", "-o", folder, &pid]),
            1,
            &parts,
        );
        assert_one_line(
            scratch
                .profdrain()
                .args(["run", "-o", folder, "--", "touch", "ran"]),
            125,
            &parts,
        );
    }
    assert!(!scratch.join("ran").exists());
    assert_goes_on(target);
}

#[test]
fn a_command_that_cannot_be_run() {
    let scratch = Scratch::new();
    assert_one_line(
        &mut scratch.profdrain_run(["no-such-command"]),
        127,
        &["no-such-command: command not found", "PATH"],
    );
    assert_one_line(
        &mut scratch.profdrain_run(["/etc/passwd"]),
        126,
        &["cannot run /etc/passwd"],
    );
}

#[test]
fn a_command_with_no_instrumentation_keeps_its_status() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        assert_one_line(
            &mut scratch.profdrain_run(["sh", "-c", "exit 9"]),
            9,
            &["warning", "no instrumented code"],
        );
    }
}
