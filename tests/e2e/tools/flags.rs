//! `flags`.

use std::ffi::OsString;
use std::fs;

use profdrain_tests::Toolchain::{Cmake, Llvm18, Llvm22, Llvm23, Rocm7};
use profdrain_tests::{
    Need, assert_collatz_counted, collatz_source, counters, gpu_arch, profiles, require,
    source_path, tool,
};

use super::*;

/// Gives a command what an installed ROCm would have it find by itself.
fn with_rocm(mut command: Command) -> Command {
    let mut path = OsString::from(prefix(Rocm7).join("bin"));
    path.push(":/usr/bin:/bin");
    let run_path = format!("-Wl,-rpath,{}", prefix(Rocm7).join("lib").display());
    command
        .env("PATH", path)
        .env("ROCM_PATH", prefix(Rocm7))
        .env("HIP_CLANG_PATH", prefix(Llvm22).join("bin"))
        .env("LD_LIBRARY_PATH", prefix(Rocm7).join("lib"))
        // conda-forge's clang adds a run path of its own, with a libLLVM that ROCm cannot use.
        .envs(["HIPCC_LINK_FLAGS_APPEND", "LDFLAGS"].map(|name| (name, &run_path)))
        .env_remove("HIPCXX");
    command
}

fn collect(scratch: &Scratch, program: &str) {
    let mut run = with_rocm(scratch.profdrain_run(scratch.on_gpu(scratch.join(program))));
    let finished = run.succeed();
    assert!(
        !finished.stderr.contains("profdrain: warning"),
        "{finished}"
    );
}

fn hipcc(scratch: &Scratch, options: &[&str], source: &Path) {
    let flags = with_rocm(scratch.profdrain())
        .arg("flags")
        .args(options)
        .succeed();
    assert_eq!(flags.stderr, "");
    with_rocm(scratch.command("hipcc"))
        .args(flags.stdout.split_whitespace())
        .arg(format!("--offload-arch={}", gpu_arch()))
        .args([source.as_os_str(), "-o".as_ref(), "program".as_ref()])
        .succeed();
}

#[test]
fn hipcc_is_found_and_builds_with_them() {
    require!(Need::Toolchain(Rocm7));
    let scratch = Scratch::new();
    hipcc(&scratch, &[], &collatz_source());
    collect(&scratch, "program");
    assert_collatz_counted(scratch.out());
}

#[test]
fn those_for_pgo_link_a_kernel_that_makes_indirect_calls() {
    require!(Need::Toolchain(Rocm7));
    let scratch = Scratch::new();
    hipcc(&scratch, &["--pgo"], &source_path("tools/indirect.hip"));
    collect(&scratch, "program");
    let device = counters(&profiles(scratch.out(), "gfx"));
    // PGO puts the source's path before the name of a function that is not exported.
    let source = source_path("tools/indirect.hip");
    let calls = ["twice", "thrice"].map(|name| &device[&format!("{};{name}", source.display())]);
    assert_eq!(calls, [&[16], &[48]]);
}

#[test]
fn cmake_gives_them_to_hip_and_not_to_gcc() {
    require!(Need::Toolchain(Rocm7));
    let (scratch, clang) = (Scratch::new(), tool(Llvm22, "clang++"));
    let project = format!(
        "cmake_minimum_required(VERSION 3.21)\n\
         project(example C HIP)\n\
         add_executable(program {:?})\n\
         add_executable(by_gcc {:?})\n",
        collatz_source(),
        source_path("harness/thirds.c")
    );
    fs::write(scratch.join("CMakeLists.txt"), project).unwrap();
    let script = scratch
        .profdrain()
        .args(["flags", "--cmake"])
        .arg(&clang)
        .succeed();
    fs::write(scratch.join("profdrain.cmake"), script.stdout).unwrap();
    let paths = [
        ("PROJECT_INCLUDE", scratch.join("profdrain.cmake")),
        ("MAKE_PROGRAM", tool(Cmake, "ninja")),
        ("C_COMPILER", "gcc".into()),
        ("HIP_COMPILER", clang),
        ("HIP_COMPILER_ROCM_ROOT", prefix(Rocm7).join("usr")),
        ("HIP_ARCHITECTURES", gpu_arch().into()),
        ("LIBRARY_ARCHITECTURE", "x86_64-linux-gnu".into()),
    ];
    let cmake = || with_rocm(scratch.command(tool(Cmake, "cmake")));
    cmake()
        .args(["-G", "Ninja", "-B", "build"])
        .args(paths.map(|(name, path)| format!("-DCMAKE_{name}={}", path.display())))
        .succeed();
    cmake().args(["--build", "build"]).succeed();
    collect(&scratch, "build/program");
    assert_collatz_counted(scratch.out());
}

#[test]
fn each_compiler_gets_what_it_needs_and_is_told_what_it_lacks() {
    let scratch = Scratch::new();
    let flags = |llvm| {
        let mut flags = scratch.profdrain();
        flags.arg("flags").env("HIPCXX", tool(llvm, "clang++"));
        flags
    };
    let common = "-fprofile-instr-generate -fcoverage-mapping -fprofile-update=atomic";
    let old = flags(Llvm18).succeed().assert_stderr_has("CPU alone");
    assert_eq!(old.stdout, format!("{common}\n"));
    let new = (flags(Llvm23).succeed()).assert_stderr_has("device profile runtime");
    let sampling = "-Xarch_device -mllvm=-offload-pgo-sampling=0";
    assert_eq!(new.stdout, format!("{common} {sampling}\n"));
    let found = json(&flags(Llvm22).arg("--json").succeed());
    assert_eq!(found["release"], 22);
    assert_eq!(found["instruments_device"], true);

    for (compiler, message) in [("gcc", "is not clang"), ("./none", "cannot run ./none")] {
        let finished = scratch.profdrain().args(["flags", compiler]).finish();
        assert_eq!(
            finished.assert_code(1).assert_stderr_has(message).stdout,
            ""
        );
    }
}
