//! What a target loses while it is followed. One process is attached and let go in turns, so that
//! both sides have the same addresses and pages.

use std::time::Duration;

use anyhow::Result;
use profdrain_tests::Compiler;

use super::programs::{self, CONTINUOUS, Size};
use super::target::Target;
use super::{Bench, Comparison, Unit, median};

/// A round's time is the median of this many, which leaves out a busy moment of the machine.
const BATCHES: usize = 9;

/// The time of one batch, and the stops in all of them.
fn batches(target: &Target, order: &'static str, number: u64) -> Result<(Duration, u64)> {
    let answers = (0..BATCHES).map(|_| target.ask(order, number));
    let answers = answers.collect::<Result<Vec<_>>>()?;
    let times: Vec<_> = answers.iter().map(|answer| answer.time()).collect();
    Ok((median(&times), answers.iter().map(|it| it.stops).sum()))
}

/// Also gives the stops while followed. The folder has everything that the target has run.
fn compare(
    bench: &Bench,
    name: &str,
    target: &Target,
    (order, number): (&'static str, u64),
) -> Result<(Comparison, u64)> {
    let [followed, alone] = bench.interleave([
        &|| bench.attached(target, &[], |_| batches(target, order, number)),
        &|| batches(target, order, number),
    ])?;
    bench.attached(target, &[], |_| Ok(()))?;
    let (followed, stops): (Vec<_>, Vec<_>) = followed.into_iter().unzip();
    let alone: Vec<_> = alone.into_iter().map(|(time, _)| time).collect();
    let comparison = Comparison::new((name, &followed), ("not followed", &alone));
    Ok((comparison, stops.into_iter().sum()))
}

pub fn computing(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = Target::start(&mut bench.command(Size::Standard.program()))?;
    let (time, stops) = compare(bench, "a CPU-bound target, followed", &target, ("pass", 10))?;
    Size::Standard.check(&bench.out(), "host", target.total("pass"), 1)?;
    let stops = Comparison::amount("its stops meanwhile", stops as f64, Unit::Count);
    Ok(vec![time.at_most(1.005), stops.at_most(0.0)])
}

pub fn launching(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = bench.on_gpu(&programs::launches(Compiler::Clang22));
    let target = Target::start(bench.command(&program[0]).args(&program[1..]))?;
    let (time, _) = compare(
        bench,
        "200 kernel launches, followed",
        &target,
        ("launch", 200),
    )?;
    programs::check_launches(&bench.out(), target.total("launch"))?;
    Ok(vec![time.at_most(1.005)])
}

pub fn churning(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = Target::start(&mut bench.command(Size::Small.program()))?;
    target.ask("pass", 100)?;
    let rows = [
        ("100 threads made and joined, followed", ("thread", 100)),
        ("5 forks that end at once, followed", ("fork", 5)),
        ("200 signals handled, followed", ("signal", 200)),
    ];
    let rows = rows.map(|(name, order)| Ok(compare(bench, name, &target, order)?.0));
    // No child's file may have what its parent ran.
    Size::Small.check(&bench.out(), "host", 100, 1)?;
    rows.into_iter().collect()
}

pub fn continuous(bench: &Bench) -> Result<Vec<Comparison>> {
    let round = |flags, file| {
        let mut command = bench.command(Size::Standard.program_with(1, flags));
        let target = Target::start(command.env("LLVM_PROFILE_FILE", file))?;
        Ok(batches(&target, "pass", 10)?.0)
    };
    let [mapped, plain] = bench
        .interleave([&|| round(&CONTINUOUS, "%cmapped.profraw"), &|| {
            round(&[], "/dev/null")
        }])?;
    Size::Standard.check(bench.folder.path(), "mapped", BATCHES as u64 * 10, 1)?;
    Ok(vec![Comparison::new(
        (
            "the CPU-bound target under LLVM's `%c`, no profdrain",
            &mapped,
        ),
        ("without `%c`", &plain),
    )])
}
