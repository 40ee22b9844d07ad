//! CPU programs, however they end.

use std::fs;

use profdrain_tests::*;

#[test]
fn every_ending_keeps_every_count() {
    let endings = [
        ("", 0),
        ("exit 3", 3),
        ("thread exit 4", 4),
        ("_exit", 0),
        ("abort", 134),
        ("raise 11", 139),
        ("raise 40", 168),
    ];
    for user in each_user() {
        for (ending, status) in endings {
            let scratch = Scratch::for_user(user);
            scratch
                .profdrain_run(steps(&format!("work 7 {ending}")))
                .finish()
                .assert_code(status);
            assert_eq!(calls_by_file(scratch.out(), "work"), [7], "{ending}");
        }
    }
}

#[test]
fn a_server_that_a_harness_kills_keeps_every_count() {
    for user in each_user() {
        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            let scratch = Scratch::for_user(user);
            let mut server = scratch.command_line(steps("work 2 say up serve")).start();
            server.wait_for_stdout("up");
            let agent = scratch.attach(&[], server.pid());
            server.write_line("5");
            server.wait_for_stdout("served");
            server.signal(signal);
            agent.wait().assert_code(0);
            assert_eq!(calls_by_file(scratch.out(), "work"), [7]);
            assert_eq!(
                profiles(scratch.runtime_out(), "")
                    .iter()
                    .map(|file| fs::read(file).unwrap().len())
                    .sum::<usize>(),
                0
            );
        }
    }
}

#[test]
fn a_stripped_program_and_its_library_get_a_file_each() {
    let plugin = plugin_build(Compiler::Clang22).stripped().shared_library();
    let program = steps_build(Compiler::Clang22)
        .coverage()
        .link("-Wl,--no-as-needed")
        .link(&plugin)
        .stripped()
        .executable();
    let scratch = Scratch::new();
    let script = format!("work 2 open {} call 3 raise 9", plugin.display());
    scratch
        .profdrain_run(steps_of(program, &script))
        .finish()
        .assert_code(137);
    assert_eq!(calls_by_file(scratch.out(), "work"), [2]);
    assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [3]);
}

#[test]
fn a_signal_to_attach_writes_what_is_there_and_leaves_the_target_running() {
    for user in each_user() {
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let scratch = Scratch::for_user(user);
            let mut server = scratch.command_line(steps("say up serve")).start();
            server.wait_for_stdout("up");
            let agent = scratch.attach(&[], server.pid());
            server.write_line("5");
            server.wait_for_stdout("served");
            agent.signal(signal);
            agent.wait().assert_code(0);
            assert_eq!(calls(scratch.out(), "work"), 5);
            assert_eq!(profile_entry(scratch.out(), "host")["reason"], "detach");
            assert!(manifest(scratch.out())["end"].is_null());

            assert_eq!(status_of(server.pid()).tracerpid, 0);
            server.write_line("1");
            server.wait_for_stdout("served");
            server.finish().assert_code(0);
        }
    }
}

fn status_of(pid: i32) -> procfs::process::Status {
    procfs::process::Process::new(pid)
        .unwrap()
        .status()
        .unwrap()
}

#[test]
fn snapshot_stops_no_thread() {
    let scratch = Scratch::new();
    // A busy thread gives up the CPU of its own accord only when it is stopped.
    let mut target = scratch
        .command_line(steps("work 3 spin 1 say up read"))
        .start();
    target.wait_for_stdout("up");
    let spinner = || {
        let tasks = procfs::process::Process::new(target.pid())
            .unwrap()
            .tasks()
            .unwrap();
        let task = tasks
            .flatten()
            .find(|task| task.tid != target.pid())
            .unwrap();
        task.status().unwrap().voluntary_ctxt_switches.unwrap()
    };
    scratch.snapshot("first", target.pid()).succeed();
    let before = spinner();
    scratch.snapshot("out", target.pid()).succeed();
    assert_eq!(spinner(), before);
    assert_eq!(calls(scratch.out(), "work"), 3);
}

#[test]
fn run_leaves_the_arguments_environment_streams_and_limits_alone() {
    let script = r#"printf '%s|' "$@"; env | sort; ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -Sn; cat; echo own >&2"#;
    let words = ["sh", "-c", script, "sh", "-v", "a b", "", "--json"];
    let scratch = Scratch::new();
    let output = |mut command: std::process::Command| {
        let mut process = command.start();
        process.write_line("input");
        process.finish().assert_code(0)
    };
    let (alone, followed) = (
        output(scratch.command_line(words)),
        output(scratch.profdrain_run_with(&["-q"], words)),
    );
    assert_eq!(
        (followed.stdout, followed.stderr),
        (alone.stdout, alone.stderr)
    );
}

#[test]
fn a_signal_from_the_command_to_its_parent_reaches_the_agents_parent() {
    let scratch = Scratch::new();
    let script = r#"trap 'echo told' USR1; exec 3<&0; "$0" run -q -- sh -c 'kill -USR1 $PPID; read line; exit 4' <&3 &
        wait $!; wait $!"#;
    let mut shell = scratch
        .command("sh")
        .args(["-c", script])
        .arg(scratch.profdrain_path())
        .start();
    shell.wait_for_stdout("told");
    shell.finish().assert_code(4);
}
