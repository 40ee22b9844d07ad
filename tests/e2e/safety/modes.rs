//! The choice of mode, and breakpoints, the tracer alone and the probes alone.

use profdrain_tests::{Need, Signal, require};

use super::*;

#[test]
fn without_privileges_patches_are_chosen_quietly() {
    let scratch = Scratch::for_user(User::Nobody);
    let target = words(puppet(), &["work=3", &plugin(), &plugin()]);
    let quiet = scratch.profdrain_run(&target).succeed();
    assert!(!quiet.stderr.contains("warning"), "{quiet}");
    assert_eq!(calls(scratch.out(), "work"), 3);
    assert_eq!(calls(scratch.out(), "plugin_work"), 2);

    let verbose = scratch.profdrain_run_with(&["-v"], &target).succeed();
    verbose.assert_stderr_has("holding with patches");
}

#[test]
fn a_flag_forces_each_mechanism() {
    require!(Need::Probes);
    for mode in ["probes", "patches", "breakpoints"] {
        let scratch = Scratch::new();
        let target = words(puppet(), &[&plugin()]);
        let run = scratch
            .profdrain_run_with(&["-v", "--mode", mode], target)
            .succeed();
        run.assert_stderr_has(&format!("holding with {mode}"));
        assert_eq!(calls(scratch.out(), "plugin_work"), 1);
    }
    let scratch = Scratch::for_user(User::Nobody);
    let run = scratch
        .profdrain_run_with(&["--mode", "probes"], ["true"])
        .finish();
    run.assert_code(125).assert_stderr_has("needs root");
}

#[test]
fn a_new_thread_is_held_at_its_first_unload() {
    for (scratch, options) in each_mechanism() {
        let word = plugin().replacen("plugin", "plugin-in-thread", 1);
        scratch
            .profdrain_run_with(options, words(puppet(), &[word.as_str(); 20]))
            .succeed();
        assert_eq!(calls(scratch.out(), "plugin_work"), 20);
    }
}

#[test]
fn four_breakpoints_serve_a_hip_program_that_merges_a_pool() {
    require!(Need::PerfEvents);
    let scratch = Scratch::for_user(User::Nobody);
    let program = Build::new(Compiler::Clang22, "classify.hip")
        .coverage()
        .executable();
    let mut command = scratch.profdrain_run_with(&["--no-patch"], scratch.on_gpu(program));
    let run = command
        .env("LLVM_PROFILE_FILE", "pool-%m.profraw")
        .succeed();
    assert!(!run.stderr.contains("warning"), "{run}");
    let device = counters(&profiles(scratch.out(), "gfx"));
    assert_eq!(device["_Z8classifyPii"], [128, 28, 34]);
}

#[test]
fn without_patches_and_breakpoints_the_tracer_collects_and_says_what_it_misses() {
    let scratch = Scratch::for_user(User::Nobody);
    let forbid = Build::new(Compiler::Clang22, "safety/forbid.c")
        .flags(["-DPERF"])
        .executable();
    let mut command = scratch.command(forbid);
    command
        .arg(scratch.profdrain_path())
        .args(["run", "--no-patch"])
        .args(patience(&[]))
        .args(["-o", "out", "--"]);
    let run = command
        .args(words(puppet(), &["work=3", "exit=7"]))
        .finish();
    run.assert_code(7)
        .assert_stderr_has("misses what it unloads")
        .assert_stderr_has("forbids breakpoints");
    assert_eq!(calls(scratch.out(), "work"), 3);
}

#[test]
fn no_trace_leaves_the_tracer_free_and_collects_exit_and_dlclose() {
    require!(Need::Probes);
    for (end, worked) in [("exit=3", 5), ("_exit=3", 4)] {
        let scratch = Scratch::new();
        let mut target = start_puppet(&scratch);
        let agent = attach(&scratch, &["--no-trace"], &target);
        assert_eq!(status(target.pid()).tracerpid, 0);
        target.write_line(&format!("work=4 work-at-exit {} {end}", plugin()));
        target.wait_for_exit();
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), worked);
        assert_eq!(calls(scratch.out(), "plugin_work"), 1);
        assert_eq!(manifests(scratch.out())[0]["end"]["code"], 3);
    }
}

#[test]
fn no_trace_follows_a_process_that_another_tracer_holds() {
    require!(Need::Probes);
    let (first, second) = (Scratch::new(), Scratch::new());
    let mut target = start_puppet(&first);
    let _tracer = attach(&first, &["--mode", "tracer"], &target);
    let refused = attach_command(&second, &[], target.pid()).finish();
    refused.assert_code(1).assert_stderr_has("--no-trace");
    let agent = attach(&second, &["--no-trace"], &target);
    tell(&mut target, "work=2");
    target.finish().assert_code(0);
    agent.wait().assert_code(0);
    assert_eq!(calls(second.out(), "work"), 2);
}

