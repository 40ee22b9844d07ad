//! The whole commands, beside gdb and LLVM's own writers.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::clock_getcpuclockid;
use profdrain_tests::{Compiler, profiles};

use super::programs::{self, Size};
use super::target::Target;
use super::{Bench, Comparison, Unit, time};

const GDB_CALL: &str = "gdb attaching and calling LLVM's writer";
const INTERVAL: Duration = Duration::from_millis(100);

fn gdb(bench: &Bench) -> Command {
    let mut gdb = bench.command("gdb");
    gdb.args(["-nx", "-batch"]).env_remove("DEBUGINFOD_URLS");
    gdb
}

/// Into an empty folder.
fn snapshot(bench: &Bench, target: &Target) -> Result<Duration> {
    bench.clear_out()?;
    time(bench.profdrain("snapshot").arg(target.pid().to_string()))
}

fn standard_target(bench: &Bench) -> Result<Target> {
    let mut command = bench.command(Size::Standard.program());
    let target = Target::start(command.env("LLVM_PROFILE_FILE", "runtime.profraw"))?;
    target.ask("pass", 100)?;
    Ok(target)
}

pub fn beside_gdb(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = standard_target(bench)?;
    let call = || {
        fs::write(bench.folder.path().join("runtime.profraw"), "")?;
        let call = ["-ex", "call (int)__llvm_profile_write_file()", "-p"];
        time(gdb(bench).args(call).arg(target.pid().to_string()))
    };
    let [ours, theirs] = bench.interleave([&|| snapshot(bench, &target), &call])?;
    Size::Standard.check(&bench.out(), "host", 100, 1)?;
    Size::Standard.check(bench.folder.path(), "runtime", 100, 1)?;

    let attach = || bench.attached(&target, &[], |_| Ok(()));
    let [read, attached, called] = bench.interleave([
        &|| Ok(target.longest_gap(|| snapshot(bench, &target))?.0),
        &|| Ok(target.longest_gap(attach)?.0),
        &|| Ok(target.longest_gap(call)?.0),
    ])?;
    Size::Standard.check(&bench.out(), "host", 100, 1)?;
    ensure!(called[0].stops > 0, "gdb's stop went unnoticed");
    let stops: u64 = read.iter().map(|gap| gap.stops).sum();
    let [attached, called] =
        [attached, called].map(|gaps| gaps.iter().map(|gap| gap.time()).collect::<Vec<_>>());
    Ok(vec![
        Comparison::new(
            ("`snapshot` of the standard target", &ours),
            (GDB_CALL, &theirs),
        )
        .at_most(1.0 / 30.0),
        Comparison::amount(
            "stops of the target during `snapshot`",
            stops as f64,
            Unit::Count,
        )
        .at_most(0.0),
        Comparison::new(
            (
                "the target's longest pause as `attach` comes and goes",
                &attached,
            ),
            ("the pause that gdb causes", &called),
        )
        .at_most(1.0 / 200.0),
    ])
}

pub fn interval(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = standard_target(bench)?;
    let period = format!("{}ms", INTERVAL.as_millis());
    let changes = || {
        let files = fs::read_dir(bench.out())?.flatten();
        let times = files.filter_map(|file| file.metadata().ok()?.modified().ok());
        anyhow::Ok(times.max())
    };
    bench.attached(&target, &["--interval", &period], |agent| {
        let clock = clock_getcpuclockid(agent)?;
        // A round starts just after a reading, so it has exactly one.
        let reading = || {
            let (used, before, start) = (clock.now()?, changes()?, Instant::now());
            target.ask("pass", 1)?;
            while changes()? == before {
                ensure!(start.elapsed() < 100 * INTERVAL, "no file was written");
                sleep(INTERVAL / 10);
            }
            sleep(INTERVAL / 5);
            Ok(Duration::from(clock.now()? - used))
        };
        let [ours, theirs] = bench.interleave([&reading, &|| target.time("write", 0)])?;
        sleep(2 * INTERVAL);
        Size::Standard.check(&bench.out(), "host", target.total("pass"), 1)?;

        // The target waits for input, and so counts nothing.
        let (mut last, mut written) = (changes()?, 0);
        for _ in 0..10 {
            sleep(INTERVAL);
            written += u8::from(std::mem::replace(&mut last, changes()?) != last);
        }
        Ok(vec![
            Comparison::new(
                ("the CPU time of a reading under `--interval`", &ours),
                ("LLVM's writer, inside the process", &theirs),
            )
            .at_most(1.0),
            Comparison::amount(
                "writes in ten intervals in which the target is idle",
                written.into(),
                Unit::Count,
            )
            .at_most(0.0),
        ])
    })
}

pub fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let trivial = [Size::Small.program().into(), "pass".into(), "1".into()];
    let [ours, theirs] = bench.interleave([&|| time(&mut bench.run(&trivial)?), &|| {
        time(gdb(bench).args(["-ex", "run", "--args"]).args(&trivial))
    }])?;
    Size::Small.check(&bench.out(), "host", 1, 1)?;
    let comparison = Comparison::new(
        ("`run` of a trivial program", &ours),
        ("`gdb -batch -ex run`", &theirs),
    );
    Ok(vec![comparison.at_most(0.25)])
}

pub fn hip(bench: &Bench) -> Result<Vec<Comparison>> {
    let mut words = bench.on_gpu(&programs::launches(Compiler::Clang22));
    words.extend(["launch".into(), "1".into()]);
    let [followed, alone] = bench.interleave([&|| time(&mut bench.run(&words)?), &|| {
        time(bench.command(&words[0]).args(&words[1..]))
    }])?;
    programs::check_launches(&bench.out(), 1)?;

    let words = bench.on_gpu(&programs::launches(Compiler::Clang23));
    let mut command = bench.command(&words[0]);
    command.env("LLVM_PROFILE_FILE", "drained/own.profraw");
    let target = Target::start(command.args(&words[1..]))?;
    target.ask("launch", 3)?;
    let [ours, theirs] =
        bench.interleave([&|| snapshot(bench, &target), &|| target.time("drain", 0)])?;
    programs::check_launches(&bench.out(), 3)?;
    let drained = profiles(bench.folder.path().join("drained"), "gfx");
    ensure!(!drained.is_empty(), "LLVM's drain wrote no device profile");
    Ok(vec![
        Comparison::new(
            ("`run` of a HIP program with one launch", &followed),
            ("the HIP program alone", &alone),
        ),
        Comparison::new(
            ("`snapshot` of a HIP process", &ours),
            ("LLVM 23's runtime writing its device profiles", &theirs),
        ),
    ])
}
