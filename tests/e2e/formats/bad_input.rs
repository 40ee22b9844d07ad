//! A module that cannot be understood costs that module only.

use std::fs;
use std::path::{Path, PathBuf};

use profdrain_tests::{Build, Compiler, Finished, Scratch, Start, counters, manifest, profiles};

use super::{only_profile, workload};

/// `-pgo-instrument-entry` makes the word a run of bytes that occurs once.
const WORD: u64 = 0x0500_0000_0000_000a;
const RETURN_MAGIC: &[u8] = b"\x48\xb8\x81rforpl\xff\xc3";

/// Runs a sound executable with a copy of a library in which `from` has become `to`.
fn run_with_changed_library(
    scratch: &Scratch,
    options: &[&str],
    from: &[u8],
    to: &[u8],
) -> Finished {
    let library = Build::new(Compiler::Clang22, "formats/virtual_calls.cpp")
        .pgo()
        .flags(["-mllvm", "-pgo-instrument-entry"])
        .stripped()
        .shared_library();
    let changed = changed_copy(scratch, &library, from, to);
    let program = workload(Compiler::Clang22).coverage().executable();
    let preload = format!("LD_PRELOAD={}", changed.display());
    let mut run = scratch.profdrain_run_with(options, ["env", &preload]);
    run.arg(program).succeed()
}

fn changed_copy(scratch: &Scratch, file: &Path, from: &[u8], to: &[u8]) -> PathBuf {
    let mut bytes = fs::read(file).unwrap();
    let places: Vec<_> = (0..bytes.len())
        .filter(|&at| bytes[at..].starts_with(from))
        .collect();
    assert_eq!(places.len(), 1, "places of {from:x?}");
    bytes[places[0]..][..to.len()].copy_from_slice(to);
    let copy = scratch.join("libodd.so");
    fs::write(&copy, bytes).unwrap();
    copy
}

#[track_caller]
fn assert_only_the_library_is_refused(from: &[u8], to: &[u8], cause: &str) {
    let scratch = Scratch::new();
    let run = run_with_changed_library(&scratch, &[], from, to);
    let said = |line: &&str| line.contains("libodd.so") && line.contains(cause);
    assert_eq!(run.stderr.lines().filter(said).count(), 1, "{run}");
    assert_eq!(counters(&[only_profile(scratch.out(), "")])["step"][0], 30);
    let manifest = manifest(scratch.out());
    let refused = manifest["refused"].as_array().unwrap();
    assert_eq!(refused.len(), 1, "{refused:?}");
    assert!(
        refused[0]["module"]["path"]
            .as_str()
            .unwrap()
            .ends_with("libodd.so")
    );
    assert!(refused[0]["cause"].as_str().unwrap().contains(cause));
}

#[test]
fn an_unknown_raw_version_costs_one_module() {
    assert_only_the_library_is_refused(
        &WORD.to_le_bytes(),
        &[99],
        "raw profile version 99 is unknown",
    );
}

#[test]
fn sections_that_contradict_the_version_cost_one_module() {
    assert_only_the_library_is_refused(&WORD.to_le_bytes(), &[11], "contradicts raw version 11");
}

#[test]
fn a_missing_section_costs_one_module() {
    let cause = "function records but no names";
    assert_only_the_library_is_refused(b"\0__llvm_prf_names\0", b"\0renamed", cause);
}

#[test]
fn a_word_without_evidence_is_refused_until_it_is_stated() {
    // With a runtime that returns another magic number, nothing leads to the word.
    let unrecognisable = b"\x48\xb8\x80";
    assert_only_the_library_is_refused(RETURN_MAGIC, unrecognisable, "--host-version-word");

    let scratch = Scratch::new();
    let options = ["--host-version-word", &format!("{WORD:#x}")];
    run_with_changed_library(&scratch, &options, RETURN_MAGIC, unrecognisable);
    let word = |start| fs::read(only_profile(scratch.out(), start)).unwrap()[8..16].to_vec();
    assert_eq!(word("host.libodd"), WORD.to_le_bytes());
    assert_eq!(word("host.workload"), 10_u64.to_le_bytes());
    assert_eq!(profiles(scratch.out(), "").len(), 2);
}
