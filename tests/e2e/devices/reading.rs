//! Reading GPU memory, under the rules of the driver.

use std::collections::HashMap;
use std::fs;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Process, Start, Toolchain, gpu_arch, manifest, patience, source_path, tool};

use super::*;

const PAGE: u64 = 4096;

/// The agent with these options of the soft GPU.
fn agent(scratch: &Scratch, options: &[&str]) -> Command {
    scratch.command_line(scratch.on_soft_gpu(options, scratch.profdrain_path()))
}

fn snapshot(scratch: &Scratch, options: &[&str], target: &Process) -> Command {
    let mut command = agent(scratch, options);
    command.args(["snapshot", "-o", "out", &target.pid().to_string()]);
    command
}

fn waiting(scratch: &Scratch, build: Build, script: &str) -> Process {
    let mut command = scratch.command_line(scratch.on_soft_gpu(&[], build.executable()));
    let mut target = command.args(script.split_whitespace()).start();
    target.wait_for_stdout("waiting");
    target
}

fn many_kernels(scratch: &Scratch) -> Process {
    let build = Build::new(Clang22, "devices/many_kernels.hip");
    waiting(scratch, build.coverage(), "")
}

#[test]
fn counters_that_take_several_pages_have_no_other_buffers_bytes() {
    let scratch = Scratch::new();
    let target = many_kernels(&scratch);
    snapshot(&scratch, &[], &target).succeed();
    let device = device_counters(&scratch);
    for kernel in 0..400 {
        let name = format!("_Z6kernelILi{kernel}EEvPi");
        assert_eq!(device[&name], [kernel % 64 + 1, 1], "{name}");
    }
}

#[test]
fn gpu_memory_is_read_in_whole_pages_and_hardly_any_twice() {
    let scratch = Scratch::new();
    let target = many_kernels(&scratch);
    let log = snapshot(&scratch, &["--log-reads"], &target).succeed();
    let mut reads = HashMap::<u64, u32>::new();
    for read in (log.stderr.lines()).filter_map(|line| line.strip_prefix("softgpu: read ")) {
        let (address, len) = read.split_once(' ').unwrap();
        let [address, len] = [address, len].map(|number| number.parse::<u64>().unwrap());
        assert_eq!((address % PAGE, len), (0, PAGE));
        *reads.entry(address).or_default() += 1;
    }
    // 400 records of 64 bytes and 800 counters.
    assert!(reads.len() >= 8, "{log}");
    // After the analysis, the reading looks again at the first record, and at the page that the
    // counters share with their neighbours.
    let again: u32 = reads.values().map(|times| times - 1).sum();
    assert!(again <= 2, "{reads:x?}");
}

#[test]
fn a_code_object_is_looked_at_again_after_a_read_of_it_has_failed() {
    let scratch = Scratch::new();
    let target = waiting(&scratch, driver(Clang22).coverage(), "launch wait");
    // The first read of HIP's own code object, and the first of the program's.
    snapshot(&scratch, &["--failed-reads", "2"], &target).succeed();
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
}

#[test]
fn a_code_object_that_could_not_be_read_when_it_came_is_read_before_it_goes() {
    let scratch = Scratch::new();
    scratch.copy(classify(Clang22).coverage().code_object(), "a.hsaco");
    (agent(&scratch, &["--failed-reads", "2"]))
        .args(["run", "-o", "out"])
        .args(patience(&[]))
        .arg("--")
        .args(scratch.on_soft_gpu(&[], loader()))
        .args(["load", "a.hsaco", "launch", "unload", "kill"])
        .finish()
        .assert_code(137);
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
}

#[test]
fn a_code_object_that_can_never_be_read_is_reported() {
    let scratch = Scratch::new();
    let target = waiting(&scratch, driver(Clang22).coverage(), "launch wait");
    let finished = snapshot(&scratch, &["--failed-reads", "1000"], &target).finish();
    finished.assert_stderr_has("a code object could not be read");
    assert!(profiles(scratch.out(), "gfx").is_empty());
    let loss = manifest(scratch.out())["device_loss"].take();
    assert!(loss.as_str().unwrap().contains("could not be read"));
}

#[test]
fn a_table_of_seven_bounds_is_enough_to_find_the_counters() {
    let scratch = Scratch::new();
    let kernel = (classify(Clang22).coverage())
        .flags(["-fgpu-rdc", "-c", "-emit-llvm"])
        .code_object();
    for (language, source, object) in [
        ("ir", kernel, "kernel.o"),
        ("c", source_path("devices/short_table.c"), "table.o"),
    ] {
        (scratch.command(tool(Toolchain::Llvm22, "clang")))
            .args(["--no-default-config", "--target=amdgcn-amd-amdhsa"])
            .args(["-nogpulib", "-O2", "-fno-lto", "-c", "-o", object])
            .args([&format!("-mcpu={}", gpu_arch()), "-x", language])
            .args(["-mcode-object-version=5", "-fvisibility=hidden"])
            .arg(source)
            .succeed();
    }
    let exports = "{ global: _Z8classify*; __llvm_profile_sections; local: *; };";
    fs::write(scratch.join("exports"), exports).unwrap();
    (scratch.command(tool(Toolchain::Llvm22, "ld.lld")))
        .args(["-shared", "--version-script=exports", "kernel.o", "table.o"])
        .args(["-o", "short.hsaco"])
        .succeed();
    run(&scratch, loader(), "load-data short.hsaco launch").succeed();
    assert_eq!(device_counters(&scratch)[KERNEL], launches(1));
}
