//! What a window counts.

use std::collections::HashSet;
use std::fs;

use profdrain_tests::*;

use super::*;

#[test]
fn a_server_that_is_reloaded_in_the_window_has_the_exact_number_of_requests() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = start_server(&scratch);
        server.order("57");
        let agent = scratch.attach(&["--since-now", "--duration", "1h"], server.pid());
        server.order("100 reload 130");
        assert_clean(interrupt(agent)).assert_stderr_has("of --duration left");
        server.order("9");
        assert_eq!(calls(scratch.out(), "handle"), 230);
        assert_eq!(calls(scratch.out(), "main"), 0);

        let manifests = manifests(scratch.out());
        assert_eq!(manifests.len(), 7);
        let entries = || manifests.iter().map(|it| &it["profiles"][0]);
        let starts: HashSet<_> = entries().map(|it| it["since"].as_str().unwrap()).collect();
        assert_eq!(starts.len(), 1);
        for entry in entries() {
            assert!(entry["since"].as_str() < entry["read_at"].as_str());
            assert_eq!(entry["inherited_counts"], false);
        }
        server.0.finish().assert_code(0);
    }
}

#[test]
fn the_lines_of_calls_in_flight_at_either_end_are_true() {
    let source = fs::read_to_string(source_path("life/prefork.c")).unwrap();
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = start_server(&scratch);
        server.await_rest();
        let options = ["--since-now", "--hold-timeout", "60s"];
        let agent = scratch.attach(&options, server.pid());
        server.order("100 reload 130");
        server.await_rest();
        assert_clean(interrupt(agent));
        let report = |options: &[&str]| {
            let mut report = scratch.profdrain();
            report
                .args(["report", "out"])
                .args(options)
                .succeed()
                .stdout
        };
        let lcov = report(&["--format", "lcov"]);
        let marked = (1..).zip(source.lines());
        let marked = marked.filter_map(|(line, text)| Some((line, text.split_once("// runs ")?.1)));
        let expected: Vec<_> = marked.map(|(at, runs)| format!("DA:{at},{runs}")).collect();
        assert_eq!(expected.len(), 15);
        for line in expected {
            assert!(lcov.lines().any(|it| it == line), "no {line} in\n{lcov}");
        }
        assert!(report(&["--json"]).contains(r#""has_bounds":false"#));
    }
}

/// By default such a build merges a pool at its exit, here with what the earlier workers have left.
#[test]
fn a_build_for_pgo_has_the_windows_call_targets_and_nothing_of_its_pool() {
    let program = prefork_build().pgo().executable();
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = Prefork::start(scratch.command(&program).env_remove("LLVM_PROFILE_FILE"));
        server.order("50 reload 50");
        let agent = scratch.attach(SINCE_NOW, server.pid());
        server.order("100 reload 130");
        server.0.finish().assert_code(0);
        assert_clean(agent.wait());
        let text = scratch.join("merged.txt");
        merge(&profiles(scratch.out(), "host"), &["--text"], &text);
        let text = fs::read_to_string(text).unwrap();
        assert!(text.contains("\nget:207\nput:23\n"), "{text}");
        assert_eq!(calls(scratch.out(), "handle"), 230);
    }
}

#[test]
fn workers_that_come_and_go_during_the_attach_add_nothing_from_before() {
    let program = prefork_build().pgo().executable();
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = Prefork::start(&mut scratch.command(&program));
        for _ in 0..5 {
            server.0.write_line("churn");
            let agent = scratch.attach(&["--since-now", "--hold-timeout", "60s"], server.pid());
            server.order("40");
            server.0.wait_for_stdout("done");
            assert_clean(interrupt(agent));
            assert_eq!(calls(scratch.out(), "handle"), 40);
            fs::remove_dir_all(scratch.out()).unwrap();
        }
    }
}

#[test]
fn workers_that_share_their_counters_share_the_start_too() {
    let relocated = ["-mllvm", "-runtime-counter-relocation"];
    let program = prefork_build().coverage().flags(relocated).executable();
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut command = scratch.command(&program);
        let mut server = Prefork::start(command.env("LLVM_PROFILE_FILE", "%c%p.profraw"));
        server.order("57");
        let agent = scratch.attach(SINCE_NOW, server.pid());
        server.order("100 reload 130");
        // The last reading is then that of a worker which came in the window.
        server.0.signal(Signal::SIGKILL);
        assert_clean(agent.wait());
        assert_eq!(calls_by_file(scratch.out(), "handle"), [230]);
    }
}

#[test]
fn libraries_execs_and_resets_keep_what_ran_in_the_window() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1000 open {0} call 1000 say up read call 1 close open {0} call 20 close \
         work 1 reset work 20 reset work 20 reset fork work 300 reset work 4000 end join \
         exec work 50000 reset work 600000 say over read",
        plugin.display()
    );
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut target = start_steps(&scratch, &script);
        let agent = scratch.attach(&["--since-now", "--interval", "5ms"], target.pid());
        step(&mut target, "over");
        assert_clean(interrupt(agent));
        assert_eq!(calls_by_file(scratch.out(), "work"), [4300, 650_041]);
        assert_eq!(calls(scratch.out(), "plugin_work"), 21);
    }
}

