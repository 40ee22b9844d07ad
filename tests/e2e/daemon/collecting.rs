//! Finding processes, and counting each once.

use std::os::unix::fs::PermissionsExt;

use profdrain_tests::*;
use serde_json::json;

use super::{await_following, show_to_start_probes, static_steps, stop, work_by_file};

#[test]
fn old_new_contained_and_gpu_processes_are_collected_when_killed() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let out = machine.scratch.out();
    let old = machine.start(steps("work 1 say up read"));
    let daemon = machine.daemon(&[]);
    let new = machine.start(steps("work 20 say up read"));

    let nested = [
        "unshare",
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
    ];
    let script =
        r#"mount -t tmpfs none /mnt && cp "$0" /mnt/boxed && exec /mnt/boxed work 300 say up read"#;
    let mut contained = machine.start(
        nested
            .into_iter()
            .chain([script, steps_program().to_str().unwrap()]),
    );
    contained.outer_pid = child_of(contained.outer_pid);
    let pid = contained.pid();

    let classify = Build::new(Compiler::Clang22, "life/classify_then.hip")
        .coverage()
        .link("-lpthread")
        .executable();
    let mut hip = machine
        .command(machine.scratch.on_gpu(classify))
        .env("ENDING", "a line of input")
        .start();
    hip.wait_for_stdout("sum 166");

    for target in [old, new, contained, Inside::new(hip)] {
        await_following(&machine, &target);
        target.end(Signal::SIGKILL);
    }
    stop(daemon);
    assert_eq!(calls_by_file(&out, "work"), [1, 20, 300]);
    assert_eq!(
        counters(&profiles(&out, "gfx"))["_Z8classifyPii"],
        [128, 28, 34]
    );
    let manifests = manifests(&out);
    assert!(
        manifests
            .iter()
            .all(|manifest| manifest["end"]["signal"] == 9),
        "{manifests:#?}"
    );
    let boxed = &manifests
        .iter()
        .find(|manifest| manifest["process"]["name"] == "boxed")
        .unwrap()["process"];
    assert_eq!(
        json!([boxed["pid"], boxed["namespace_pid"]]),
        json!([pid, 1])
    );
    assert!(boxed["cgroup"].as_str().unwrap().starts_with('/'));
    for path in [
        out.clone(),
        out.join("objects"),
        profiles(&out, "").remove(0),
    ] {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn a_daemon_that_is_killed_and_restarted_leaves_the_same_totals() {
    require!(Need::HoldAtStart);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1000 fork work 1 open {0} call 5 close say up serve open {0} call 60 end join",
        plugin.display()
    );
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["-v", "--interval", "20ms"]);
    let mut target = machine.start(steps(&script));
    target.request(20);
    // The child's state is written before the file that rests on it.
    while calls_by_file(machine.scratch.out(), "work") != [21, 1000] {
        daemon.process.wait_for_stderr("wrote manifest");
    }
    daemon.end(Signal::SIGKILL);
    target.request(300);
    let daemon = machine.daemon(&[]);
    target.request(4000);
    target.process.finish().assert_code(0);
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [1000, 4321]);
    assert_eq!(calls_by_file(machine.scratch.out(), "plugin_work"), [65]);
}

#[test]
fn sigterm_takes_a_last_reading_and_releases_every_target() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let mut target = machine.start(steps("work 7 say up serve"));
    await_following(&machine, &target);
    assert!(target.is_traced());
    stop(daemon);
    assert!(!target.is_traced());
    assert_eq!(calls(machine.scratch.out(), "work"), 7);
    target.request(1);
}

#[test]
fn a_plain_process_is_traced_only_once_it_loads_an_instrumented_library() {
    require!(Need::HoldAtStart);
    let plain = steps_build(Compiler::Clang22)
        .flags(["-DNO_RUNTIME"])
        .executable();
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    // The image in the middle is plain again, and the last loads the same library as the first.
    let script = format!(
        "say up read open {0} call 1 say loaded read exec say plain read exec open {0} call 20 close open {0} call 300 raise 9",
        plugin.display()
    );
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let mut target = machine.start(steps_of(plain, &script));
    for (is_traced, next) in [(false, "loaded"), (true, "plain")] {
        assert_eq!(target.is_traced(), is_traced);
        target.process.write_line("");
        target.process.wait_for_stdout(next);
    }
    assert!(!target.is_traced());
    target.process.finish();
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "plugin_work"), [321]);
}

