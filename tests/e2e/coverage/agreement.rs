//! For a run that ends normally, every line, region, branch and function is what llvm-cov says.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::slice;

use profdrain_tests::Compiler::{self, *};
use profdrain_tests::{Build, Scratch, Start, gpu_arch, profiles, sqlite};
use serde_json::Value;

use super::oracle::Oracle;
use super::{lcov, line_with, lines_of};
use crate::formats::patient_run;

/// With `all`, SQLite is also built in each mode that each compiler has.
const SQLITE_VARIABLE: &str = "PROFDRAIN_TEST_SQLITE";
const MCDC: [&str; 1] = ["-fcoverage-mcdc"];
const BYTES: [&str; 2] = ["-mllvm", "-enable-single-byte-coverage"];
const BY_BINARY: [&str; 2] = ["-mllvm", "-profile-correlate=binary"];
const SYSTEM_HEADERS: [&str; 2] = ["-mllvm", "-system-headers-coverage"];

fn by_debug_info(compiler: Compiler) -> [&'static str; 3] {
    match compiler {
        Clang14 => ["-g", "-mllvm", "-debug-info-correlate"],
        _ => ["-g", "-mllvm", "-profile-correlate=debug-info"],
    }
}

fn templates(compiler: Compiler) -> Build {
    (Build::new(compiler, "coverage/templates.cpp").source("coverage/other_unit.cpp"))
        .flags(["-std=c++17"])
        .coverage()
}

fn workload(compiler: Compiler) -> Build {
    Build::new(compiler, "formats/workload.c").coverage()
}

/// Two runs, of which the second has an argument.
fn run_twice(program: &Path) -> Scratch {
    let scratch = Scratch::new();
    patient_run(&scratch, [program]).succeed();
    patient_run(&scratch, [program]).arg("1").succeed();
    scratch
}

/// llvm-cov gets the profiles that the program's own runtime wrote. Returns its totals.
#[track_caller]
fn agree_with(compiler: Compiler, build: &Build, correlation: Option<&str>) -> Value {
    let program = build.executable();
    let scratch = run_twice(&program);
    let option = correlation.map(|it| OsString::from(format!("{it}={}", program.display())));
    let oracle = Oracle {
        compiler,
        objects: slice::from_ref(&program),
        profiles: profiles(scratch.runtime_out(), ""),
        merge_options: option.into_iter().collect(),
    };
    oracle.assert_agrees(&scratch, "host")
}

#[track_caller]
fn agree(compiler: Compiler, build: &Build) -> Value {
    agree_with(compiler, build, None)
}

#[track_caller]
fn assert_partly_covered(totals: &Value, measure: &str) {
    let [covered, count] = ["covered", "count"].map(|it| totals[measure][it].as_u64().unwrap());
    assert!((1..count).contains(&covered), "{measure} of {totals}");
}

#[test]
fn templates_and_macros_of_each_raw_version() {
    for compiler in Compiler::CLANGS {
        assert_partly_covered(&agree(compiler, &templates(compiler)), "branches");
    }
}

#[test]
fn the_standard_librarys_templates() {
    let totals = agree(Clang22, &templates(Clang22).flags(SYSTEM_HEADERS));
    assert!(
        totals["functions"]["count"].as_u64() > Some(500),
        "{totals}"
    );
}

#[test]
fn mcdc() {
    for compiler in [Clang18, Clang22, Clang23] {
        assert_partly_covered(&agree(compiler, &templates(compiler).flags(MCDC)), "mcdc");
    }
}

#[test]
fn single_byte_counters() {
    for compiler in [Clang22, Clang23] {
        agree(compiler, &templates(compiler).flags(BYTES));
    }
}

#[test]
fn correlation() {
    for compiler in [Clang18, Clang22] {
        let build = workload(compiler).flags(BY_BINARY);
        agree_with(compiler, &build, Some("--binary-file"));
    }
}

/// No packaged llvm-profdata correlates raw version 11, so the oracle of these is the plain build.
#[test]
fn a_correlated_build_gives_the_lines_of_a_plain_one() {
    for compiler in Compiler::CLANGS {
        let lcov_of = |build: Build| lcov(&run_twice(&build.executable()));
        let plain = lcov_of(workload(compiler));
        let line = line_with("formats/workload.c", "return operations");
        assert_eq!(lines_of(&plain, "host", "workload.c")[&line], 2 * 14);
        let flags = by_debug_info(compiler);
        assert_eq!(lcov_of(workload(compiler).flags(flags)), plain);
        if compiler != Clang14 {
            assert_eq!(lcov_of(workload(compiler).flags(BY_BINARY)), plain);
        }
    }
}

#[test]
fn sqlite_of_each_raw_version() {
    let is_thorough = env::var(SQLITE_VARIABLE).is_ok_and(|it| it == "all");
    for compiler in Compiler::CLANGS {
        let build = sqlite(compiler).coverage();
        if is_thorough || compiler == Clang22 {
            assert_partly_covered(&agree(compiler, &build), "regions");
        }
        if is_thorough && compiler != Clang14 {
            // It warns of the decisions that it leaves out.
            let build = build.clone().flags(MCDC).flags(["-Wno-error"]);
            assert_partly_covered(&agree(compiler, &build), "mcdc");
        }
        if is_thorough && [Clang22, Clang23].contains(&compiler) {
            agree(compiler, &build.flags(BYTES));
        }
    }
}

#[test]
fn a_rust_crate() {
    let build = Build::new(Rustc, "coverage/library.rs").flags(["--test"]);
    assert_partly_covered(&agree(Rustc, &build.coverage()), "regions");
}

/// Only profdrain collects clang 22's device counters, so llvm-cov gets its profiles here.
#[test]
fn hip_kernels_and_their_host() {
    for (compiler, flags) in [(Clang22, &[][..]), (Clang22, &MCDC), (Clang23, &[])] {
        let build = (Build::new(compiler, "devices/first_unit.hip").coverage())
            .source("devices/second_unit.hip");
        let (program, scratch) = (build.flags(flags).executable(), Scratch::new());
        patient_run(&scratch, scratch.on_gpu(&program)).succeed();
        let saved = scratch.out().join("objects").read_dir().unwrap();
        let saved: Vec<_> = saved.map(|entry| entry.unwrap().path()).collect();
        for (target, objects) in [("host".into(), vec![program]), (gpu_arch(), saved)] {
            let oracle = Oracle {
                compiler,
                objects: &objects,
                profiles: profiles(scratch.out(), &target),
                merge_options: Vec::new(),
            };
            oracle.assert_agrees(&scratch, &target);
        }
    }
}
