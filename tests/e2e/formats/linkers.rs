//! Each linker lays the runtime's code out in its own way, and in a stripped file that code is the
//! only evidence of the version word, of merges and of resets.

use std::path::PathBuf;

use profdrain_tests::*;

use super::{patient_run, run_each, running, workload};

/// Flags for each way to trim a program. GNU ld folds no code.
fn trimmings(linker: &str) -> Vec<Vec<&str>> {
    let mut options = vec!["-Wl,--no-gc-sections", "-Wl,--gc-sections"];
    if linker != "-fuse-ld=bfd" {
        options.extend(["-Wl,--icf=all", "-Wl,--gc-sections,--icf=all"]);
    }
    let flags = |option| vec![linker, "-ffunction-sections", "-fdata-sections", option];
    options.into_iter().map(flags).collect()
}

/// Each merges the pool that the one before has written.
fn assert_counted(programs: &[PathBuf], function: &str, expected: u64) {
    let twice: Vec<_> = programs.iter().flat_map(|it| [it, it]).cloned().collect();
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut run = run_each(&scratch, &twice);
        let run = run.env("LLVM_PROFILE_FILE", "%m.profraw").succeed();
        assert!(!run.stderr.contains("warning"), "{run}");
        let calls = calls_by_file(scratch.out(), function);
        assert_eq!(calls, vec![expected; twice.len()], "{run}");
    }
}

fn assert_stripped_files_are_counted(linker: &str) {
    for flags in trimmings(linker) {
        let build = |compiler| workload(compiler).coverage().flags(&flags).stripped();
        let mut programs = Compiler::CLANGS.map(|it| build(it).executable()).to_vec();
        let build = build(Compiler::Clang22);
        programs.push(running(&build.shared_library()).executable());
        programs.push(build.clone().flags(["-static"]).executable());
        assert_counted(&programs, "step", 30);

        let build_of = |source| {
            let build = Build::new(Compiler::Clang22, source).coverage();
            build.flags(&flags).stripped().executable()
        };
        assert_counted(&[build_of("life/own_merge.c")], "work", 10);

        let scratch = Scratch::new();
        patient_run(&scratch, [build_of("life/reset_in_child.c")]).succeed();
        assert_eq!(calls_by_file(scratch.out(), "work"), [5, 8], "{flags:?}");

        // This mode refuses a program that seems to ask for a merge.
        let scratch = Scratch::new();
        (scratch.profdrain_run_with(&["--mode", "tracer"], [build.executable()])).succeed();
        assert_eq!(calls(scratch.out(), "step"), 30, "{flags:?}");
    }
}

fn packaged(name: &str) -> String {
    format!("--ld-path={}", tool(Toolchain::Linkers, name).display())
}

#[test]
fn gnu_ld() {
    assert_stripped_files_are_counted("-fuse-ld=bfd");
}

#[test]
fn gold() {
    assert_stripped_files_are_counted(&packaged("x86_64-conda-linux-gnu-ld.gold"));
}

#[test]
fn lld() {
    assert_stripped_files_are_counted("-fuse-ld=lld");
}

#[test]
fn mold_2() {
    assert_stripped_files_are_counted(&packaged("ld.mold"));
}

/// Debian 12's is 1.10, which fills the gaps between functions with zeros.
#[test]
fn the_machines_mold() {
    require!(Need::Program("ld.mold"));
    assert_stripped_files_are_counted("-fuse-ld=mold");
}
