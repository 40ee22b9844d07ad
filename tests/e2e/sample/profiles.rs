//! What a profile holds, for each way of building a binary.

use std::fs;
use std::process::Command;

use profdrain_tests::{Build, Compiler, Scratch, Start, Toolchain, User, source_path, tool};
use serde_json::Value;

use super::*;

#[test]
fn the_profile_shows_the_split_and_the_inlined_callee_without_privileges() {
    require!(Need::PerfEvents);
    let program = split("main.c", &FOR_PROFILING).executable();
    let scratch = Scratch::for_user(User::Nobody);
    let sampled = sample(&scratch, ["--json", "--"]).arg(&program).succeed();
    assert_split(&scratch, "split");
    let summary = scratch.profdrain().args(["report", "out"]).succeed().stdout;
    let names = summary
        .lines()
        .filter_map(|line| line.split(' ').next_back());
    let hottest: Vec<_> = names.skip_while(|it| *it != "FUNCTIONS").collect();
    assert_eq!(hottest[1..3], ["heavy", "light"], "{summary}");

    let result: Value = sampled.stdout.parse().unwrap();
    let manifest = manifest(&scratch);
    let run = &manifest["sampling"];
    assert_eq!(
        (&result["version"], &result["processes"][0]),
        (&1.into(), &manifest)
    );
    assert_eq!(manifest["process"]["name"], "split");
    assert_eq!(manifest["samples"][0]["path"], program.to_str().unwrap());
    let listed = scratch
        .out()
        .join(manifest["samples"][0]["file"].as_str().unwrap());
    assert_eq!(listed, profile_of(&scratch, "split"));

    // Now and then a sample falls in libc, which has a profile too if its debug files are installed.
    let mut attributed = 0;
    for profile in manifest["samples"].as_array().unwrap() {
        let samples = attributed_in(profile);
        attributed += samples;
        // A cycle counter's samples differ in weight, and a timer's do not.
        if run["clock"] == "cpu_clock" {
            let path = scratch.out().join(profile["file"].as_str().unwrap());
            let totals = functions_in(&path).into_values();
            let total: f64 = totals.map(|it| it["total"].as_f64().unwrap()).sum();
            assert_eq!((total / 1000.0).round() as u64, samples, "{profile}");
        }
    }
    assert_eq!(attributed, attributed_in(run), "{manifest}");
}

fn attributed_in(counts: &Value) -> u64 {
    counts["samples"].as_u64().unwrap() - counts["unattributed"].as_u64().unwrap()
}

#[test]
fn clang_turns_the_profile_into_branch_weights() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    sample_command(&scratch, split("main.c", &FOR_PROFILING).executable()).succeed();
    let profile = profile_of(&scratch, "split");
    let rebuilt = Command::new(tool(Toolchain::Llvm22, "clang"))
        .args(FOR_PROFILING)
        .arg(format!("-fprofile-sample-use={}", profile.display()))
        .args([
            "-Werror",
            "-mllvm",
            "-sample-profile-check-sample-coverage=90",
        ])
        .args(["-S", "-emit-llvm", "-o", "-"])
        .arg(source_path("sample/split.c"))
        .succeed()
        .stdout;

    // The branch after `i % 4096 == 0` is hardly ever taken.
    let (_, rest) = rebuilt.split_once(", 4095").unwrap();
    let branch = rest.lines().find(|line| line.contains("br i1")).unwrap();
    let (_, node) = branch.split_once("!prof ").expect("no weights");
    let node = format!(
        "\n{} = !{{!\"branch_weights\", ",
        node.split(',').next().unwrap()
    );
    let (weights, _) = rebuilt
        .split_once(&node)
        .unwrap()
        .1
        .split_once('}')
        .unwrap();
    let weights: Vec<u64> = (weights.split(", "))
        .map(|weight| weight.trim_start_matches("i32 ").parse().unwrap())
        .collect();
    assert!(weights[0] * 10 < weights[1], "{weights:?}");
}

