//! Real ROCm, and the kernel of `classify.hip`.

use std::path::Path;

use profdrain_tests::*;
use serde_json::json;

const KERNEL: &str = "_Z8classifyPii";
/// The lanes that enter, that return early, and that take the first branch.
const COUNTS: [u64; 3] = [128, 28, 34];

fn classify() -> Build {
    Build::new(Compiler::Clang22, "classify.hip").coverage()
}

fn classify_then() -> Build {
    Build::new(Compiler::Clang22, "life/classify_then.hip")
        .coverage()
        .link("-lpthread")
}

#[track_caller]
fn assert_kernel_counted(folder: impl AsRef<Path>) {
    assert_eq!(counters(&profiles(folder, &gpu_arch()))[KERNEL], COUNTS);
}

/// The program, once it has launched its kernel and waits for a line.
fn launched(scratch: &Scratch) -> Process {
    let mut command = scratch.command_line(scratch.on_gpu(classify_then().executable()));
    let mut target = command.env("ENDING", "a line of input").start();
    target.wait_for_stdout("sum 166");
    target
}

#[test]
fn run_puts_the_counts_on_the_kernels_lines() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let finished = scratch
            .profdrain_run(scratch.on_gpu(classify().executable()))
            .succeed();
        assert_eq!(finished.stdout, "sum 166\n");
        assert_kernel_counted(scratch.out());
        assert_eq!(calls(scratch.out(), "main"), 1);

        let both = profiles(scratch.out(), "");
        assert_eq!(both.len(), 2);
        let device = profile_entry(scratch.out(), "gfx");
        let object = scratch
            .out()
            .join(device["module"]["object"].as_str().unwrap());
        let lines = line_counts(&object, &both, "classify.hip");
        assert_eq!(
            (lines.at("if (i >= n)"), lines.at("if (i % 3 == 0)")),
            (128, 100)
        );
    }
}

#[test]
fn every_ending_keeps_the_counts_and_the_status() {
    let endings = [
        ("return", 0, json!({"how": "exited", "code": 0})),
        ("exit in a thread", 5, json!({"how": "exited", "code": 5})),
        ("_exit", 6, json!({"how": "exited", "code": 6})),
        (
            "abort",
            134,
            json!({"how": "signaled", "signal": 6, "core_dumped": false}),
        ),
        (
            "segfault",
            139,
            json!({"how": "signaled", "signal": 11, "core_dumped": false}),
        ),
        (
            "SIGTERM",
            143,
            json!({"how": "signaled", "signal": 15, "core_dumped": false}),
        ),
        (
            "SIGKILL",
            137,
            json!({"how": "signaled", "signal": 9, "core_dumped": false}),
        ),
    ];
    for user in each_user() {
        for (ending, status, end) in &endings {
            let scratch = Scratch::for_user(user);
            let mut run = scratch.profdrain_run(scratch.on_gpu(classify_then().executable()));
            run.env("ENDING", ending).finish().assert_code(*status);
            assert_kernel_counted(scratch.out());
            assert_eq!(calls(scratch.out(), "main"), 1, "{ending}");
            let mut recorded = manifest(scratch.out())["end"].take();
            // Whether a core is dumped is the machine's setting.
            recorded
                .get_mut("core_dumped")
                .into_iter()
                .for_each(|dumped| *dumped = json!(false));
            assert_eq!(&recorded, end);
        }
    }
}

#[test]
fn attach_finds_kernels_that_were_launched_before_it() {
    for user in each_user() {
        for is_killed in [false, true] {
            let scratch = Scratch::for_user(user);
            let target = launched(&scratch);
            let agent = scratch.attach(&[], target.pid());
            if is_killed {
                target.signal(Signal::SIGKILL);
            }
            assert_eq!(target.finish().status.success(), !is_killed);
            agent.wait().assert_code(0);
            assert_kernel_counted(scratch.out());
            let reason = &profile_entry(scratch.out(), "gfx")["reason"];
            assert_eq!(reason, if is_killed { "end" } else { "unload" });
        }
    }
}

