//! What the other tests take for granted, checked without the agent.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use profdrain_tests::{
    Build, Compiler, Counters, Need, RawProfile, Scratch, Signal, Start, Toolchain, User, counters,
    line_counts, profiles, require, tool,
};

fn runtime_profiles(scratch: &Scratch, program: &Path) -> Vec<PathBuf> {
    scratch.command(program).succeed();
    profiles(scratch.runtime_out(), "")
}

#[test]
fn our_reader_agrees_with_llvm_profdata_and_the_program() {
    for (compiler, version) in Compiler::CLANGS.into_iter().zip(8..) {
        let scratch = Scratch::new();
        let program = Build::new(compiler, "harness/thirds.c")
            .coverage()
            .executable();
        let files = runtime_profiles(&scratch, &program);
        let raw = RawProfile::read(&files[0]);
        assert_eq!(raw.version_word, version);
        assert_eq!(raw.function("main").counters, [1, 10]);
        assert_eq!(raw.function("third").counters, [10, 4, 4, 4]);
        let ours: Counters = raw
            .functions
            .into_iter()
            .map(|f| (f.name, f.counters))
            .collect();
        assert_eq!(ours, counters(&files));

        let two_runs = runtime_profiles(&scratch, &program);
        assert_eq!(counters(&two_runs)["main"], [2, 20]);
    }
}

#[test]
fn our_reader_finds_bitmaps() {
    for compiler in [Compiler::Clang18, Compiler::Clang22, Compiler::Clang23] {
        let scratch = Scratch::new();
        let build = Build::new(compiler, "harness/thirds.c")
            .coverage()
            .flags(["-fcoverage-mcdc"]);
        let raw = RawProfile::read(&runtime_profiles(&scratch, &build.executable())[0]);
        let outcomes_seen: u32 = raw
            .function("third")
            .bitmap
            .iter()
            .map(|byte| byte.count_ones())
            .sum();
        assert_eq!(outcomes_seen, 2, "{raw:?}");
    }
}

#[test]
fn our_reader_finds_the_device_counts_of_the_reference() {
    let raw = RawProfile::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/reference/classify.llvm23.gfx942.profraw"
    ));
    let kernel = raw.function("_Z8classifyPii");
    assert_eq!(kernel.counters, [128, 28, 34]);
    assert_eq!(kernel.uniform_counters, [128, 0, 0]);
    assert_eq!(kernel.wave_size, 64);
}

#[test]
fn llvm_cov_counts_lines_of_c_and_rust() {
    for (compiler, source, line, count) in [
        (Compiler::Clang14, "harness/thirds.c", "hits++", 4),
        (Compiler::Clang22, "harness/thirds.c", "hits++", 4),
        (Compiler::Rustc, "harness/thirds.rs", "is_multiple_of", 10),
    ] {
        let scratch = Scratch::new();
        let build = Build::new(compiler, source).coverage();
        let (whole, stripped) = (build.executable(), build.stripped().executable());
        assert!(fs::metadata(&stripped).unwrap().len() < fs::metadata(&whole).unwrap().len());
        let files = runtime_profiles(&scratch, &stripped);
        assert_eq!(line_counts(&whole, &files, source).at(line), count);
    }
}

#[test]
fn every_clang_links_cpp_in_every_way() {
    for compiler in Compiler::CLANGS {
        let mut ways = vec![
            ["-fuse-ld=bfd", "-static"],
            ["-fuse-ld=bfd", "-fsanitize=address"],
        ];
        ways.push([
            "-fuse-ld=lld",
            if compiler == Compiler::Clang23 {
                "-O1"
            } else {
                "-flto"
            },
        ]);
        for flags in ways {
            let program = Build::new(compiler, "harness/greeting.cpp")
                .pgo()
                .flags(flags)
                .executable();
            assert_eq!(Scratch::new().command(program).succeed().stdout, "hello\n");
        }
    }
}

#[test]
fn hip_builds_give_instrumented_device_code() {
    for compiler in [Compiler::Clang22, Compiler::Clang23] {
        let plain = Build::new(compiler, "classify.hip");
        for build in [plain.clone().coverage(), plain.pgo()] {
            let object = Scratch::new()
                .command(tool(Toolchain::Llvm22, "llvm-readelf"))
                .arg("-hS")
                .arg(build.code_object())
                .succeed();
            assert!(object.stdout.contains("EM_AMDGPU"), "{object}");
            assert!(object.stdout.contains("__llvm_prf_cnts"), "{object}");
            assert_loads(&build.executable(), "libamdhip64");
        }
    }
}

#[test]
fn programs_find_debians_hsa_runtime() {
    require!(Need::Toolchain(Toolchain::Rocm5));
    let build = Build::new(Compiler::Clang22, "harness/thirds.c").hsa(Toolchain::Rocm5);
    assert_loads(
        &build.flags(["-include", "hsa/hsa.h"]).executable(),
        "libhsakmt",
    );
}

fn assert_loads(program: &Path, library: &str) {
    let loaded = Scratch::for_user(User::Nobody)
        .command("ldd")
        .arg(program)
        .succeed();
    assert!(
        loaded.stdout.contains(library) && !loaded.stdout.contains("not found"),
        "{loaded}"
    );
}

#[test]
fn a_changed_source_is_built_again() {
    let scratch = Scratch::new();
    for status in [3, 4] {
        let source = scratch.join("status.c");
        fs::write(&source, format!("int main(void) {{ return {status}; }}")).unwrap();
        scratch
            .command(Build::new(Compiler::Clang22, source).executable())
            .finish()
            .assert_code(status);
    }
}

#[test]
fn nobody_can_run_programs_and_the_agent() {
    let scratch = Scratch::for_user(User::Nobody);
    assert_ne!(scratch.command("id").arg("-u").succeed().stdout, "0\n");
    scratch.profdrain().arg("--help").succeed();
    let program = Build::new(Compiler::Clang22, "harness/thirds.c")
        .coverage()
        .executable();
    assert_eq!(runtime_profiles(&scratch, &program).len(), 1);
}

#[test]
fn a_child_answers_lines_and_takes_signals() {
    let scratch = Scratch::new();
    let mut cat = scratch.command("cat").start();
    cat.write_line("one\ntwo words");
    assert_eq!(cat.wait_for_stdout("two"), "two words");
    cat.signal(Signal::SIGTERM);
    let finished = cat.wait();
    assert_eq!(finished.status.signal(), Some(libc::SIGTERM));
    assert_eq!(finished.stdout, "one\ntwo words\n");
}

#[test]
#[should_panic(expected = "--- stdout\nsomething else")]
fn a_line_that_never_comes_fails_with_the_output() {
    std::process::Command::new("echo")
        .arg("something else")
        .start()
        .wait_for_stdout("ready");
}

#[test]
fn dropping_a_child_ends_its_descendants() {
    let scratch = Scratch::new();
    scratch.command("mkfifo").arg("alive").succeed();
    let reader = scratch.command("cat").arg("alive").start();
    let mut shell = scratch
        .command("sh")
        .args(["-c", "exec 3>alive; sleep 1000 & echo started; wait"])
        .start();
    shell.wait_for_stdout("started");
    drop(shell);
    reader.wait().assert_code(0);
}
