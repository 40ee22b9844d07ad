//! Processes that never end: `--interval`, `--since`, and one agent after another.

use std::fs;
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
    for user in both_users() {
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
    for user in both_users() {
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

fn step(target: &mut Process, next: &str) {
    target.write_line("");
    target.wait_for_stdout(next);
}

/// The tracer alone refuses a plugin that asks for a merge.
#[test]
fn a_module_that_was_refused_and_closed_is_incomplete_when_a_later_agent_sees_it_again() {
    let plugin = Build::new(Compiler::Clang22, "life/own_merge.c").coverage();
    let script = format!(
        "open {0} call 1 say up read close say closed read open {0} call 1",
        plugin.shared_library().display()
    );
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut target = server(&scratch, &steps_program(), &script);
        let first = scratch.attach(&["--mode", "tracer"], target.pid());
        step(&mut target, "closed");
        first.signal(Signal::SIGTERM);
        first.wait().assert_stderr_has("gets no profile");
        // This one must hand the refusal on.
        scratch
            .snapshot("out", target.pid())
            .finish()
            .assert_code(1);

        let last = scratch.attach(&[], target.pid());
        target.finish().assert_code(0);
        (last.wait().assert_code(1)).assert_stderr_has("an earlier load of it got no profile");
        let plugins = profiles(scratch.out(), "host.libown_merge");
        assert_eq!(counters(&plugins)["work"], [10]);
        let manifest = &manifests(scratch.out())[0];
        let listed = manifest["profiles"].as_array().unwrap().iter();
        assert_eq!(listed.filter(|it| it["incomplete"].is_string()).count(), 1);
        assert_eq!(manifest["refused"], serde_json::json!([]));
    }
}

#[test]
fn a_refusal_by_since_removes_the_older_file_and_binds_no_later_snapshot() {
    let scratch = Scratch::new();
    let mut target = server(
        &scratch,
        &steps_program(),
        "work 5 say up read reset work 2 say cleared serve",
    );
    scratch.snapshot("warm", target.pid()).succeed();
    scratch
        .snapshot("out", target.pid())
        .args(["--since", "warm"])
        .succeed();
    step(&mut target, "cleared");
    scratch
        .snapshot("out", target.pid())
        .args(["--since", "warm"])
        .finish()
        .assert_code(1);
    assert!(profiles(scratch.out(), "").is_empty());

    request(&mut target, 30);
    scratch
        .snapshot("next", target.pid())
        .args(["--since", "out"])
        .succeed();
    assert_eq!(calls(scratch.join("next"), "work"), 30);
    scratch.snapshot("out", target.pid()).succeed();
    assert_eq!(calls(scratch.out(), "work"), 32);
}

#[test]
fn what_went_between_two_snapshots_is_reported() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    for going in ["close", "exec"] {
        let scratch = Scratch::new();
        let script = format!(
            "open {} say up read call 4 {going} say gone read",
            plugin.display()
        );
        let mut target = server(&scratch, &steps_program(), &script);
        scratch.snapshot("warm", target.pid()).succeed();
        step(&mut target, "gone");
        let since = scratch
            .snapshot("out", target.pid())
            .args(["--since", "warm"])
            .finish();
        for finished in [since, scratch.snapshot("warm", target.pid()).finish()] {
            finished
                .assert_code(1)
                .assert_stderr_has("unloaded while no agent followed");
        }
    }
}

#[test]
fn a_child_that_resets_between_two_agents_has_the_counts_since() {
    let scratch = Scratch::new();
    let script = "work 100 say up read fork work 1 say one read reset work 3 say two read end join";
    let mut target = server(&scratch, &steps_program(), script);
    let first = scratch.attach(&[], target.pid());
    step(&mut target, "one");
    first.signal(Signal::SIGTERM);
    first.wait().assert_code(0);
    step(&mut target, "two");
    let second = scratch.attach(&[], target.pid());
    target.finish();
    second.wait().assert_code(0);
    assert_eq!(calls_by_file(scratch.out(), "work"), [3, 100]);
}

fn remove(scratch: &Scratch, pattern: &str) {
    let script = format!("rm -r {pattern}");
    scratch.command("sh").args(["-c", &script]).succeed();
}

#[test]
fn since_refuses_a_snapshot_that_lacks_a_part() {
    for (gone, why) in [
        ("one/manifest.*", "lacks its manifest"),
        ("one/manifest.* one/*.profraw", "lacks its manifest"),
        ("one/state", "lacks its file in state/"),
    ] {
        for scratch in each_user().into_iter().map(Scratch::for_user) {
            let target = server(&scratch, &steps_program(), "work 1000 say up read");
            let snapshot = |folder| scratch.snapshot(folder, target.pid());
            snapshot("warm").succeed();
            snapshot("one").args(["--since", "warm"]).succeed();
            remove(&scratch, gone);
            let finished = snapshot("out").args(["--since", "one"]).finish();
            finished.assert_code(1).assert_stderr_has(why);
            assert!(profiles(scratch.out(), "").is_empty());
        }
    }
}

#[test]
fn since_refuses_a_module_whose_earlier_counts_are_unknown() {
    let scratch = Scratch::new();
    let target = server(&scratch, &steps_program(), "work 1000 say up read");
    scratch.snapshot("warm", target.pid()).succeed();
    fs::write(&profiles(scratch.join("warm"), "host")[0], "").unwrap();
    for (earlier, folder) in [("warm", "one"), ("one", "two")] {
        let mut snapshot = scratch.snapshot(folder, target.pid());
        (snapshot.args(["--since", earlier]).finish().assert_code(1))
            .assert_stderr_has(&format!("earlier file in {earlier} is missing or damaged"));
        assert!(profiles(scratch.join(folder), "").is_empty());
    }
}

#[test]
fn a_child_whose_state_is_gone_is_said_to_include_its_parents_counts() {
    let scratch = Scratch::new();
    let script = "work 100 say up read fork work 1 say one read end join";
    let mut target = server(&scratch, &steps_program(), script);
    let first = scratch.attach(&[], target.pid());
    step(&mut target, "one");
    first.signal(Signal::SIGTERM);
    first.wait().assert_code(0);
    remove(&scratch, "out/state");
    let second = scratch.attach(&[], target.pid());
    target.finish();
    (second.wait().assert_code(0)).assert_stderr_has("its counts include its parent's");
}
