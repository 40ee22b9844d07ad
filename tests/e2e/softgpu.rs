//! The soft GPU under real ROCm, without the agent.

use profdrain_tests::{Build, Compiler, Need, Scratch, Start, Toolchain, User, require};

fn classify() -> Build {
    Build::new(Compiler::Clang22, "classify.hip").coverage()
}

#[test]
fn any_user_runs_hip_on_one_or_two_gpus() {
    let program = classify().executable();
    for (user, gpus) in User::BOTH.into_iter().zip(["2", "1"]) {
        let scratch = Scratch::for_user(user);
        let words = scratch.on_soft_gpu(&["--gpus", gpus], &program);
        assert_eq!(scratch.command_line(words).succeed().stdout, "sum 166\n");
    }
}

#[test]
fn without_a_gpu_hip_refuses_to_allocate() {
    let scratch = Scratch::new();
    let words = scratch.on_soft_gpu(&["--gpus", "0"], classify().executable());
    let finished = scratch.command_line(words).finish().assert_code(1);
    assert_eq!(finished.stdout + &finished.stderr, "");
}

#[test]
fn gfx942_runs_its_own_code() {
    let program = classify()
        .flags(["--no-offload-arch=all", "--offload-arch=gfx942"])
        .executable();
    let scratch = Scratch::new();
    let mut softgpu = scratch.command(scratch.softgpu_path());
    softgpu.args(["--arch", "gfx942", "--"]).arg(program);
    assert_eq!(softgpu.succeed().stdout, "sum 166\n");
}

fn assert_plain_hsa_runs(rocm: Toolchain, kernel: Build) {
    let program = Build::new(Compiler::Clang22, "plain_hsa.c").hsa(rocm);
    let scratch = Scratch::new();
    let mut command = scratch.command_line(scratch.on_soft_gpu(&[], program.executable()));
    assert_eq!(
        command.arg(kernel.code_object()).succeed().stdout,
        "sum 166\n"
    );
}

#[test]
fn plain_hsa_runs_on_rocm_6() {
    assert_plain_hsa_runs(Toolchain::Rocm6, classify());
}

#[test]
fn plain_hsa_runs_on_rocm_5() {
    require!(Need::Toolchain(Toolchain::Rocm5));
    assert_plain_hsa_runs(Toolchain::Rocm5, classify());
}