#[test]
fn every_kind_of_debug_information_gives_the_same_profile() {
    require!(Need::PerfEvents);
    let builds: [(Compiler, &[&str]); 4] = [
        (Compiler::Clang22, &["-gdwarf-4", "-no-pie"]),
        (
            Compiler::Clang22,
            &["-gdwarf-5", "-gz=zlib", "-fuse-ld=lld"],
        ),
        (Compiler::Clang22, &["-g", "-flto", "-fuse-ld=lld"]),
        (Compiler::Clang14, &FOR_PROFILING),
    ];
    for (compiler, flags) in builds {
        let build = Build::new(compiler, "sample/split.c").source("sample/main.c");
        let scratch = Scratch::new();
        sample_command(&scratch, build.flags(["-O2"]).flags(flags).executable()).succeed();
        assert_split(&scratch, "split");
    }
}

#[test]
fn a_shared_library_has_a_profile_of_its_own() {
    require!(Need::PerfEvents);
    let library = Build::new(Compiler::Clang22, "sample/split.c").flags(FOR_PROFILING);
    let program = Build::new(Compiler::Clang22, "sample/main.c").link(library.shared_library());
    let scratch = Scratch::new();
    sample_command(&scratch, program.executable()).succeed();
    assert_split(&scratch, "libsplit_so");
}

#[test]
fn a_stripped_binary_is_read_through_its_build_id_or_debug_link() {
    require!(Need::PerfEvents);
    let build = split("main.c", &FOR_PROFILING).flags(["-Wl,--build-id=0xabcdef02"]);
    for debug in ["debug/.build-id/ab/cdef02.debug", "split.debug"] {
        let scratch = Scratch::new();
        scratch.copy(build.executable(), debug);
        let link = (debug == "split.debug").then_some("--add-gnu-debuglink=split.debug");
        let mut strip = scratch.command(tool(Toolchain::Llvm22, "llvm-objcopy"));
        strip
            .arg("--strip-all")
            .args(link)
            .args([debug, "split"])
            .succeed();
        sample(
            &scratch,
            ["--debug-file-directory", "debug", "--", "./split"],
        )
        .succeed();
        assert_split(&scratch, "split");
    }
}

#[test]
fn an_unrolled_line_counts_each_copy_under_its_linkage_name() {
    require!(Need::PerfEvents);
    let program = Build::new(Compiler::Clang22, "sample/unrolled.cpp").flags(FOR_PROFILING);
    let scratch = Scratch::new();
    sample_command(&scratch, program.executable()).succeed();
    let function = &functions(&scratch, "unrolled")["_ZN4work8unrolledEl"];
    let body = function["body"].as_array().unwrap();
    let line = body.iter().find(|line| line["line"] == 3).unwrap();
    // The loop is one block of 4 loads, multiplications and stores, a step and a branch.
    let of_an_instruction = function["total"].as_f64().unwrap() / 14.0;
    let factor = line["samples"].as_f64().unwrap() / of_an_instruction;
    assert!((3.5..4.5).contains(&factor), "{factor} in {function}");
    // The loop's condition has the base discriminator 1, packed with the factor as 1026.
    let condition = body
        .iter()
        .find(|line| line["line"] == 2 && line["discriminator"] == 1);
    assert_eq!(condition.unwrap()["samples"], line["samples"]);
}

#[test]
fn a_binary_without_the_right_line_tables_gets_the_flags_to_add() {
    require!(Need::PerfEvents);
    for (flags, cause) in [
        ("-g0", "it has no line tables"),
        ("-gline-tables-only", "or their first lines"),
    ] {
        let scratch = Scratch::new();
        let advice = "; build it with -gline-tables-only -fdebug-info-for-profiling";
        sample_command(&scratch, split("main.c", &["-O2", flags]).executable())
            .succeed()
            .assert_stderr_has(&format!("{cause}{advice}"));
        assert!(files(&scratch, "host.split.", "").is_empty());
        let run = &manifest(&scratch)["sampling"];
        assert!(
            run["skipped"][0]["samples"].as_u64().unwrap() > 100,
            "{run}"
        );
        assert!(run["unattributed"].as_u64() >= run["skipped"][0]["samples"].as_u64());
    }
}

#[test]
fn a_hostile_file_name_stays_text() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let program = split("main.c", &FOR_PROFILING).executable();
    let sampled = sample_command(&scratch, scratch.copy(program, "a\n\x1b[2J.b")).succeed();
    assert!(!sampled.stderr.contains('\x1b'), "{sampled}");
    assert!(
        fs::metadata(profile_of(&scratch, "a___2J_b"))
            .unwrap()
            .len()
            > 0
    );
}
