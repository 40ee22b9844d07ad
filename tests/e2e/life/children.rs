//! `fork`, `exec` and threads.

use profdrain_tests::*;

use super::{assert_work, with_each_user};

#[test]
fn a_forked_child_has_only_what_it_ran() {
    assert_work(
        "work 100 fork work 3 fork work 20 raise 9 end join end join work 5",
        &[3, 20, 105],
    );
}

#[test]
fn children_that_share_the_default_file_get_one_each() {
    let words = steps("fork work 1 end fork work 2 end fork work 3 end join");
    with_each_user(Some("default.profraw"), &words, |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "work"), [0, 1, 2, 3]);
        assert_eq!(calls(scratch.out(), "main"), 1);
    });
}

#[test]
fn work_before_an_exec_is_kept() {
    assert_work("work 100 fork work 3 exec work 20 end join", &[23, 100]);
    assert_work("work 1 exec work 20 exec work 300 raise 9", &[321]);
}

#[test]
fn an_exec_from_another_thread_is_followed() {
    assert_work(
        "work 1 thread work 20 exec work 300 thread exec work 4000",
        &[4321],
    );
}

#[test]
fn a_failed_exec_counts_nothing_twice() {
    assert_work("work 1 bad-exec work 20 bad-exec exec work 300", &[321]);
}

#[test]
fn vfork_and_posix_spawn_count_in_the_parent_until_the_exec() {
    assert_work("work 100 spawn work 3 end join", &[3, 100]);
    assert_work("work 100 vfork work 3 end join", &[3, 101]);
}

#[test]
fn a_process_outlives_its_first_thread() {
    assert_work("work 1 leave-first work 20", &[21]);
    assert_work("work 1 leave-first work 20 raise 9", &[21]);
    assert_work(
        "work 1 leave-first work 20 exec work 300 exec work 4000",
        &[4321],
    );
}

#[test]
fn a_process_whose_first_thread_has_ended_can_be_attached_to() {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let mut target = scratch
            .command_line(steps("work 1 leave-first say up read work 20 raise 9"))
            .start();
        target.wait_for_stdout("up");
        scratch.snapshot("before", target.pid()).succeed();
        assert_eq!(calls(scratch.join("before"), "work"), 1);
        let agent = scratch.attach(&[], target.pid());
        target.finish();
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 21);
    }
}

#[test]
fn busy_threads_do_not_hide_the_end() {
    assert_work("work 4 spin 3 _exit", &[4]);
    assert_work("work 4 spin 3 thread raise 9", &[4]);
}

#[test]
fn descendants_are_followed_through_shells() {
    let script = format!(
        "{0} work 1; ({0} work 20 raise 9) | cat; sh -c 'exec {0} work 300'",
        steps_program().display()
    );
    with_each_user(
        None,
        &["sh".into(), "-c".into(), script.into()],
        |scratch| {
            assert_eq!(calls_by_file(scratch.out(), "work"), [1, 20, 300]);
        },
    );
}

#[test]
fn wait_follows_a_daemon_to_its_end() {
    let scratch = Scratch::new();
    let mut run = scratch
        .profdrain_run_with(
            &["--wait", "-v"],
            steps("work 1 fork setsid fork read work 20 end end exit 4"),
        )
        .start();
    run.wait_for_stderr("exited with status 4");
    run.finish().assert_code(4);
    assert_eq!(calls_by_file(scratch.out(), "work"), [0, 1, 20]);
}

#[test]
fn without_wait_a_survivor_is_read_and_left_running() {
    let scratch = Scratch::new();
    // The shell ends when the survivor has said `up`, and `cat` passes on what it says later.
    let script = r#"exec 3<&0; ("$0" work 20 say up read say alive <&3 &) | (exec 4<&0; read up; cat <&4 &)"#;
    let mut run = scratch
        .profdrain_run(["sh", "-c", script])
        .arg(steps_program())
        .start();
    assert!(run.wait_for_exit().success());
    run.wait_for_stderr("outlives the command");
    assert_eq!(calls(scratch.out(), "work"), 20);
    run.write_line("");
    run.wait_for_stdout("alive");
}

