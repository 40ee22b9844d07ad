//! `run` of a target with ten times as much of one thing.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use profdrain_tests::{Compiler, write_code_objects};

use super::programs::{self, Size};
use super::{Bench, Comparison, Unit};
use crate::workspace::Run;

/// The shell's parent is the agent, which has read the target by the time that it has ended.
const THEN_PEAK: &str = r#""$@" </dev/null >/dev/null && grep VmHWM /proc/$PPID/status"#;

/// The time of the whole command, and the agent's most bytes.
fn run(bench: &Bench, program: &[OsString], orders: &str) -> Result<(Duration, f64)> {
    let mut words = ["sh", "-c", THEN_PEAK, "sh"].map(OsString::from).to_vec();
    words.extend_from_slice(program);
    words.extend(orders.split(' ').map(OsString::from));
    let (mut command, start) = (bench.run(&words)?, Instant::now());
    let (peak, elapsed) = (command.read()?, start.elapsed());
    let kibibytes: f64 = peak.split_whitespace().nth(1).context("no peak")?.parse()?;
    Ok((elapsed, kibibytes * 1024.0))
}

/// `measure` takes the factor. The folder is left with a run of the larger size.
fn compare(
    bench: &Bench,
    [more, fewer]: [&str; 2],
    measure: impl Fn(u64) -> Result<(Duration, f64)>,
) -> Result<[Comparison; 2]> {
    let runs = bench.interleave([&|| measure(10), &|| measure(1)])?;
    measure(10)?;
    let [large, small] = runs.map(|runs| runs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let time = format!("the time of `run` with {more}");
    let memory = format!("the agent's peak memory with {more}");
    Ok([
        Comparison::new((&time, &large.0), (fewer, &small.0)),
        Comparison::of(Unit::Bytes, (&memory, &large.1), (fewer, &small.1)),
    ]
    .map(|comparison| comparison.at_most(11.0)))
}

pub fn tenfold(bench: &Bench) -> Result<Vec<Comparison>> {
    let (small, out) = ([Size::Small.program().into()], bench.out());
    let [standard, large] = [1, 10].map(|copies| [Size::Standard.program_with(copies, &[]).into()]);
    let counters = compare(
        bench,
        ["2,000,000 counters", "200,000 counters"],
        |factor| {
            run(
                bench,
                if factor == 1 { &standard } else { &large },
                "pass 3",
            )
        },
    )?;
    Size::Standard.check(&out, "host", 3, 10)?;

    Size::Small.libraries(200, bench.folder.path())?;
    let modules = compare(
        bench,
        ["200 libraries opened and closed", "20 libraries"],
        |factor| run(bench, &small, &format!("load {0} unload {0}", 20 * factor)),
    )?;
    Size::Small.check(&out, "host", 1, 200)?;

    write_code_objects(2000, bench.folder.path());
    let loader = bench.on_gpu(&programs::launches(Compiler::Clang22));
    let names = ["2,000 code objects loaded and unloaded", "200 code objects"];
    let objects = compare(bench, names, |factor| {
        run(
            bench,
            &loader,
            &format!("load {0} unload {0}", 200 * factor),
        )
    })?;
    programs::check_launches(&out, 2000)?;

    let threads = compare(bench, ["1,000 threads", "100 threads"], |factor| {
        run(bench, &small, &format!("pass 3 threads {}", 100 * factor))
    })?;
    Size::Small.check(&out, "host", 3, 1)?;

    let processes = compare(bench, ["200 processes", "20 processes"], |factor| {
        run(bench, &small, &format!("pass 3 children {}", 20 * factor))
    })?;
    Size::Small.check(&out, "host", 3, 1)?;
    Ok([counters, modules, objects, threads, processes]
        .into_iter()
        .flatten()
        .collect())
}
