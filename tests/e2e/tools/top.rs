//! `top`, through a pipe and on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::tcgetattr;
use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Build, Process, Scratch, Start, User, gpu_arch};
use serde_json::Value;

use super::words;

const HOT: &str = "work::hot(int)";

fn busy() -> Build {
    Build::new(Clang22, "tools/busy.cpp")
}

fn started(command: &mut Command) -> Process {
    let mut target = command.start();
    target.wait_for_stdout("running");
    target
}

fn top(scratch: &Scratch, target: &Process) -> Command {
    let mut command = scratch.profdrain();
    command.args(["top", "--interval", "100ms", &target.pid().to_string()]);
    command
}

/// The functions of the first interval in which `name` ran.
fn first_interval_with(scratch: &Scratch, target: &Process, name: &str) -> Vec<Value> {
    let line = top(scratch, target)
        .arg("--json")
        .start()
        .wait_for_stdout(name);
    let interval: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(interval["version"], 1);
    interval["functions"].as_array().unwrap().clone()
}

#[test]
fn the_hot_function_and_the_hot_kernel_are_named() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "tools/busy.hip")
        .coverage()
        .executable();
    let target = started(&mut scratch.command_line(scratch.on_gpu(program)));
    let functions = first_interval_with(&scratch, &target, "sweep");
    let on = |target: &str| {
        let own = functions.iter().filter(|it| it["target"] == target);
        own.map(|it| it["function"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(on(&gpu_arch()), ["void sweep<48>(int*)"]);
    assert_eq!(
        first_interval_with(&scratch, &target, HOT)[0]["function"],
        HOT
    );
    target.finish().assert_code(0);
}

#[test]
fn pgo_builds_and_continuous_mode_are_read_without_privileges() {
    let scratch = Scratch::for_user(User::Nobody);
    let relocated = busy()
        .coverage()
        .flags(["-mllvm", "-runtime-counter-relocation"]);
    for (build, file, counts_calls) in [
        (busy().pgo(), "a.profraw", false),
        (relocated, "%cb.profraw", true),
    ] {
        let target = started(
            scratch
                .command(build.executable())
                .env("LLVM_PROFILE_FILE", file),
        );
        let functions = first_interval_with(&scratch, &target, HOT);
        let hot = functions.iter().find(|it| it["function"] == HOT).unwrap();
        assert_eq!(hot["calls_per_second"].is_number(), counts_calls);
    }
}

#[test]
fn a_pipe_gets_plain_tables_until_the_process_ends() {
    let scratch = Scratch::new();
    let target = started(&mut scratch.command(busy().coverage().executable()));
    let two = top(&scratch, &target)
        .args(["--count", "2"])
        .succeed()
        .stdout;
    assert_eq!(two.matches("busy (pid").count(), 2, "{two}");

    let mut watching = top(&scratch, &target).start();
    watching.wait_for_stdout(HOT);
    let status = std::fs::read_to_string(format!("/proc/{}/status", target.pid())).unwrap();
    assert_eq!(words(&status, "TracerPid")[1], "0");
    target.finish().assert_code(0);
    let finished = watching
        .wait()
        .assert_code(0)
        .assert_stderr_has("has ended");
    assert!(!finished.stdout.contains('\x1b'), "{finished}");
    assert_eq!(words(&finished.stdout, HOT)[4..], ["host", "busy", HOT]);
}

#[test]
fn an_exec_is_followed_from_the_new_programs_first_count() {
    let scratch = Scratch::new();
    let launcher = Build::new(Clang22, "tools/execs.c").coverage().executable();
    let mut target = started(
        scratch
            .command(launcher)
            .arg(busy().coverage().executable()),
    );
    let mut watching = top(&scratch, &target).start();
    watching.wait_for_stdout("execs (pid");
    target.write_line("");
    // It runs once, at the very start.
    watching.wait_for_stdout("say_running()");
}

#[test]
fn a_process_without_counters_is_refused_with_the_flags() {
    let scratch = Scratch::new();
    let target = started(&mut scratch.command(busy().executable()));
    let finished = top(&scratch, &target).finish();
    finished
        .assert_code(1)
        .assert_stderr_has("-fprofile-instr-generate");
}

#[test]
fn a_terminal_gets_a_screen_and_is_restored() {
    let scratch = Scratch::new();
    let target = started(&mut scratch.command(busy().coverage().executable()));
    let size = Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let terminal = openpty(&size, None).unwrap();
    let before = tcgetattr(&terminal.slave).unwrap();
    let name = nix::unistd::ttyname(&terminal.slave).unwrap();
    let mut shell = scratch.command("setsid");
    shell.args([
        "--wait",
        "sh",
        "-c",
        r#"exec "$1" top "$2" <>"$3" >&0"#,
        "sh",
    ]);
    shell
        .arg(scratch.profdrain_path())
        .arg(target.pid().to_string())
        .arg(name);
    let watching = shell.env("TERM", "xterm").start();

    let mut keyboard = File::from(terminal.master);
    let mut screen = keyboard.try_clone().unwrap();
    let (saw, seen) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (mut shown, mut more) = (String::new(), [0; 4096]);
        while let Ok(len @ 1..) = screen.read(&mut more) {
            shown += &String::from_utf8_lossy(&more[..len]);
            if shown.contains("\x1b[?1049h") && shown.contains("say_running()") {
                saw.send(()).ok();
            }
        }
    });
    let has_drawn = seen.recv_timeout(std::time::Duration::from_secs(120));
    keyboard.write_all(b"q").unwrap();
    watching.wait().assert_code(0);
    has_drawn.unwrap();
    assert_eq!(tcgetattr(&terminal.slave).unwrap(), before);
}
