//! Merge pools, continuous mode and resets, where the runtime's file is not one process's counts.
//! In a stripped program each depends on recognising the runtime's code.

use std::path::Path;

use profdrain_tests::{
    Build, Compiler, Counters, Need, RawProfile, Scratch, Start, counters, profiles, require,
};

use super::{only_profile, patient_run, plain_and_stripped, run_each, running, workload};

const CONTINUOUS: [&str; 2] = ["-mllvm", "-runtime-counter-relocation"];

/// Runs `program` three times with one profile name, and gives the counts of the three.
#[track_caller]
fn assert_three_runs_are_counted_once(program: &Path, pattern: &str) -> Counters {
    let scratch = Scratch::new();
    let mut run = run_each(&scratch, &[program; 3].map(Path::to_path_buf));
    let run = run
        .env("LLVM_PROFILE_FILE", scratch.runtime_out().join(pattern))
        .succeed();
    let ours = counters(&profiles(scratch.out(), "host"));
    let theirs = counters(&profiles(scratch.runtime_out(), ""));
    assert_eq!(ours, theirs, "{}\n{run}", program.display());
    scratch.profdrain().args(["inspect", "out"]).succeed();
    ours
}

#[test]
fn a_merge_pool_is_counted_once() {
    for compiler in Compiler::CLANGS {
        let build = workload(compiler).coverage();
        let library = running(&build.clone().stripped().shared_library()).executable();
        let standalone = build.clone().flags(["-static"]).stripped().executable();
        for program in plain_and_stripped(build)
            .into_iter()
            .chain([library, standalone])
        {
            let counts = assert_three_runs_are_counted_once(&program, "%m.profraw");
            assert_eq!(counts["step"][0], 90);
        }
    }
}

#[test]
fn a_rust_programs_merge_pool_is_counted_once() {
    for program in plain_and_stripped(Build::new(Compiler::Rustc, "formats/workload.rs").coverage())
    {
        let counts = assert_three_runs_are_counted_once(&program, "%m.profraw");
        assert_eq!(counts["twice"], [60]);
    }
}

#[test]
fn the_continuous_flag_needs_no_profile_name() {
    for compiler in [Compiler::Clang22, Compiler::Clang23] {
        let scratch = Scratch::new();
        let build = workload(compiler).pgo().flags(["-fprofile-continuous"]);
        let mut run = run_each(&scratch, &plain_and_stripped(build));
        run.env_remove("LLVM_PROFILE_FILE").succeed();
        assert_eq!(counters(&profiles(scratch.out(), ""))["twice"], [20]);
    }
}

#[test]
fn continuous_mode_gives_the_runtimes_counts() {
    for compiler in Compiler::CLANGS {
        for program in plain_and_stripped(workload(compiler).coverage().flags(CONTINUOUS)) {
            for pattern in ["%c%p.profraw", "%c%m.profraw", "%p.profraw"] {
                let counts = assert_three_runs_are_counted_once(&program, pattern);
                assert_eq!(counts["step"][0], 90, "{compiler:?} {pattern}");
            }
        }
    }
}

#[test]
fn continuous_mode_keeps_mcdc_bitmaps() {
    for compiler in [Compiler::Clang22, Compiler::Clang23] {
        let build = workload(compiler).coverage().flags(["-fcoverage-mcdc"]);
        let bitmap = |folder| {
            RawProfile::read(only_profile(folder, ""))
                .function("step")
                .bitmap
                .clone()
        };
        let (ordinary, scratch) = (Scratch::new(), Scratch::new());
        ordinary.command(build.executable()).succeed();
        let mut run = patient_run(&scratch, [build.flags(CONTINUOUS).executable()]);
        run.env("LLVM_PROFILE_FILE", "%c.profraw").succeed();
        let expected = bitmap(ordinary.runtime_out());
        assert!(expected.iter().any(|&byte| byte != 0));
        assert_eq!(bitmap(scratch.out()), expected, "{compiler:?}");
    }
}

#[test]
fn continuous_counters_that_a_child_shares_are_written_once() {
    for compiler in Compiler::CLANGS {
        let build = Build::new(compiler, "formats/forks.c").coverage();
        let scratch = Scratch::new();
        let mut run = patient_run(&scratch, [build.flags(CONTINUOUS).stripped().executable()]);
        run.env("LLVM_PROFILE_FILE", "%c.profraw")
            .finish()
            .assert_code(137);
        assert_eq!(counters(&profiles(scratch.out(), ""))["work"], [10]);
    }
}

#[test]
fn a_reset_and_an_exec_are_seen_in_a_stripped_program() {
    require!(Need::Probes);
    for compiler in Compiler::CLANGS {
        for kind in ["-fPIE", "-static"] {
            let build = Build::new(compiler, "formats/resets.c").coverage();
            let scratch = Scratch::new();
            patient_run(&scratch, [build.flags([kind]).stripped().executable()]).succeed();
            let work = &counters(&profiles(scratch.out(), ""))["work"];
            assert_eq!(work, &[7 + 9], "{compiler:?} {kind}");
        }
    }
}
