//! The kinds of counts that a window can have.

use std::fs;

use super::*;

/// The sum of the runtime's own files, in LLVM's text form.
fn of_the_runtime(scratch: &Scratch) -> String {
    let text = scratch.join("runtime.txt");
    merge(&profiles(scratch.runtime_out(), ""), &["--text"], &text);
    fs::read_to_string(text).unwrap()
}

/// A site's values come in the order of their counts, which may tie.
fn sorted(text: &str) -> Vec<Vec<&str>> {
    let functions = text.split("\n\n").map(|function| {
        let mut lines: Vec<_> = function.lines().collect();
        for values in lines.chunk_by_mut(|a, b| a.contains(':') && b.contains(':')) {
            values.sort_unstable();
        }
        lines
    });
    functions.collect()
}

#[test]
fn the_sum_of_runs_at_any_address_is_that_of_the_runtime_s_own_files() {
    let workload = |compiler| Build::new(compiler, "formats/workload.c");
    let shapes = Build::new(Compiler::Clang22, "formats/virtual_calls.cpp").pgo();
    let covered = ["-mllvm", "-pgo-block-coverage"];
    for (build, sign) in [
        (workload(Compiler::Clang22).pgo(), "twice:"),
        (
            shapes.flags(["-O1", "-mllvm", "-enable-vtable-value-profiling"]),
            "VTableTarget",
        ),
        (
            workload(Compiler::Clang22)
                .coverage()
                .flags(["-fcoverage-mcdc"]),
            "Bitmap",
        ),
        (workload(Compiler::Clang22).pgo().flags(covered), "step"),
    ] {
        let scratch = Scratch::new();
        let bucket = Bucket::in_folder(&scratch, "bucket");
        let program = build.flags(["-fPIE", "-pie"]).executable();
        // Single-byte counters do not add up in a bucket.
        for _ in 0..if sign == "step" { 1 } else { 3 } {
            run(&scratch, &bucket, &["--strict"], &steps_of(&program, "")).succeed();
        }
        let (own, (found, _)) = (of_the_runtime(&scratch), bucket.text("host", &[]));
        assert!(own.contains(sign), "{own}");
        assert_eq!(sorted(&found), sorted(&own));
        let builds = files_in(&scratch.join("bucket/v1/builds"));
        assert_eq!(builds.iter().filter(|it| it.ends_with(".build")).count(), 1);
    }
}

#[test]
fn each_raw_version_has_one_build_at_any_address() {
    for compiler in [Compiler::Clang14, Compiler::Clang18, Compiler::Clang23] {
        let scratch = Scratch::new();
        let bucket = Bucket::in_folder(&scratch, "bucket");
        let program = steps_build(compiler).coverage().flags(["-fPIE", "-pie"]);
        for script in ["work 1", "work 20"] {
            run(
                &scratch,
                &bucket,
                &[],
                &steps_of(program.executable(), script),
            )
            .succeed();
        }
        assert_eq!(files_in(&scratch.join("bucket/v1/builds")).len(), 2);
        let lines = bucket.lcov();
        assert!(lines.contains("FNDA:21,work\n"), "{compiler:?}: {lines}");
    }
}

#[test]
fn resets_forks_and_plugins_are_counted_once_across_windows() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let first = daemon(&machine, &bucket, &WINDOW);
    let script = format!(
        "work 1 open {} call 3 say up read work 10 reset work 100 close say reset read \
         fork work 1000 say child read work 10000 end join work 100000",
        plugin.display()
    );
    let mut program = machine.start(steps(&script));
    await_value(1, || bucket.calls("work", &[]));
    program.process.write_line("");
    program.process.wait_for_stdout("reset");
    await_value(111, || bucket.calls("work", &[]));
    first.end(Signal::SIGKILL);
    let second = daemon(&machine, &bucket, &WINDOW);
    program.process.write_line("");
    program.process.wait_for_stdout("child");
    await_value(1111, || bucket.calls("work", &[]));
    program.process.write_line("");
    program.process.wait().assert_code(0);
    stop(second);
    let calls = ["work", "plugin_work", "main"].map(|it| bucket.calls(it, &[]));
    assert_eq!(calls, [111_111, 3, 1]);
}