#[test]
fn a_gpu_program_is_traced_only_once_it_loads_instrumented_code() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let classify = Build::new(Compiler::Clang22, "life/classify_then.hip").link("-lpthread");
    let on_device = ["-Xarch_device", "-fprofile-instr-generate"];
    // Before that, probes are absent or too slow to link for each such program.
    let is_always_traced = !is_linux_from(6, 10);
    for (build, is_traced) in [
        (classify.clone(), is_always_traced),
        (classify.flags(on_device), true),
    ] {
        let mut hip = machine
            .command(machine.scratch.on_gpu(build.executable()))
            .env("ENDING", "a line of input")
            .start();
        hip.wait_for_stdout("sum 166");
        let hip = Inside::new(hip);
        await_following(&machine, &hip);
        assert_eq!(hip.is_traced(), is_traced);
        hip.end(Signal::SIGKILL);
    }
    stop(daemon);
    assert_eq!(profiles(machine.scratch.out(), "").len(), 1);
    assert_eq!(
        counters(&profiles(machine.scratch.out(), "gfx"))["_Z8classifyPii"],
        [128, 28, 34]
    );
}

#[test]
fn a_process_outside_the_daemons_namespace_is_left_alone() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let daemon = machine.daemon(&["--hold-timeout", "1min"]);
    // A stopped daemon would keep whatever it held for longer than the harness waits.
    daemon.signal(Signal::SIGSTOP);
    machine
        .scratch
        .command_line(steps("work 1 exec work 2 exec work 3 exec work 4"))
        .succeed();
    daemon.signal(Signal::SIGCONT);
    assert_eq!(machine.status()["missed"], 0);
    stop(daemon);
    assert!(profiles(machine.scratch.out(), "").is_empty());
}

#[test]
fn without_the_tracer_exits_are_still_collected() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let linked_statically = static_steps(&machine);
    let _known = show_to_start_probes(&machine, &linked_statically);
    let daemon = machine.daemon(&["--no-trace"]);
    let target = machine.start(steps("work 1 say up read exec work 20 _exit"));
    assert!(!target.is_traced());
    target.process.finish().assert_code(0);
    machine
        .command(steps_of(linked_statically, "work 300"))
        .succeed();
    stop(daemon);
    assert_eq!(work_by_file(&machine), [21, 300]);
}

#[test]
fn a_process_that_ends_before_it_can_be_held_is_counted_as_missed() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["-v", "--no-hold-at-start"]);
    let lasting = machine.start(steps("work 7 say up read"));
    daemon.process.wait_for_stderr("wrote manifest");
    lasting.end(Signal::SIGKILL);

    daemon.signal(Signal::SIGSTOP);
    machine.command(steps("work 1000")).succeed();
    daemon.signal(Signal::SIGCONT);
    daemon
        .process
        .wait_for_stderr("ended before it could be held");
    assert_eq!(machine.status()["missed"], 1);
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [7]);
}

#[test]
fn a_server_that_forks_all_the_time_does_not_keep_it_from_being_ready() {
    require!(Need::CheapProbes);
    let machine = Machine::new();
    let server = machine.start(steps("work 3 say up breed"));
    let _daemon = machine.daemon(&["--no-trace"]);
    let status = machine.status();
    let mut followed = status["followed"].as_array().unwrap().iter();
    assert!(followed.any(|it| it["process"]["pid"] == server.pid()));
}

#[test]
fn a_command_line_is_recorded_only_if_asked_and_a_label_always() {
    require!(Need::Ebpf);
    let script = "work 1 say up read";
    for (options, is_asked) in [
        (&[][..], false),
        (&["--command-lines"], true),
        (&["--config", "asks.toml"], true),
    ] {
        let machine = Machine::new();
        std::fs::write(machine.scratch.join("asks.toml"), "command_lines = true").unwrap();
        let labelled = ["env", "PROFDRAIN_LABEL=nightly"].map(Into::into);
        let _target = machine.start(labelled.into_iter().chain(steps(script)));
        stop(machine.daemon(options));
        let process = &manifest(machine.scratch.out())["process"];
        assert_eq!(process["label"], "nightly");
        let words = process.get("command_line").map(|it| it[2].clone());
        assert_eq!(words, is_asked.then(|| "1".into()));
    }
}

#[test]
fn a_crowd_that_was_there_first_is_read_and_followed() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let script = |times| steps(&format!("work {times} say up read work 100 say again read"));
    let mut crowd: Vec<_> = (1..=24).map(|it| machine.start(script(it))).collect();
    let daemon = machine.daemon(&[]);
    let started = std::time::Instant::now();
    while work_by_file(&machine) != Vec::from_iter(1..=24) {
        assert!(started.elapsed() < deadline(), "{}", machine.status());
    }
    for target in &mut crowd {
        target.process.write_line("");
        target.process.wait_for_stdout("again");
    }
    crowd
        .into_iter()
        .for_each(|it| drop(it.end(Signal::SIGKILL)));
    stop(daemon);
    assert_eq!(work_by_file(&machine), Vec::from_iter(101..=124));
}
