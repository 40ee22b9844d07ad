//! Ways of compiling and linking device code.

use std::fs;
use std::process::Command;

use profdrain_tests::Compiler::{Clang22, Clang23};
use profdrain_tests::{
    Build, Compiler, Counters, RawProfile, Scratch, Start, Toolchain, counters, gpu_arch,
    line_counts, merge, profiles, tool,
};

use super::*;

const IR: u64 = 1 << 56;

#[test]
fn coverage_lands_on_the_kernels_lines() {
    let scratch = Scratch::new();
    run(
        &scratch,
        driver(Clang22).coverage().stripped().executable(),
        "launch launch",
    )
    .succeed();
    let files = profiles(scratch.out(), "gfx");
    let lines = line_counts(&saved_objects(&scratch)[0], &files, "devices/driver.hip");
    let counts = ["if (i >= n)", "out[i] = 1", "out[i] = 2"].map(|text| lines.at(text));
    assert_eq!(counts, [256, 68, 132]);
}

#[test]
fn the_compiler_takes_a_device_pgo_profile_back() {
    let scratch = Scratch::new();
    run(&scratch, classify(Clang22).pgo().executable(), "").succeed();
    let profile = scratch.join("device.profdata");
    merge(&profiles(scratch.out(), "gfx"), &[], &profile);
    let optimised = classify(Clang22)
        .flags([format!("-fprofile-use={}", profile.display())])
        .flags(["-S", "-emit-llvm", "-Wbackend-plugin"])
        .code_object();
    let text = fs::read_to_string(&optimised).unwrap();
    // Its command line names this test's folder, so no later run can use it.
    fs::remove_dir_all(optimised.parent().unwrap()).unwrap();
    assert!(
        text.contains(r#""function_entry_count", i64 128}"#),
        "{text}"
    );
    assert!(
        text.contains(r#""branch_weights", i32 34, i32 66}"#),
        "{text}"
    );
}

/// A select is counted by a step that differs between the lanes of one wave.
#[test]
fn select_counters_are_summed_over_lanes() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        let build = Build::new(compiler, "devices/select.hip").pgo();
        run(&scratch, build.executable(), "").succeed();
        assert_eq!(device_counters(&scratch)["pick"], [64, 16], "{compiler:?}");
    }
}

#[test]
fn host_and_device_each_keep_their_own_version_word() {
    const ENTRY_FIRST: u64 = 1 << 58;
    const LOOP_ENTRIES: u64 = 1 << 55;
    for (compiler, raw_version) in COMPILERS.into_iter().zip([10, 11]) {
        let program = (classify(compiler).pgo())
            .flags(["-Xarch_device", "-mllvm=-pgo-instrument-entry"])
            .flags(["-Xarch_host", "-mllvm=-pgo-instrument-loop-entries"]);
        let scratch = Scratch::new();
        run(&scratch, program.executable(), "").succeed();
        let [device, host] =
            ["gfx", "host"].map(|it| RawProfile::read(only_profile(scratch.out(), it)));
        assert_eq!(device.version_word, raw_version | IR | ENTRY_FIRST);
        assert_eq!(host.version_word, raw_version | IR | LOOP_ENTRIES);
        assert_eq!(device.function(KERNEL).counters[0], 128);
    }
}

#[test]
fn instrumenting_only_the_device_gives_no_host_file() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        let program = classify(compiler).flags(["-Xarch_device", "-fprofile-generate"]);
        let program = program.flags(["-Xarch_device", "-mllvm=-pgo-instrument-entry"]);
        run(&scratch, program.executable(), "").succeed();
        assert_eq!(device_counters(&scratch)[KERNEL][0], 128);
        assert_eq!(profiles(scratch.out(), "").len(), 1, "{compiler:?}");
    }
}

fn two_units(compiler: Compiler) -> Build {
    Build::new(compiler, "devices/first_unit.hip").source("devices/second_unit.hip")
}