#[test]
fn a_pool_that_processes_share_is_sent_once_even_after_all_have_ended() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let build = steps_build(Compiler::Clang22).coverage();
    let program = build
        .flags(["-mllvm", "-runtime-counter-relocation"])
        .executable();
    let daemon = daemon(&machine, &bucket, &WINDOW);
    for total in [11, 22] {
        let mut command = machine.command(steps_of(&program, "work 1 fork work 10 end join"));
        command.env("LLVM_PROFILE_FILE", "%c%m.profraw").succeed();
        await_value(total, || bucket.calls("work", &[]));
        let has_manifest = |it: &String| it.starts_with("manifest");
        await_value(false, || {
            files_in(&machine.scratch.out()).iter().any(has_manifest)
        });
    }
    stop(daemon);
    assert_eq!(bucket.calls("work", &[]), 22);
}

/// Threads that add without atomics put old values back, so no exact count exists. But the windows
/// must add up to a value that the counter has had.
#[test]
fn counters_that_threads_race_for_are_not_counted_twice() {
    let scratch = Scratch::new();
    let bucket = Bucket::in_folder(&scratch, "bucket");
    let options = ["-v", "--window", "10ms"];
    let mut agent = run(&scratch, &bucket, &options, &steps("spin 4 say up read")).start();
    agent.wait_for_stdout("up");
    for _ in 0..20 {
        agent.wait_for_stderr("sent v1/windows");
    }
    agent.finish().assert_code(0);
    let (last, sent) = (calls(scratch.out(), "spin"), bucket.calls("spin", &[]));
    assert!((last..2 * last).contains(&sent), "{sent} and {last}");
}

#[test]
fn a_single_byte_counter_is_in_the_first_window_that_saw_it() {
    let scratch = Scratch::new();
    let build = steps_build(Compiler::Clang22).pgo();
    let program = build
        .flags(["-mllvm", "-pgo-function-entry-coverage"])
        .executable();
    let mut server = scratch
        .command_line(steps_of(program, "say up serve"))
        .start();
    server.wait_for_stdout("up");
    let covered = ["first", "second", "third"].map(|name| {
        let bucket = Bucket::in_folder(&scratch, name);
        let agent = scratch.attach(&["--upload", &bucket.url], server.pid());
        if name != "first" {
            server.write_line("1");
            server.wait_for_stdout("served");
        }
        agent.signal(Signal::SIGTERM);
        agent.wait().assert_code(0);
        ["main", "work"].map(|it| bucket.calls(it, &[]))
    });
    assert_eq!(covered, [[1, 0], [0, 1], [0, 0]]);
}

#[test]
fn a_kernel_s_counts_and_its_code_object_go_into_the_bucket() {
    for compiler in [Compiler::Clang22, Compiler::Clang23] {
        let program = Build::new(compiler, "classify.hip").coverage().executable();
        let scratch = Scratch::new();
        let bucket = Bucket::in_folder(&scratch, "bucket");
        for _ in 0..2 {
            run(&scratch, &bucket, &[], &scratch.on_gpu(&program)).succeed();
        }
        let objects = files_in(&scratch.out().join("objects"));
        assert_eq!(files_in(&scratch.join("bucket/v1/builds/objects")), objects);
        assert_eq!(objects.len(), 1);
        let lines = bucket.lcov();
        assert!(
            lines.contains("DA:6,256\n") && lines.contains("DA:8,200\n"),
            "{lines}"
        );
    }
}

#[test]
fn shared_counters_that_an_unfollowed_child_goes_on_with_are_sent_once() {
    require!(Need::Probes);
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let first = daemon(&machine, &bucket, &[&WINDOW[..], &["--no-trace"]].concat());
    let build = steps_build(Compiler::Clang22).coverage();
    let program = build
        .flags(["-mllvm", "-runtime-counter-relocation"])
        .executable();
    let mut command = machine.command(steps_of(
        program,
        "work 100 fork read work 5 say done read end",
    ));
    let mut target = command.env("LLVM_PROFILE_FILE", "%c%p.profraw").start();
    target.wait_for_exit();
    await_value(100, || bucket.calls("work", &[]));
    await_value(false, || {
        (files_in(&machine.scratch.out()).iter()).any(|it| it.starts_with("manifest."))
    });
    first.end(Signal::SIGTERM).assert_code(0);
    let second = daemon(&machine, &bucket, &WINDOW);
    target.write_line("");
    target.wait_for_stdout("done");
    second.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(bucket.calls("work", &[]), 105);
}
