//! The soft GPU under real ROCm, without the agent.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use profdrain_tests::{
    Build, Compiler, Need, Process, ROCM_5_ARCH, ROCM_FOR_NO_GPU, Scratch, Signal, Start,
    Toolchain, both_users, gpu_arch, require, rocm,
};

fn classify() -> Build {
    Build::new(Compiler::Clang22, "classify.hip").coverage()
}

#[test]
fn any_user_runs_hip_on_one_or_two_gpus() {
    let program = classify().executable();
    for (user, gpus) in both_users().into_iter().zip(["2", "1"]) {
        let scratch = Scratch::for_user(user);
        let words = scratch.on_soft_gpu(&["--gpus", gpus], &program);
        assert_eq!(scratch.command_line(words).succeed().stdout, "sum 166\n");
    }
}

#[test]
fn without_a_gpu_hip_refuses_to_allocate() {
    let scratch = Scratch::new();
    let program = classify().rocm(ROCM_FOR_NO_GPU).executable();
    let words = scratch.on_soft_gpu(&["--gpus", "0"], program);
    let finished = scratch.command_line(words).finish().assert_code(1);
    assert_eq!(finished.stdout + &finished.stderr, "");
}

#[test]
fn it_runs_from_a_folder_with_a_space_in_its_name() {
    let scratch = Scratch::new();
    let built = scratch.softgpu_path();
    let library = "libsoftgpu_driver.so";
    scratch.copy(built.with_file_name(library), format!("my build/{library}"));
    let mut softgpu = scratch.command(scratch.copy(built, "my build/softgpu"));
    softgpu.args(["--arch", &gpu_arch(), "--"]);
    softgpu.arg(classify().executable());
    assert_eq!(softgpu.succeed().stdout, "sum 166\n");
}

fn assert_plain_hsa_runs(rocm: Toolchain, arch: &str) {
    let program = Build::new(Compiler::Clang22, "plain_hsa.c").hsa(rocm);
    let scratch = Scratch::new();
    let words = scratch.on_soft_gpu(&["--arch", arch], program.executable());
    let mut command = scratch.command_line(words);
    command.arg(classify().arch(arch).code_object());
    assert_eq!(command.succeed().stdout, "sum 166\n");
}

#[test]
fn plain_hsa_runs() {
    assert_plain_hsa_runs(rocm(), &gpu_arch());
}

#[test]
fn plain_hsa_runs_on_rocm_5() {
    require!(Need::Toolchain(Toolchain::Rocm5));
    assert_plain_hsa_runs(Toolchain::Rocm5, ROCM_5_ARCH);
}

/// Programs that compare the GPU with the host, and how many results each compares.
const DIFFERENTIAL: [(&str, u32); 2] = [
    ("softgpu/arithmetic.hip", 38 * (240 + 24)),
    ("softgpu/cooperation.hip", 4 * 1280 + 13 + 5),
];
const COVERAGE: &[&str] = &["-fprofile-instr-generate", "-fcoverage-mapping"];
const MCDC: &[&str] = &[COVERAGE[0], COVERAGE[1], "-fcoverage-mcdc"];
/// Value profiles of indirect calls need a device runtime, which clang 22 lacks.
const PGO: &[&str] = &["-fprofile-generate", "-mllvm", "-disable-vp"];

fn assert_gpu_agrees_with_host(arch: &str, compiler: Compiler, level: &str, flags: &[&str]) {
    for (source, results) in DIFFERENTIAL {
        let program = Build::new(compiler, source)
            .arch(arch)
            .flags([level])
            .flags(flags)
            .executable();
        let scratch = Scratch::new();
        let mut softgpu = scratch.command(scratch.softgpu_path());
        let finished = softgpu.args(["--arch", arch, "--"]).arg(program).succeed();
        assert!(
            finished.stdout == format!("{results} results agree\n"),
            "{compiler:?} {level} {flags:?}\n{finished}"
        );
    }
}

#[test]
fn clang_22_kernels_compute_what_the_host_does() {
    for (level, flags) in [("-O0", MCDC), ("-O1", PGO), ("-O2", COVERAGE), ("-O3", &[])] {
        assert_gpu_agrees_with_host(&gpu_arch(), Compiler::Clang22, level, flags);
    }
}

#[test]
fn clang_23_kernels_compute_what_the_host_does() {
    for (level, flags) in [("-O0", PGO), ("-O1", COVERAGE), ("-O2", MCDC), ("-O3", PGO)] {
        assert_gpu_agrees_with_host(&gpu_arch(), Compiler::Clang23, level, flags);
    }
}

