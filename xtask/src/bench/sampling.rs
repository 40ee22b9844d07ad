//! The rows for `sample` and `symbolize`, all on SQLite.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use profdrain_tests::{Compiler, Toolchain, sqlite, tool};

use super::{Bench, Comparison};
use crate::workspace::Run;

const FOR_PROFILING: [&str; 3] = ["-O2", "-gline-tables-only", "-fdebug-info-for-profiling"];
const ROUNDS: &str = "10";
const TRAINING_ROUNDS: &str = "200";
const ADDRESSES: usize = 100_000;

fn profiled_sqlite() -> PathBuf {
    sqlite(Compiler::Clang22).flags(FOR_PROFILING).executable()
}

fn sample(bench: &Bench) -> Vec<OsString> {
    let output = bench.folder.path().join("samples");
    let words = [
        bench.agent.as_os_str(),
        "-q".as_ref(),
        "sample".as_ref(),
        "-o".as_ref(),
        output.as_ref(),
        "--".as_ref(),
    ];
    words.map(Into::into).into()
}

struct Workload {
    elapsed: Duration,
    cpu: Duration,
    checksum: String,
}

/// Times the workload alone, without what `launcher` does before and after it.
fn run_workload(launcher: &[OsString], program: &Path) -> Result<Workload> {
    let mut command = Command::new("env");
    command
        .args(launcher)
        .args(["sh", "-c", "echo $$; exec \"$@\"", "sh"]);
    command.arg(program).args([ROUNDS, "wait"]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
    let mut line = || anyhow::Ok(lines.next().context("the workload ended early")??);
    let (pid, start) = (Pid::from_raw(line()?.parse()?), Instant::now());
    let workload = Workload {
        checksum: line()?,
        elapsed: start.elapsed(),
        cpu: clock_getcpuclockid(pid)?.now()?.into(),
    };
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(workload)
}

fn elapsed(runs: &[Workload]) -> Vec<Duration> {
    runs.iter().map(|run| run.elapsed).collect()
}

fn cpu(runs: &[Workload]) -> Vec<Duration> {
    runs.iter().map(|run| run.cpu).collect()
}

pub fn overhead(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = profiled_sqlite();
    let mut perf = vec![tool(Toolchain::Perf, "perf").into()];
    perf.extend(
        [
            "record",
            "-q",
            "--no-buildid",
            "--no-bpf-event",
            "--all-user",
            "-F1000",
            "-o",
        ]
        .map(OsString::from),
    );
    perf.extend([bench.folder.path().join("perf.data").into(), "--".into()]);
    let [alone, sampled, recorded] = bench.interleave([
        &|| run_workload(&[], &program),
        &|| run_workload(&sample(bench), &program),
        &|| run_workload(&perf, &program),
    ])?;
    let name = "SQLite sampled at 1 kHz";
    Ok(vec![
        Comparison::new((name, &elapsed(&sampled)), ("alone", &elapsed(&alone))).at_most(1.02),
        Comparison::new(("its CPU time", &cpu(&sampled)), ("alone", &cpu(&alone))).at_most(1.02),
        Comparison::new(
            ("its CPU time", &cpu(&sampled)),
            ("under perf record", &cpu(&recorded)),
        ),
    ])
}

pub fn symbolize(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = profiled_sqlite();
    let llvm = |name| Command::new(tool(Toolchain::Llvm22, name));
    let listing = llvm("llvm-objdump")
        .args(["-d", "-j.text"])
        .arg(&program)
        .read()?;
    let mut addresses: Vec<u64> = (listing.lines())
        .filter_map(|line| u64::from_str_radix(line.split_once(": ")?.0.trim(), 16).ok())
        .collect();
    ensure!(
        addresses.len() >= ADDRESSES,
        "SQLite has too few instructions"
    );
    // A fixed shuffle, so that neither tool gains from addresses in order.
    addresses.sort_by_key(|address| address.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let lines: Vec<_> = addresses[..ADDRESSES]
        .iter()
        .map(|at| format!("{at:#x}\n"))
        .collect();
    let [input, ours, theirs] =
        ["input", "ours", "theirs"].map(|name| bench.folder.path().join(name));
    fs::write(&input, lines.concat())?;

    let time = |command: &mut Command, output: &Path| {
        command
            .arg(&program)
            .stdin(File::open(&input)?)
            .stdout(File::create(output)?);
        let start = Instant::now();
        command.run().map(|()| start.elapsed())
    };
    let [measured, peer] = bench.interleave([
        &|| time(Command::new(&bench.agent).arg("symbolize"), &ours),
        &|| time(llvm("llvm-symbolizer").arg("-e"), &theirs),
    ])?;
    ensure!(
        fs::read(ours)? == fs::read(theirs)?,
        "the two tools gave different frames"
    );
    let comparison = Comparison::new(
        ("symbolize 100,000 addresses", &measured),
        ("llvm-symbolizer 22", &peer),
    );
    Ok(vec![comparison.at_most(1.0)])
}

pub fn rebuilt_speed(bench: &Bench) -> Result<Vec<Comparison>> {
    let folder = bench.folder.path();
    let build = || sqlite(Compiler::Clang22).flags(FOR_PROFILING);
    let merged = |options: &[&str], files: Vec<PathBuf>, name: &str| {
        let mut merge = Command::new(tool(Toolchain::Llvm22, "llvm-profdata"));
        merge
            .arg("merge")
            .args(options)
            .args(files)
            .arg("-o")
            .arg(folder.join(name));
        merge
            .run()
            .map(|()| folder.join(name).display().to_string())
    };

    let plain = profiled_sqlite();
    (Command::new("env")
        .args(sample(bench))
        .arg(&plain)
        .arg(TRAINING_ROUNDS))
    .read()?;
    let mut files = Vec::new();
    for entry in fs::read_dir(folder.join("samples"))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        files.extend(name.starts_with("host.sqlite.").then(|| path.clone()));
    }
    let samples = merged(&["--sample"], files, "samples.profdata")?;
    let with_samples = build().flags([format!("-fprofile-sample-use={samples}")]);
    let inferred = with_samples
        .clone()
        .flags(["-fsample-profile-use-profi"])
        .executable();
    let with_samples = with_samples.executable();

    let raw = folder.join("counts.profraw");
    (Command::new(build().pgo().executable()).env("LLVM_PROFILE_FILE", &raw)).read()?;
    let counts = merged(&[], vec![raw], "counts.profdata")?;
    let with_counts = build()
        .flags([format!("-fprofile-use={counts}")])
        .executable();

    let [plain, rebuilt @ ..] = bench.interleave([
        &|| run_workload(&[], &plain),
        &|| run_workload(&[], &with_samples),
        &|| run_workload(&[], &inferred),
        &|| run_workload(&[], &with_counts),
    ])?;
    let names = [
        "SQLite with -fprofile-sample-use",
        "and -fsample-profile-use-profi",
        "SQLite with instrumented PGO",
    ];
    (names.into_iter().zip(rebuilt))
        .map(|(name, runs)| {
            ensure!(
                runs[0].checksum == plain[0].checksum,
                "{name} gave another result"
            );
            Ok(Comparison::new((name, &cpu(&runs)), ("-O2", &cpu(&plain))))
        })
        .collect()
}