#[test]
fn no_trace_goes_on_through_scripts_and_static_programs() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let fixed = puppet_build()
        .flags(["-static", "-Wl,--no-warnings", "-fuse-ld=lld"])
        .executable();
    let text = format!(
        "#!/bin/sh\nexec {} work=2 {} exec={}\n",
        puppet().display(),
        plugin(),
        fixed.display()
    );
    fs::write(scratch.join("text"), text).unwrap();
    let script = scratch.copy(scratch.join("text"), "script");
    let mut run = scratch
        .profdrain_run_with(&["--no-trace"], [script])
        .start();
    run.write_line("work=5 work-at-exit exit=9");
    let run = run.finish().assert_code(9);
    assert!(!run.stderr.contains("warning"), "{run}");
    assert_eq!(calls(scratch.out(), "work"), 8);
    assert_eq!(calls(scratch.out(), "plugin_work"), 1);
}

/// Where probes are perf events, each agent's are opened and closed under locks that the others'
/// held threads keep taken.
#[test]
fn agents_with_probes_do_not_stall_each_other() {
    require!(Need::Probes);
    let again = format!("exec={}", puppet().display());
    let lane = |options: &[&str]| {
        for _ in 0..3 {
            let scratch = Scratch::new();
            let target = words(puppet(), &["work=2", &plugin(), &again]);
            // A stall lasts for any timeout, and three agents on a busy core can outlast the default.
            let options = [options, &["--hold-timeout", "60s"]].concat();
            let mut run = scratch.profdrain_run_with(&options, target).start();
            run.write_line(&format!("work=3 {} exit=0", plugin()));
            let run = run.finish().assert_code(0);
            assert!(!run.stderr.contains("warning"), "{run}");
            assert_eq!(calls(scratch.out(), "work"), 5);
            assert_eq!(calls(scratch.out(), "plugin_work"), 2);
        }
    };
    std::thread::scope(|lanes| {
        lanes.spawn(|| lane(&["--no-trace"]));
        lanes.spawn(|| lane(&["--no-trace"]));
        lane(&["--strict", "--mode", "probes"]);
    });
}

#[test]
fn no_trace_notices_an_exec_whose_old_memory_lives_on() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let mut run = scratch
        .profdrain_run_with(&["--no-trace"], [puppet()])
        .start();
    tell(&mut run, "work=2");
    let borrower = ask(&mut run, "lend-memory");
    run.write_line(&format!("exec={}", puppet().display()));
    // What is written before the exec may be read before it, and be lost.
    let stat = || {
        procfs::process::Process::new(borrower)
            .unwrap()
            .stat()
            .unwrap()
    };
    let vector_of = |pid| procfs::process::Process::new(pid).unwrap().auxv().ok();
    eventually("it has called exec", || {
        vector_of(stat().ppid) != vector_of(borrower)
    });
    tell(&mut run, "work=3");
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(borrower), Signal::SIGKILL).unwrap();
    eventually("the old memory is gone", || stat().state == 'Z');
    tell(&mut run, &plugin());
    let run = run.finish().assert_code(0);
    // The one warning is of the borrower.
    assert_eq!(run.stderr.matches("warning").count(), 1, "{run}");
    run.assert_stderr_has("a child that was not followed");
    assert_eq!(calls(scratch.out(), "work"), 5);
}

#[test]
fn no_trace_collects_device_unloads() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = Build::new(Compiler::Clang22, "classify.hip")
        .coverage()
        .executable();
    scratch
        .profdrain_run_with(&["--no-trace"], scratch.on_gpu(program))
        .succeed();
    let device = counters(&profiles(scratch.out(), "gfx"));
    assert_eq!(device["_Z8classifyPii"], [128, 28, 34]);
}

#[test]
fn under_no_trace_a_killed_target_leaves_its_last_reading_marked() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let mut target = start_puppet(&scratch);
    tell(&mut target, "work=6");
    let agent = attach(&scratch, &["--no-trace"], &target);
    tell(&mut target, "work=1");
    target.signal(Signal::SIGKILL);
    agent
        .wait()
        .assert_code(1)
        .assert_stderr_has("its file has the reading of");
    assert_eq!(calls(scratch.out(), "work"), 6);
    let manifest = &manifests(scratch.out())[0];
    assert!(manifest["profiles"][0]["incomplete"].is_string());
    assert_eq!(manifest["end"]["signal"], libc::SIGKILL);
}