#[test]
fn gfx942_kernels_compute_what_the_host_does() {
    for (level, flags) in [("-O0", PGO), ("-O2", MCDC)] {
        assert_gpu_agrees_with_host("gfx942", Compiler::Clang22, level, flags);
    }
}

fn scenario(scratch: &Scratch, options: &[&str], name: &str) -> Command {
    let build = Build::new(Compiler::Clang22, "softgpu/scenarios.hip");
    let mut command = scratch.command_line(scratch.on_soft_gpu(options, build.executable()));
    command.arg(name).arg(build.code_object());
    command
}

fn output_of(options: &[&str], name: &str) -> String {
    scenario(&Scratch::new(), options, name).succeed().stdout
}

#[test]
fn each_of_two_gpus_runs_kernels() {
    assert_eq!(
        output_of(&["--gpus", "2"], "each_gpu"),
        "total 10\ntotal 20\n"
    );
}

#[test]
fn a_thousand_code_objects_load_run_and_unload() {
    assert_eq!(output_of(&[], "modules"), "total 10000\n");
}

#[test]
fn a_storm_of_signals_loses_no_launch() {
    assert_eq!(output_of(&[], "signals"), "total 2000\n");
}

#[test]
fn forking_disturbs_neither_parent_nor_child() {
    assert_eq!(output_of(&[], "forks"), "total 10\ntotal 20\ntotal 20\n");
}

#[test]
fn a_kernel_spins_until_the_host_sets_its_flag_even_across_a_stop() {
    let scratch = Scratch::new();
    let mut program = scenario(&scratch, &[], "spin").start();
    program.wait_for_stdout("flag");
    program.signal(Signal::SIGSTOP);
    let stopped = waitid(Id::Pid(Pid::from_raw(program.pid())), WaitPidFlag::WSTOPPED);
    assert!(
        matches!(stopped, Ok(WaitStatus::Stopped(..))),
        "{stopped:?}"
    );
    program.signal(Signal::SIGCONT);
    assert_eq!(
        program.finish().assert_code(0).stdout,
        "flag 1\ntotal 10\nflag 3\n"
    );
}

/// A thread that spins is always runnable, however loaded the machine is.
fn assert_all_threads_fall_asleep(program: &Process) {
    let process = procfs::process::Process::new(program.pid()).unwrap();
    let asleep = || {
        thread::sleep(Duration::from_millis(1));
        let mut tasks = process.tasks().unwrap().flatten();
        tasks.all(|task| task.stat().is_ok_and(|stat| stat.state == 'S'))
    };
    assert!((0..20_000).any(|_| asleep()), "a thread spins in {program}");
}

#[test]
fn a_waiting_program_uses_no_core_and_a_killed_one_leaves_no_file() {
    for (name, line) in [("idle", "total"), ("spin", "flag")] {
        let scratch = Scratch::new();
        let mut program = scenario(&scratch, &[], name)
            .envs(["HOME", "TMPDIR"].map(|variable| (variable, scratch.path())))
            .start();
        program.wait_for_stdout(line);
        assert_all_threads_fall_asleep(&program);
        program.signal(Signal::SIGKILL);
        program.wait();
        let left: Vec<_> = fs::read_dir(scratch.path()).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn only_proc_mem_reads_a_code_object_and_only_until_it_is_unloaded() {
    const MARKER: [u8; 4] = 0x600d_cafe_u32.to_le_bytes();
    let scratch = Scratch::new();
    let mut program = scenario(&scratch, &[], "unload").start();
    let address: usize = program.wait_for_stdout("marker")["marker ".len()..]
        .parse()
        .unwrap();
    let remote = RemoteIoVec {
        base: address,
        len: MARKER.len(),
    };
    let pid = Pid::from_raw(program.pid());
    let refused = process_vm_readv(pid, &mut [IoSliceMut::new(&mut [0; 4])], &[remote]);
    assert_eq!(refused, Err(Errno::EFAULT));

    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let read = || {
        let mut bytes = [0; 4];
        let result = memory.read_exact_at(&mut bytes, address as u64);
        result.ok().map(|()| bytes)
    };
    assert_eq!(read(), Some(MARKER));
    program.write_line("");
    program.wait_for_stdout("unloaded");
    assert!(matches!(read(), None | Some([0, 0, 0, 0])), "{:?}", read());
    program.finish().assert_code(0);
}

#[test]
fn what_the_gpu_cannot_do_ends_the_program_with_its_name() {
    for (name, message) in [
        ("unknown_instruction", "opcode (in VOP3 numbering) 0x169"),
        ("wild_pointer", "memory fault at global address 0xbad0"),
        ("trap", "the kernel executed s_trap 2"),
    ] {
        let finished = scenario(&Scratch::new(), &[], name).finish();
        finished.assert_code(125).assert_stderr_has(message);
    }
}
