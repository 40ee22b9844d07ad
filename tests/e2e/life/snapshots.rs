//! Processes that never end: `--interval`, `--since`, and one agent after another.

use std::path::Path;

use profdrain_tests::*;

fn server(scratch: &Scratch, program: &Path, script: &str) -> Process {
    let mut server = scratch.command_line(steps_of(program, script)).start();
    server.wait_for_stdout("up");
    server
}

fn request(server: &mut Process, times: u32) {
    server.write_line(&times.to_string());
    server.wait_for_stdout("served");
}

/// Each manifest follows the profiles that it lists.
fn wait_for_work(agent: &mut Process, scratch: &Scratch, expected: u64) {
    while {
        agent.wait_for_stderr("wrote manifest");
        calls(scratch.out(), "work") != expected
    } {}
}

#[test]
fn an_interval_keeps_the_folder_current() {
    const OPTIONS: &[&str] = &["-v", "--interval", "10ms"];
    for user in User::BOTH {
        let scratch = Scratch::for_user(user);
        let mut target = server(&scratch, &steps_program(), "say up serve");
        let mut agent = scratch.attach(OPTIONS, target.pid());
        for (times, total) in [(1, 1), (20, 21)] {
            request(&mut target, times);
            wait_for_work(&mut agent, &scratch, total);
        }

        let scratch = Scratch::for_user(user);
        let mut run = scratch.profdrain_run_with(OPTIONS, steps("serve")).start();
        request(&mut run, 300);
        wait_for_work(&mut run, &scratch, 300);
    }
}

#[test]
fn since_leaves_out_what_came_before_and_can_be_chained() {
    let scratch = Scratch::new();
    let mut target = server(&scratch, &steps_program(), "work 1000 say up serve");
    scratch.snapshot("warm", target.pid()).succeed();
    for (earlier, folder, times) in [
        ("warm", "first", 20),
        ("first", "second", 3),
        ("second", "third", 100),
    ] {
        request(&mut target, times);
        scratch
            .snapshot(folder, target.pid())
            .args(["--since", earlier])
            .succeed();
        assert_eq!(calls(scratch.join(folder), "work"), u64::from(times));
        assert_eq!(calls(scratch.join(folder), "main"), 0);
        assert_eq!(
            profile_entry(scratch.join(folder), "host")["since"],
            profile_entry(scratch.join(earlier), "host")["read_at"]
        );
    }
    scratch
        .snapshot("all", target.pid())
        .args(["--since", "warm"])
        .succeed();
    assert_eq!(calls(scratch.join("all"), "work"), 123);
}

#[test]
fn since_refuses_what_cannot_be_subtracted() {
    let coverage = steps_build(Compiler::Clang22).coverage();
    let builds = [
        (
            coverage
                .clone()
                .flags(["-mllvm", "-enable-single-byte-coverage"]),
            "single-byte",
        ),
        (coverage.flags(["-fcoverage-mcdc"]), "MC/DC"),
        (
            steps_build(Compiler::Clang22)
                .pgo()
                .flags(["-ftemporal-profile"]),
            "timestamps",
        ),
    ];
    for (build, what) in builds {
        let scratch = Scratch::new();
        let target = server(&scratch, &build.executable(), "say up read");
        scratch.snapshot("warm", target.pid()).succeed();
        scratch
            .snapshot("out", target.pid())
            .args(["--since", "warm"])
            .finish()
            .assert_code(1)
            .assert_stderr_has(what);
        assert!(profiles(scratch.out(), "").is_empty());
    }
}

#[test]
fn since_refuses_a_reset_another_process_and_its_own_folder() {
    let scratch = Scratch::new();
    let mut target = server(
        &scratch,
        &steps_program(),
        "work 5 say up read reset say cleared read",
    );
    let other = server(&scratch, &steps_program(), "say up read");
    scratch.snapshot("warm", target.pid()).succeed();
    let refuses = |folder, pid, why| {
        scratch
            .snapshot(folder, pid)
            .args(["--since", "warm"])
            .finish()
            .assert_code(1)
            .assert_stderr_has(why)
    };
    refuses("out", other.pid(), "has no snapshot of");
    refuses("warm", target.pid(), "would be replaced");
    target.write_line("");
    target.wait_for_stdout("cleared");
    refuses("out", target.pid(), "a counter is lower");
    assert!(profiles(scratch.out(), "").is_empty());
}

#[test]
fn a_second_agent_goes_on_where_the_first_left_off() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1000 say up read fork work 1 open {0} call 5 close say one read work 20 say two read open {0} call 60 end join",
        plugin.display()
    );
    for user in User::BOTH {
        let scratch = Scratch::for_user(user);
        let mut target = server(&scratch, &steps_program(), &script);
        let first = scratch.attach(&[], target.pid());
        target.write_line("");
        target.wait_for_stdout("one");
        first.signal(Signal::SIGTERM);
        first.wait().assert_code(0);
        target.write_line("");
        target.wait_for_stdout("two");
        let second = scratch.attach(&[], target.pid());
        target.finish().assert_code(0);
        assert!(!second.wait().assert_code(0).stderr.contains("warning"));
        assert_eq!(calls_by_file(scratch.out(), "work"), [21, 1000]);
        assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [65]);
    }
}