#[test]
fn resets_before_and_after_a_parent_has_forked_often_each_keep_what_ran() {
    let children = "fork end join ".repeat(9);
    let script = format!(
        "work 9 say up read work 1 reset {children} work 20 reset work 300 reset work 4000"
    );
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let target = start_steps(&scratch, &script);
        let agent = scratch.attach(SINCE_NOW, target.pid());
        target.finish().assert_code(0);
        assert_clean(agent.wait());
        assert_eq!(calls(scratch.out(), "work"), 4321);
    }
}

#[test]
fn a_reset_that_a_probe_and_a_killed_agents_patch_both_show_is_kept_once() {
    require!(Need::CheapProbes);
    let scratch = Scratch::new();
    let target = start_steps(
        &scratch,
        "work 9 say up read work 5 reset work 5 reset work 1",
    );
    let killed = scratch.attach(&["--since-now", "--mode", "patches"], target.pid());
    killed.signal(Signal::SIGKILL);
    killed.wait();
    fs::remove_dir_all(scratch.out()).unwrap();
    let agent = scratch.attach(SINCE_NOW, target.pid());
    target.finish().assert_code(0);
    assert_clean(agent.wait());
    assert_eq!(calls(scratch.out(), "work"), 11);
}

#[test]
fn a_reset_that_nothing_holds_at_is_reported() {
    let scratch = Scratch::new();
    let mut target = start_steps(&scratch, "work 9 say up read reset work 50 say over read");
    let agent = scratch.attach(&["--since-now", "--mode", "tracer"], target.pid());
    step(&mut target, "over");
    (interrupt(agent).assert_code(1)).assert_stderr_has("a counter fell");
    assert_eq!(calls(scratch.out(), "work"), 0);
}

#[test]
fn a_lost_update_is_neither_a_reset_nor_a_huge_count() {
    let build = Build::new(Compiler::Clang22, "life/lost_update.c");
    let program = build.coverage().executable();
    for lost in ["3", "900"] {
        let scratch = Scratch::new();
        let mut target = scratch.command(&program).arg(lost).start();
        target.wait_for_stdout("up");
        scratch.snapshot("warm", target.pid()).succeed();
        let agent = scratch.attach(SINCE_NOW, target.pid());
        step(&mut target, "done");
        assert_clean(interrupt(agent));
        let mut since = scratch.snapshot("since", target.pid());
        let since = since.args(["--since", "warm"]).finish();
        // Nothing has watched for a reset between the snapshots.
        since.assert_code(1);
        let found = ["contended", "work"].map(|it| calls(scratch.out(), it));
        assert_eq!(found, [0, 7]);
    }
}

#[test]
fn what_cannot_be_subtracted_is_refused_unless_it_was_loaded_in_the_window() {
    let single_byte = ["-mllvm", "-enable-single-byte-coverage"];
    let build = steps_build(Compiler::Clang22).coverage().flags(single_byte);
    let script = "work 1 say up read fork work 0 end join spawn fork work 1 end join end join";
    let scratch = Scratch::new();
    let mut target = (scratch.command_line(steps_of(build.executable(), script))).start();
    target.wait_for_stdout("up");
    let agent = scratch.attach(SINCE_NOW, target.pid());
    target.finish().assert_code(0);
    (agent.wait().assert_code(1)).assert_stderr_has("single-byte counters");
    let manifests = manifests(scratch.out());
    let refused = manifests.iter().filter(|it| it["refused"][0].is_object());
    assert_eq!((manifests.len(), refused.count()), (4, 2));
    assert_eq!(calls_by_file(scratch.out(), "work"), [0, 1]);
}

#[test]
fn code_objects_from_before_and_from_within_have_the_windows_launches() {
    let driver = Build::new(Compiler::Clang22, "devices/driver.hip").coverage();
    let module = Build::new(Compiler::Clang22, "classify.hip").coverage();
    let scratch = Scratch::new();
    let mut command = scratch.command_line(scratch.on_gpu(driver.executable()));
    command.args("launch launch launch wait launch load".split(' '));
    command.arg(module.code_object());
    let mut target = command.args(["launch", "launch", "unload"]).start();
    target.wait_for_stdout("waiting");
    let agent = scratch.attach(&["--since-now", "--hold-timeout", "60s"], target.pid());
    target.write_line("");
    target.finish().assert_code(0);
    agent.wait().assert_code(0);
    let files = profiles(scratch.out(), "gfx").into_iter();
    let mut lanes: Vec<_> = files
        .map(|it| counters(&[it])["_Z8classifyPii"][0])
        .collect();
    lanes.sort_unstable();
    assert_eq!(lanes, [128, 256]);
}
