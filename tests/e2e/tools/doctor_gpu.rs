//! `doctor --gpu`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use object::{Object, ObjectSection};
use profdrain_tests::{
    Need, ROCM_5_ARCH, ROCM_FOR_NO_GPU, both_users, gpu_arch, require, rocm, tool,
};
use serde_json::json;

use super::*;

/// Twice 256 lanes, of which each eight loop 0 to 7 times, and meet a multiple of three 12 times.
const COUNTS: [u64; 3] = [512, 64 * 28, 64 * 12];

fn doctor(scratch: &Scratch, words: Vec<OsString>, rocm: Toolchain) -> Command {
    let mut command = scratch.command_line(words);
    command
        .args(["doctor", "--gpu"])
        .env("LD_LIBRARY_PATH", prefix(rocm).join("lib"));
    command
}

fn on_soft_gpu(scratch: &Scratch, arch: &str, agent: &Path, rocm: Toolchain) -> Command {
    doctor(scratch, scratch.on_soft_gpu(&["--arch", arch], agent), rocm)
}

fn readings(diagnosis: &Value) -> Vec<(&str, &str)> {
    let readings = diagnosis["gpu"]["readings"].as_array().unwrap().iter();
    readings
        .map(|it| (it["name"].as_str().unwrap(), it["result"].as_str().unwrap()))
        .collect()
}

#[test]
fn it_passes_for_any_user_and_leaves_no_file() {
    for (user, arch) in both_users().into_iter().zip(["gfx90a", "gfx942"]) {
        let scratch = Scratch::for_user(user);
        scratch.command("mkdir").arg("tmp").succeed();
        let mut doctor = on_soft_gpu(&scratch, arch, &scratch.profdrain_path(), rocm());
        let diagnosis = json(
            &doctor
                .arg("--json")
                .env("TMPDIR", scratch.join("tmp"))
                .succeed(),
        );
        assert_eq!(diagnosis["gpu"]["target"], arch);
        assert_eq!(diagnosis["gpu"]["readings"][0]["counts"], json!(COUNTS));
        assert_eq!(readings(&diagnosis), PASSED, "{diagnosis}");
        assert_eq!(scratch.join("tmp").read_dir().unwrap().count(), 0);
    }
}

const PASSED: [(&str, &str); 4] = [
    ("exit", "exact"),
    ("live", "lags"),
    ("flushed", "exact"),
    ("killed", "exact"),
];

#[test]
fn it_prints_a_table_with_the_gpu_and_the_runtime() {
    let scratch = Scratch::new();
    let command = scratch.on_gpu(scratch.profdrain_path());
    let shown = doctor(&scratch, command, rocm()).succeed().stdout;
    let title = words(&shown, " on gfx").join(" ");
    assert!(title.contains(&gpu_arch()), "{shown}");
    assert!(title.contains(prefix(rocm()).to_str().unwrap()), "{shown}");
    let rows = shown.lines().skip_while(|line| !line.contains("READING"));
    let rows = rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
    assert_eq!(
        Vec::from_iter(rows.skip(1)),
        [
            "at a normal exit 512 1792 768 512 1792 768 yes exact",
            "live 512 1792 768 256 896 384 yes lags, as marked",
            "live, flushed 512 1792 768 512 1792 768 no exact",
            "after SIGKILL 512 1792 768 512 1792 768 no exact",
            "",
            "The GPU check passed.",
        ]
    );
}

#[test]
fn where_the_driver_cannot_flush_it_passes_and_says_why_readings_lag() {
    let scratch = Scratch::new();
    let command = scratch.on_soft_gpu(&["--no-debugger"], scratch.profdrain_path());
    let diagnosis = json(&doctor(&scratch, command, rocm()).arg("--json").succeed());
    let lagging = [("flushed", "lags"), ("killed", "lags")];
    assert_eq!(readings(&diagnosis)[2..], lagging);
    for reading in &diagnosis["gpu"]["readings"].as_array().unwrap()[2..] {
        let note = reading["notes"][0].as_str().unwrap();
        assert!(note.contains("interface is version 1.11"), "{note}");
    }
}

#[test]
fn it_runs_on_rocm_5() {
    require!(Need::Toolchain(Toolchain::Rocm5));
    let scratch = Scratch::new();
    let agent = scratch.profdrain_path();
    let mut doctor = on_soft_gpu(&scratch, ROCM_5_ARCH, &agent, Toolchain::Rocm5);
    assert_eq!(
        readings(&json(&doctor.arg("--json").succeed()))[0],
        PASSED[0]
    );
}

/// A copy of the agent whose gfx90a kernel starts with its last counter at 1,000.
fn agent_with_wrong_counts(scratch: &Scratch) -> PathBuf {
    let bundle =
        Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("agent/src/doctor/gpu/kernel.hipfb");
    scratch
        .command(tool(Toolchain::Llvm22, "clang-offload-bundler"))
        .args(["-unbundle", "-type=o", "-output=right"])
        .arg("-targets=hipv4-amdgcn-amd-amdhsa--gfx90a")
        .arg(format!("-input={}", bundle.display()))
        .succeed();
    let right = fs::read(scratch.join("right")).unwrap();
    let elf = object::File::parse(&right[..]).unwrap();
    let counters = elf.section_by_name("__llvm_prf_cnts").unwrap();
    let mut agent = fs::read(scratch.profdrain_path()).unwrap();
    let object = memchr::memmem::find(&agent, &right).unwrap();
    let last_counter = object + counters.file_range().unwrap().0 as usize + 2 * 8;
    agent[last_counter..][..8].copy_from_slice(&1000_u64.to_le_bytes());
    fs::write(scratch.join("changed"), agent).unwrap();
    scratch.copy(scratch.join("changed"), "profdrain")
}

#[test]
fn a_wrong_count_fails_every_reading() {
    let scratch = Scratch::new();
    let agent = agent_with_wrong_counts(&scratch);
    let finished = on_soft_gpu(&scratch, "gfx90a", &agent, rocm()).finish();
    let shown = finished.assert_code(1).stdout;
    assert_eq!(
        words(&shown, "at a normal exit").join(" "),
        "at a normal exit 512 1792 768 512 1792 1768 yes WRONG"
    );
    assert_eq!(shown.matches("WRONG").count(), PASSED.len(), "{shown}");
    assert!(shown.contains("bug report"), "{shown}");
}

#[test]
fn without_a_gpu_it_fails_and_says_why() {
    let scratch = Scratch::new();
    let command = scratch.on_soft_gpu(&["--gpus", "0"], scratch.profdrain_path());
    let finished = doctor(&scratch, command, ROCM_FOR_NO_GPU).finish();
    let shown = finished.assert_code(1).stdout;
    assert_eq!(shown.matches("found no GPU").count(), 1, "{shown}");
    assert!(shown.contains("could not run its kernel"), "{shown}");
}
