//! The rows for `sample` and `symbolize`, all on SQLite.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use profdrain_tests::{Compiler, Toolchain, sqlite, tool};

use super::{Bench, Comparison};
use crate::workspace::Run;

const FOR_PROFILING: [&str; 3] = ["-O2", "-gline-tables-only", "-fdebug-info-for-profiling"];
const ROUNDS: &str = "10";
const TRAINING_ROUNDS: &str = "100";
const ADDRESSES: usize = 100_000;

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
    let program = build(&[]);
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
    let name = "SQLite's run time while sampled at 1 kHz";
    Ok(vec![
        Comparison::new(
            (name, &elapsed(&sampled)),
            ("not sampled", &elapsed(&alone)),
        )
        .at_most(1.02),
        Comparison::new(
            ("SQLite's CPU time while sampled at 1 kHz", &cpu(&sampled)),
            ("not sampled", &cpu(&alone)),
        )
        .at_most(1.02),
        Comparison::new(
            ("SQLite's CPU time while sampled at 1 kHz", &cpu(&sampled)),
            ("under perf record", &cpu(&recorded)),
        ),
    ])
}

pub fn symbolize(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = build(&[]);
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

/// Runs `llvm-profdata merge`, and gives the result's path.
fn merge(bench: &Bench, kind: &str, file: &Path) -> Result<String> {
    let merged = bench.folder.path().join(format!("{kind}.profdata"));
    let mut merge = Command::new(tool(Toolchain::Llvm22, "llvm-profdata"));
    merge
        .args(["merge", &format!("--{kind}"), "-o"])
        .args([&merged, file])
        .run()?;
    Ok(merged.display().to_string())
}

fn build(flags: &[&str]) -> PathBuf {
    sqlite(Compiler::Clang22)
        .flags(FOR_PROFILING)
        .flags(flags)
        .executable()
}

/// Gives the flag that uses the profile.
fn train_by_sampling(bench: &Bench, program: &Path) -> Result<String> {
    (Command::new("env")
        .args(sample(bench))
        .arg(program)
        .arg(TRAINING_ROUNDS))
    .read()?;
    let profile = (fs::read_dir(bench.folder.path().join("samples"))?.flatten())
        .find(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("host.sqlite.")
        })
        .context("SQLite got no sample profile")?;
    Ok(format!(
        "-fprofile-sample-use={}",
        merge(bench, "sample", &profile.path())?
    ))
}

fn rebuilt_with_counts(bench: &Bench) -> Result<PathBuf> {
    let raw = bench.folder.path().join("counts.profraw");
    (Command::new(build(&["-fprofile-generate"])).env("LLVM_PROFILE_FILE", &raw)).read()?;
    Ok(build(&[&format!(
        "-fprofile-use={}",
        merge(bench, "instr", &raw)?
    )]))
}

pub fn rebuilt_speed(bench: &Bench) -> Result<Vec<Comparison>> {
    let plain = build(&[]);
    let [with_samples, inferred, with_counts] = thread::scope(|scope| {
        let with_counts = scope.spawn(|| rebuilt_with_counts(bench));
        let flag = train_by_sampling(bench, &plain)?;
        let same = flag.clone();
        let inferred = scope.spawn(move || build(&[&same, "-fsample-profile-use-profi"]));
        anyhow::Ok([
            build(&[&flag]),
            inferred.join().unwrap_or_else(|cause| resume_unwind(cause)),
            with_counts
                .join()
                .unwrap_or_else(|cause| resume_unwind(cause))?,
        ])
    })?;
    let [plain, rebuilt @ ..] = bench.interleave([
        &|| run_workload(&[], &plain),
        &|| run_workload(&[], &with_samples),
        &|| run_workload(&[], &inferred),
        &|| run_workload(&[], &with_counts),
    ])?;
    let names = [
        "SQLite's CPU time, rebuilt with `-fprofile-sample-use`",
        "SQLite's CPU time, rebuilt with `-fprofile-sample-use -fsample-profile-use-profi`",
        "SQLite's CPU time, rebuilt with instrumented PGO",
    ];
    (names.into_iter().zip(rebuilt))
        .map(|(name, runs)| {
            ensure!(
                runs[0].checksum == plain[0].checksum,
                "the workload gave another result in the row \"{name}\""
            );
            Ok(Comparison::new(
                (name, &cpu(&runs)),
                ("`-O2`", &cpu(&plain)),
            ))
        })
        .collect()
}