#[test]
fn snapshot_gives_the_counts_so_far_and_marks_that_they_may_lag() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let target = launched(&scratch);
        scratch.snapshot("out", target.pid()).succeed();
        assert_kernel_counted(scratch.out());
        assert_eq!(profile_entry(scratch.out(), "gfx")["may_lag"], true);
        assert_eq!(profile_entry(scratch.out(), "host")["may_lag"], false);
        target.finish().assert_code(0);
    }
}

#[test]
fn rocm_is_found_when_it_is_loaded_later() {
    let loader = Build::new(Compiler::Clang22, "life/call_main.c")
        .link("-ldl")
        .executable();
    let library = classify().shared_library();
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch
            .profdrain_run(scratch.on_gpu(&loader))
            .arg(&library)
            .succeed();
        assert_kernel_counted(scratch.out());

        let scratch = Scratch::for_user(user);
        let mut target = scratch
            .command_line(scratch.on_gpu(&loader))
            .arg(&library)
            .start();
        target.wait_for_stdout("waiting");
        let agent = scratch.attach(&["--force"], target.pid());
        target.finish().assert_code(0);
        agent.wait().assert_code(0);
        assert_kernel_counted(scratch.out());
    }
}

#[test]
fn the_exit_and_unload_probes_fire() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    scratch
        .profdrain_run_with(
            &["--mode", "probes"],
            scratch.on_gpu(classify().executable()),
        )
        .succeed();
    assert_eq!(
        profile_entry(scratch.out(), "host")["reasons"],
        json!(["exit", "end"])
    );
    let device = profile_entry(scratch.out(), "gfx");
    assert_eq!(device["reasons"], json!(["exit", "unload"]));
    assert_eq!(device["may_lag"], true);
}

#[test]
fn hsa_shut_down_with_a_loaded_code_object_is_collected() {
    let program = Build::new(Compiler::Clang22, "plain_hsa.c")
        .hsa(rocm())
        .executable();
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        scratch
            .profdrain_run(scratch.on_gpu(&program))
            .arg(classify().code_object())
            .succeed();
        assert_kernel_counted(scratch.out());
        let device = profile_entry(scratch.out(), "gfx");
        assert_eq!(device["reasons"], json!(["hsa_shut_down"]));
        assert_eq!(device["incomplete"], json!(null));
    }
}

#[test]
fn the_tracer_alone_collects_a_killed_program() {
    let scratch = Scratch::new();
    let mut run = scratch.profdrain_run_with(
        &["--mode", "tracer"],
        scratch.on_gpu(classify_then().executable()),
    );
    run.env("ENDING", "SIGKILL").finish().assert_code(137);
    assert_kernel_counted(scratch.out());
}

#[test]
fn a_program_that_launches_nothing_gives_only_a_host_file() {
    let build = Build::new(Compiler::Clang22, "life/no_launch.hip").coverage();
    let program = build.executable();
    let check = |scratch: Scratch, words: Vec<std::ffi::OsString>, gpus: &str, why: &str| {
        let finished = scratch
            .profdrain_run_with(&["-v"], words)
            .succeed()
            .assert_stderr_has(why);
        assert_eq!(finished.stdout, format!("{gpus} GPUs\n"));
        assert_eq!(
            finished.stderr.contains("no GPU agents present"),
            gpus == "0",
            "{finished}"
        );
        assert_eq!(calls(scratch.out(), "main"), 1);
        assert_eq!(profiles(scratch.out(), "").len(), 1);
    };
    let scratch = Scratch::new();
    let words = scratch.on_soft_gpu(&[], &program);
    check(scratch, words, "1", "no loaded segments");
    let scratch = Scratch::new();
    let words = scratch.on_soft_gpu(&["--gpus", "0"], build.rocm(ROCM_FOR_NO_GPU).executable());
    check(scratch, words, "0", "no GPU agents present");
    if !Path::new("/dev/kfd").exists() {
        check(
            Scratch::new(),
            vec![program.into()],
            "0",
            "no GPU agents present",
        );
    }
}