/// Each function's entries, and how often its one condition held.
#[track_caller]
fn assert_both_units_are_counted_once(counters: &Counters) {
    assert_eq!(counters["_Z4fillILi10EEvPi"], [3 * 64, 3 * 10]);
    assert_eq!(counters["_Z4fillILi20EEvPi"], [64, 20]);
    assert_eq!(counters["mark"][..2], [32, 14]);
    let helpers = counters.iter().filter(|it| it.0.contains("local_weight"));
    let total = helpers.fold([0, 0], |sum, (_, it)| [sum[0] + it[0], sum[1] + it[1]]);
    assert_eq!(total, [3 * 10 + 20, 3 * 3 + 5]);
}

#[test]
fn templated_kernels_in_two_units_are_counted_once() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        run(&scratch, two_units(compiler).coverage().executable(), "").succeed();
        assert_eq!(profiles(scratch.out(), "gfx").len(), 2);
        assert_both_units_are_counted_once(&device_counters(&scratch));
    }
}

/// The link keeps the names of the first unit only.
#[test]
fn relocatable_device_code_is_counted_once_and_named() {
    let scratch = Scratch::new();
    let flags = [
        "-fgpu-rdc",
        "-Xoffload-linker",
        "--allow-multiple-definition",
    ];
    run(
        &scratch,
        two_units(Clang22).coverage().flags(flags).executable(),
        "",
    )
    .succeed();
    assert_both_units_are_counted_once(&counters(&[only_profile(scratch.out(), "gfx")]));
}

#[test]
fn a_unit_that_launches_nothing_gets_no_file() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        let program = classify(compiler)
            .source("devices/idle_unit.hip")
            .coverage();
        run(&scratch, program.executable(), "").succeed();
        let counters = counters(&[only_profile(scratch.out(), "gfx")]);
        assert_eq!(counters, [(KERNEL.into(), launches(1).into())].into());
    }
}

#[test]
fn mcdc_bitmaps_of_device_code_are_kept() {
    let bitmaps = [Clang22, Clang23].map(|compiler| {
        let scratch = Scratch::new();
        let program = two_units(compiler).coverage().flags(["-fcoverage-mcdc"]);
        run(&scratch, program.executable(), "").succeed();
        let files = profiles(scratch.out(), "gfx").into_iter();
        let mut functions = files.flat_map(|file| RawProfile::read(file).functions);
        functions.find(|it| it.name == "mark").unwrap().bitmap
    });
    // `i > 4 && i % 2` has three ways to be decided, and the lanes take all of them.
    assert_eq!(bitmaps, [[0b111], [0b111]]);
}

#[test]
fn device_code_in_a_shared_library_is_collected() {
    for compiler in COMPILERS {
        let scratch = Scratch::new();
        let library = classify(compiler).coverage().stripped().shared_library();
        let program = Build::new(Clang22, "formats/main_is_in_library.c").link(library);
        run(
            &scratch,
            program.link("-Wl,--allow-shlib-undefined").executable(),
            "",
        )
        .succeed();
        assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    }
}

#[test]
fn a_compressed_bundle_is_collected_and_saved_unpacked() {
    let scratch = Scratch::new();
    let object = classify(Clang22).coverage().code_object();
    let bundle = scratch.join("classify.hipfb");
    let targets = format!(
        "-targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--{}",
        gpu_arch()
    );
    Command::new(tool(Toolchain::Llvm22, "clang-offload-bundler"))
        // The newest format that ROCm 6.3 reads.
        .env("COMPRESSED_BUNDLE_FORMAT_VERSION", "2")
        .args([
            "-type=o",
            "-bundle-align=4096",
            "-compress",
            &targets,
            "-input=/dev/null",
        ])
        .args([
            format!("-input={}", object.display()),
            format!("-output={}", bundle.display()),
        ])
        .succeed();
    assert!(fs::read(&bundle).unwrap().starts_with(b"CCOB"));
    let program = (classify(Clang22).flags(["--offload-host-only", "-Xclang"]))
        .flags([
            "-fcuda-include-gpubinary".as_ref(),
            "-Xclang".as_ref(),
            bundle.as_os_str(),
        ])
        .executable();
    run(&scratch, &program, "").succeed();
    fs::remove_dir_all(program.parent().unwrap()).unwrap();
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
    assert!(fs::read(&saved_objects(&scratch)[0]).unwrap() == fs::read(object).unwrap());
}
