//! Ways in which code objects come and go.

use std::fs;

use profdrain_tests::Compiler::{Clang22, Clang23};
use profdrain_tests::{
    Build, Need, ROCM_5_ARCH, RawProfile, Scratch, Start, Toolchain, both_users, manifest,
    profiles, require, write_code_objects,
};

use super::*;

#[test]
fn a_module_is_collected_when_it_is_unloaded() {
    for compiler in COMPILERS {
        let object = classify(compiler).coverage().code_object();
        for load in ["load", "load-data"] {
            let scratch = Scratch::new();
            scratch.copy(&object, "a.hsaco");
            let script = format!("{load} a.hsaco launch launch unload kill");
            run(&scratch, loader(), &script).finish().assert_code(137);
            assert_eq!(
                device_counters(&scratch)[KERNEL],
                launches(2),
                "{compiler:?} {load}"
            );
            assert!(fs::read(&saved_objects(&scratch)[0]).unwrap() == fs::read(&object).unwrap());
        }
    }
}

#[test]
fn a_module_that_is_loaded_again_is_summed() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        scratch.copy(classify(compiler).coverage().code_object(), "a.hsaco");
        let script = "load a.hsaco launch unload load-data a.hsaco launch launch unload \
                      load a.hsaco launch load a.hsaco launch";
        run(&scratch, loader(), script).succeed();
        assert_eq!(
            device_counters(&scratch)[KERNEL],
            launches(5),
            "{compiler:?}"
        );
        assert_eq!(saved_objects(&scratch).len(), 1);
    }
}

/// Only the loaded image is left to say where the counters are and which version they have.
#[test]
fn a_buffer_freed_before_the_agent_came_is_not_needed() {
    for compiler in COMPILERS {
        let pgo = classify(compiler)
            .pgo()
            .flags(["-mllvm", "-pgo-instrument-entry"]);
        let mcdc = classify(compiler).coverage().flags(["-fcoverage-mcdc"]);
        for build in [classify(compiler).coverage(), mcdc, pgo] {
            let (scratch, followed) = (Scratch::new(), Scratch::new());
            let object = build.code_object();
            let mut command = scratch.command_line(scratch.on_gpu(loader()));
            let mut target = command
                .arg("load-data")
                .arg(&object)
                .args(["launch", "wait"])
                .start();
            target.wait_for_stdout("waiting");
            let mut snapshot = scratch.profdrain();
            snapshot
                .args(["snapshot", "-o", "out", &target.pid().to_string()])
                .succeed();
            let profile = RawProfile::read(only_profile(scratch.out(), "gfx"));
            assert_eq!(profile.function(KERNEL).counters[0], 128);

            run(&followed, loader(), "load")
                .arg(&object)
                .arg("launch")
                .succeed();
            assert_eq!(
                profile,
                RawProfile::read(only_profile(followed.out(), "gfx"))
            );
        }
    }
}

#[test]
fn two_identical_gpus_are_both_counted() {
    for compiler in COMPILERS {
        let program = driver(compiler).coverage().executable();
        for (script, times) in [("launch device 1 launch launch", 3), ("device 1 launch", 1)] {
            let scratch = Scratch::new();
            let mut run = patient_run(&scratch, scratch.on_soft_gpu(&["--gpus", "2"], &program));
            run.args(script.split(' ')).succeed();
            assert_eq!(
                device_counters(&scratch)[KERNEL],
                launches(times),
                "{compiler:?}"
            );
        }
    }
}

#[test]
fn a_forked_child_that_is_first_to_use_the_gpu_is_collected() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        run(
            &scratch,
            driver(compiler).coverage().executable(),
            "fork launch",
        )
        .succeed();
        assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    }
}

#[test]
fn several_processes_merge_into_their_sum() {
    let scratch = Scratch::new();
    let mut run = patient_run(
        &scratch,
        [
            "sh",
            "-c",
            r#""$@" launch & "$@" launch launch; wait"#,
            "sh",
        ],
    );
    run.args(scratch.on_gpu(driver(Clang22).coverage().executable()))
        .succeed();
    assert_eq!(device_counters(&scratch)[KERNEL], launches(3));
}

#[test]
fn a_thousand_code_objects_each_get_their_file() {
    let scratch = Scratch::new();
    write_code_objects(1000, scratch.path());
    let script: String = (0..1000)
        .map(|index| format!("load {index}.hsaco launch "))
        .collect();
    run(&scratch, loader(), &(script + "kill"))
        .finish()
        .assert_code(137);
    let files = profiles(scratch.out(), "gfx");
    assert_eq!([files.len(), saved_objects(&scratch).len()], [1000; 2]);
    for file in files {
        assert_eq!(
            RawProfile::read(file).function(KERNEL).counters,
            launches(1)
        );
    }
}

#[test]
fn the_stripped_runtime_of_rocm_5_is_followed() {
    require!(Need::Toolchain(Toolchain::Rocm5));
    let program = Build::new(Clang22, "plain_hsa.c").hsa(Toolchain::Rocm5);
    for (compiler, user) in COMPILERS
        .into_iter()
        .flat_map(|it| both_users().map(|user| (it, user)))
    {
        let scratch = Scratch::for_user(user);
        let words = scratch.on_soft_gpu(&["--arch", ROCM_5_ARCH], program.executable());
        let kernel = classify(compiler).arch(ROCM_5_ARCH).coverage();
        patient_run(&scratch, words)
            .arg(kernel.code_object())
            .succeed();
        assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    }
}

#[test]
fn an_unknown_raw_version_costs_one_code_object() {
    let scratch = Scratch::new();
    let mut object = fs::read(classify(Clang23).pgo().code_object()).unwrap();
    let word = 0x0100_0000_0000_000b_u64.to_le_bytes();
    let at = (0..object.len())
        .step_by(8)
        .find(|&at| object[at..].starts_with(&word));
    object[at.unwrap()] = 12;
    fs::write(scratch.join("future.hsaco"), object).unwrap();
    let program = driver(Clang22).coverage().executable();
    run(&scratch, program, "launch load future.hsaco launch")
        .succeed()
        .assert_stderr_has("raw profile version 12 is unknown");
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    let refused = &manifest(scratch.out())["refused"][0];
    assert!(refused["cause"].as_str().unwrap().contains("version 12"));
}

#[test]
fn a_code_object_of_an_unknown_compiler_needs_its_word_stated() {
    const RELEASE: &[u8] = b"clang version 22";
    let (refused, stated) = (Scratch::new(), Scratch::new());
    let mut object = fs::read(classify(Clang22).coverage().code_object()).unwrap();
    let at = (0..object.len()).find(|&at| object[at..].starts_with(RELEASE));
    object[at.unwrap() + RELEASE.len() - 2] = b'9';
    let path = refused.join("future.hsaco");
    fs::write(&path, object).unwrap();
    let script = ["load".as_ref(), path.as_os_str(), "launch".as_ref()];

    let finished = run(&refused, loader(), "").args(script).succeed();
    finished.assert_stderr_has("--device-version-word");
    assert!(profiles(refused.out(), "").is_empty());
    let mut run =
        stated.profdrain_run_with(&["--device-version-word", "10"], stated.on_gpu(loader()));
    run.args(script).succeed();
    assert_eq!(device_counters(&stated)[KERNEL], launches(1));
}
