//! clang 23, whose own runtime also collects device counts, from inside the process.

use std::path::Path;
use std::process::Command;

use profdrain_tests::Compiler::Clang23;
use profdrain_tests::{Build, RawProfile, Scratch, Start, Toolchain, gpu_arch, tool};

use super::*;

fn device_profile(folder: impl AsRef<Path>) -> RawProfile {
    RawProfile::read(only_profile(folder, "gfx"))
}

#[test]
fn the_file_agrees_with_the_reference_from_amds_emulator() {
    let scratch = Scratch::new();
    run(&scratch, classify(Clang23).coverage().executable(), "").succeed();
    let reference = RawProfile::read("reference/classify.llvm23.gfx942.profraw");
    let kernel = reference.function(KERNEL);
    assert_eq!(
        (&kernel.uniform_counters[..], kernel.wave_size),
        (&[128, 0, 0][..], 64)
    );
    assert_eq!(device_profile(scratch.out()), reference);
}

#[test]
fn the_file_agrees_with_the_in_process_drain_of_the_same_run() {
    for build in [driver(Clang23).coverage(), driver(Clang23).pgo()] {
        let scratch = Scratch::new();
        run(&scratch, build.executable(), "launch launch").succeed();
        let theirs = device_profile(scratch.runtime_out());
        assert!(theirs.function(KERNEL).counters.contains(&(2 * 34)));
        assert_eq!(device_profile(scratch.out()), theirs);
    }
}

#[test]
fn a_drain_before_or_after_a_launch_changes_no_count() {
    let scratch = Scratch::new();
    run(
        &scratch,
        driver(Clang23).coverage().executable(),
        "drain launch drain launch",
    )
    .succeed();
    assert_eq!(device_counters(&scratch)[KERNEL], launches(2));
}

/// No lld that reads the bitcode of clang 23 is packaged, so each unit becomes an object file first.
#[test]
fn relocatable_units_with_a_table_each_are_counted_once() {
    let scratch = Scratch::new();
    let mut link = Command::new(tool(Toolchain::Llvm22, "ld.lld"));
    for (index, source) in ["classify.hip", "devices/idle_unit.hip"]
        .into_iter()
        .enumerate()
    {
        let bitcode = (Build::new(Clang23, source).pgo())
            .flags([
                "-mllvm",
                "-pgo-instrument-entry",
                "-fgpu-rdc",
                "-c",
                "-emit-llvm",
            ])
            .code_object();
        let object = scratch.join(format!("{index}.o"));
        Command::new(tool(Toolchain::Llvm23, "clang"))
            .args([
                "--no-default-config",
                "--target=amdgcn-amd-amdhsa",
                "-nogpulib",
                "-O2",
            ])
            .args([
                &format!("-mcpu={}", gpu_arch()),
                "-fno-lto",
                "-c",
                "-x",
                "ir",
            ])
            .args([bitcode.as_os_str(), "-o".as_ref(), object.as_os_str()])
            .succeed();
        link.arg(object);
    }
    link.args(["-shared", "--allow-multiple-definition", "-o"])
        .arg(scratch.join("both.hsaco"))
        .succeed();
    run(&scratch, loader(), "load both.hsaco launch").succeed();
    let profile = device_profile(scratch.out());
    assert_eq!(profile.functions.len(), 2);
    assert_eq!(profile.function(KERNEL).counters[0], 128);
    assert_eq!(profile.function("idle").counters, [0]);
}