#[test]
fn attach_follows_old_and_new_children_and_marks_inherited_counts() {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let script = "work 100 fork work 3 say up read end join fork work 20 end join";
        let mut parent = scratch.command_line(steps(script)).start();
        parent.wait_for_stdout("up");
        let agent = scratch.attach(&[], parent.pid());
        parent.finish().assert_code(0);
        agent
            .wait()
            .assert_code(0)
            .assert_stderr_has("was forked before profdrain came");
        assert_eq!(calls_by_file(scratch.out(), "work"), [20, 100, 103]);
        for manifest in manifests(scratch.out()) {
            let profile = &manifest["profiles"][0];
            let work =
                counters(&[scratch.out().join(profile["file"].as_str().unwrap())])["work"][0];
            assert_eq!(profile["inherited_counts"], work == 103);
        }
    }
}

#[test]
fn python_workers_that_leave_by_os_exit_are_counted() {
    let python = tool(Toolchain::Python, "python");
    let script = include_str!("../../programs/life/workers.py");
    let extension = plugin_build(Compiler::Clang22).shared_library();
    let words = [python.into(), "-c".into(), script.into(), extension.into()];
    with_each_user(None, &words, |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [1, 10, 20, 30]);
    });
}

#[test]
fn a_child_keeps_single_byte_counters_as_they_are() {
    let flags = ["-mllvm", "-enable-single-byte-coverage"];
    let program = steps_build(Compiler::Clang22)
        .coverage()
        .flags(flags)
        .executable();
    with_each_user(
        None,
        &steps_of(program, "fork work 3 raise 9 end join"),
        |scratch| {
            assert_eq!(calls_by_file(scratch.out(), "work"), [0, 1]);
            assert_eq!(calls_by_file(scratch.out(), "main"), [1, 1]);
        },
    );
}

/// The tracer would turn such a child down before anything looks at it.
#[test]
fn attach_passes_over_a_child_that_has_ended() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let script = "work 3 fork raise 9 end outlive say up read";
    let mut target = scratch.command_line(steps(script)).start();
    target.wait_for_stdout("up");
    let agent = scratch.attach(&["--no-trace"], target.pid());
    target.finish().assert_code(0);
    agent.wait().assert_code(0);
    assert_eq!(calls_by_file(scratch.out(), "work"), [3]);
}

#[test]
fn attach_succeeds_while_descendants_come_and_go() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let script = "for lane in 1 2 3 4; do while :; do env true; done & done; echo up; wait";
        let mut shell = scratch.command("sh").args(["-c", script]).start();
        shell.wait_for_stdout("up");
        let untraced = (Need::Probes.is_met() && scratch.user() == User::Current)
            .then_some(&["--force", "--no-trace"][..]);
        for options in [&["--force"][..]].into_iter().chain(untraced) {
            for _ in 0..15 {
                let agent = scratch.attach(options, shell.pid());
                agent.signal(Signal::SIGTERM);
                agent.wait().assert_code(0);
            }
        }
    }
}

#[test]
fn a_parent_that_forks_often_and_its_children_are_each_counted_once() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let load = format!("open {} call 1 close", plugin.display());
    let children = "fork work 2 end join ".repeat(8);
    let words = steps(&format!(
        "work 5 {load} {children} fork reset work 8 {load} end join fork work 1 exec work 2 end \
         join {load} {load} work 5 exec work 20 {load}"
    ));
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let run = (scratch.profdrain_run_with(&["-v", "--strict"], &words)).succeed();
        let had_probes = run.stderr.contains("holding with probes");
        assert_eq!(run.stderr.contains("forks often"), had_probes, "{run}");
        let files = profiles(scratch.out(), "host.steps");
        let mut work = Vec::from_iter(files.chunks(1).map(|file| counters(file)["work"][0]));
        work.sort_unstable();
        assert_eq!(work, [2, 2, 2, 2, 2, 2, 2, 2, 3, 8, 30]);
        assert_eq!(calls(scratch.out(), "plugin_work"), 5);
    }
}
