//! `cargo xtask fuzz`: libFuzzer on the readers of untrusted bytes, with stable Rust.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use profdrain_tests::{Build, Compiler};

use crate::workspace::{self, Run};

const TARGETS: [&str; 6] = ["elf", "list", "uri", "manifest", "mapping", "window"];
/// Naming the target keeps the flags from build scripts, which have no libFuzzer to link with.
const TRIPLE: &str = "x86_64-unknown-linux-gnu";
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub struct Options {
    /// How long the targets run, side by side
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// The memory that each may use
    #[arg(long, default_value_t = 2048)]
    megabytes: u32,
    /// The targets to run, or else all
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = workspace::target_dir()?.join("fuzz");
    workspace::cargo("build")
        .args(["--manifest-path", "fuzz/Cargo.toml", "--target", TRIPLE])
        .arg("--target-dir")
        .arg(&folder)
        .env("RUSTFLAGS", COVERAGE)
        .run()?;
    let mut running = Vec::new();
    for target in TARGETS {
        if !options.targets.is_empty() && !options.targets.contains(&target.into()) {
            continue;
        }
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        for (index, seed) in seeds(target)?.iter().enumerate() {
            fs::copy(seed, corpus.join(format!("seed-{index}")))?;
        }
        let log = folder.join(format!("{target}.log"));
        let child = workspace::command("nice")
            .arg("-n19")
            .arg(folder.join(TRIPLE).join("debug").join(target))
            .arg(format!("-max_total_time={}", options.seconds))
            .arg(format!("-rss_limit_mb={}", options.megabytes))
            .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
            .arg("-timeout=60")
            .arg(corpus)
            .stderr(File::create(&log)?)
            .spawn()?;
        running.push((target, log, child));
    }
    let mut all_passed = true;
    for (target, log, mut child) in running {
        let passed = child.wait()?.success();
        all_passed &= passed;
        println!("{target}: {}", summary(&log, passed)?);
    }
    ensure!(all_passed, "a fuzz target failed; its log names the input");
    Ok(())
}

fn summary(log: &Path, passed: bool) -> Result<String> {
    let text = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    Ok(match text.lines().last().filter(|_| passed) {
        Some(line) => line.into(),
        None => format!("FAILED, see {}", log.display()),
    })
}

fn seeds(target: &str) -> Result<Vec<PathBuf>> {
    if target == "elf" {
        let library = |compiler| Build::new(compiler, "safety/plugin.c").coverage();
        let kernel = |compiler| Build::new(compiler, "classify.hip").coverage();
        return Ok(vec![
            library(Compiler::Clang14).stripped().shared_library(),
            library(Compiler::Clang22).shared_library(),
            kernel(Compiler::Clang22).code_object(),
            kernel(Compiler::Clang23).code_object(),
            kernel(Compiler::Clang22).stripped().executable(),
        ]);
    }
    let Ok(entries) = fs::read_dir(workspace::root().join("fuzz/seeds").join(target)) else {
        return Ok(Vec::new());
    };
    entries.map(|entry| Ok(entry?.path())).collect()
}
