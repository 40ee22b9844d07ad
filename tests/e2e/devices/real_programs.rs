//! Programs as people write them: with HIP's headers, device libraries, Python and OpenMP.

use std::env;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::Toolchain::{Llvm22, Openmp, Python, Rocm7};
use profdrain_tests::{
    Need, Start, both_users, gpu_arch, line_counts, manifest, prefix, require, source_path, tool,
};

use super::*;

fn with_rocm_7(source: &str) -> Build {
    (Build::new(Clang22, source).rocm(Rocm7).hip_headers()).coverage()
}

#[test]
fn a_rocprim_sort_and_reduction_are_counted() {
    require!(Need::Toolchain(Rocm7));
    let scratch = Scratch::new();
    // Coverage leaves out system headers, which rocPRIM's are.
    let program = with_rocm_7("real/primitives.hip")
        .flags(["-Xclang=-mllvm", "-Xclang=-system-headers-coverage"])
        .executable();
    let finished = run(&scratch, program, "").succeed();
    assert_eq!(finished.stdout, "3000 in place, sum 499500\n");
    assert!(
        !finished.stderr.contains("profdrain: warning"),
        "{finished}"
    );
    let device = device_counters(&scratch);
    for algorithm in ["radix_sort", "block_reduce"] {
        let mut functions = device.iter();
        assert!(functions.any(|(name, counts)| name.contains(algorithm) && counts[0] > 0));
    }
    assert_eq!(device["key_of"], [3000]);
    assert_eq!(device["third"], [3000, 1000]);
}

#[test]
fn a_kernel_with_expf_that_python_loads_by_a_relative_path_is_counted_and_saved() {
    require!(Need::Toolchain(Rocm7));
    // The sigmoid passes 0.9 at ln 9.
    let above = (0..128).filter(|&i| f64::from(i) / 8.0 - 8.0 > 9_f64.ln());
    let above = above.count() as u64;
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let library = with_rocm_7("real/sigmoid.hip").shared_library();
        let library = scratch.copy(library, "libsigmoid.so.1");
        std::os::unix::fs::symlink(&library, scratch.join("libsigmoid.so")).unwrap();
        let script = scratch.copy(source_path("real/sigmoid.py"), "sigmoid.py");
        let mut python = run(&scratch, tool(Python, "python3"), "");
        let finished = python.arg(script).succeed();
        assert_eq!(finished.stdout, format!("{above}\n"));
        assert!(
            !finished.stderr.contains("profdrain: warning"),
            "{finished}"
        );

        let files = profiles(scratch.out(), "gfx");
        let lines = line_counts(&saved_objects(&scratch)[0], &files, "real/sigmoid.hip");
        assert_eq!([lines.at("expf("), lines.at("atomicAdd(")], [128, above]);
        for profile in manifest(scratch.out())["profiles"].as_array().unwrap() {
            assert_eq!(profile["module"]["path"].as_str(), library.to_str());
        }
    }
}

#[test]
fn an_openmp_target_region_is_counted_when_it_ends_and_when_it_is_killed() {
    require!(Need::Toolchain(Rocm7));
    require!(Need::Toolchain(Openmp));
    let [offload, openmp] =
        ["22", "19"].map(|it| prefix(Openmp).join(format!("usr/lib/llvm-{it}/lib")));
    let mut build = Build::new(Clang22, "real/target_region.c")
        .coverage()
        .flags(["-O2", "-fopenmp", "-fprofile-update=atomic", "-nogpulib"])
        .flags([format!("--offload-arch={}", gpu_arch())]);
    for device_library in [
        openmp.join(format!("libomptarget-amdgpu-{}.bc", gpu_arch())),
        prefix(Rocm7).join("amdgcn/bitcode/oclc_abi_version_600.bc"),
    ] {
        build = build.link("-Xoffload-linker").link(device_library);
    }
    let program = (build.link(format!("-L{}", offload.display())))
        .link("-Wl,--allow-shlib-undefined")
        .executable();
    let folders = [
        openmp,
        prefix(Rocm7).join("lib"),
        prefix(Llvm22).join("lib"),
    ];
    let libraries = env::join_paths([offload].into_iter().chain(folders)).unwrap();
    for (script, status) in [("", 0), ("kill", 137)] {
        let scratch = Scratch::new();
        let finished = run(&scratch, &program, script)
            .env("LD_LIBRARY_PATH", &libraries)
            .env("OMP_TARGET_OFFLOAD", "mandatory")
            .finish();
        assert_eq!(finished.assert_code(status).stdout, "sum 166\n");
        assert_eq!(device_counters(&scratch)["weigh"], [100, 34]);
    }
}
