//! What a target loses while it is followed.

use std::time::Duration;

use anyhow::Result;
use profdrain_tests::Compiler;

use super::programs::{self, CONTINUOUS, Size};
use super::target::{Target, on_one_core};
use super::{Bench, Comparison, Unit, median};

/// A round's time is the median of this many, which leaves out a busy moment of the machine.
pub const BATCHES: usize = 9;

/// The pairs of batches in a quarter of a round.
const PAIRS: usize = 100;

/// The time of one batch.
pub fn batches(target: &Target, order: &'static str, number: u64) -> Result<Duration> {
    let times = (0..BATCHES).map(|_| target.time(order, number));
    Ok(median(&times.collect::<Result<Vec<_>>>()?))
}

/// For differences of a fraction of a percent. The machine's speed drifts by far more, but little
/// within milliseconds, so two like processes run short batches in turns. Each is the followed one
/// for half of a round, which cancels what their addresses and pages do to their speed.
///
/// Also gives the stops while followed. The folder has everything that both have run.
fn compare_twins(
    bench: &Bench,
    name: &str,
    twins: &[Target; 2],
    (order, number): (&'static str, u64),
) -> Result<(Comparison, u64)> {
    // The followed one's time as a multiple of the other's, the other's, and the stops.
    let half = |followed: &Target, alone: &Target| {
        bench.attached(followed, &[], |_| {
            let (mut ratios, mut times, mut stops) = ([const { Vec::new() }; 2], Vec::new(), 0);
            // Going first costs about 1% even with no agent.
            for (first, ratios) in ratios.iter_mut().enumerate() {
                for _ in 0..PAIRS {
                    let mut answers = [[followed, alone], [alone, followed]][first]
                        .map(|it| it.ask(order, number));
                    answers.rotate_left(first);
                    let [answer, other] = answers;
                    let (answer, time) = (answer?, other?.time());
                    stops += answer.stops;
                    ratios.push(answer.time().div_duration_f64(time));
                    times.push(time);
                }
            }
            let [as_first, as_second] = ratios.map(|ratios| median(&ratios));
            Ok(((as_first * as_second).sqrt(), median(&times), stops))
        })
    };
    let [one, other] = twins;
    let [first, second] = bench.interleave([&|| half(one, other), &|| half(other, one)])?;
    for twin in twins {
        bench.attached(twin, &[], |_| Ok(()))?;
    }
    let stops = first.iter().chain(&second).map(|half| half.2).sum();
    let rounds = first.into_iter().zip(second).map(|(first, second)| {
        let alone = (first.1 + second.1) / 2;
        (alone.mul_f64((first.0 * second.0).sqrt()), alone)
    });
    let (followed, alone): (Vec<_>, Vec<_>) = rounds.unzip();
    let comparison = Comparison::new((name, &followed), ("a twin process, not followed", &alone));
    Ok((comparison.at_most(1.005), stops))
}

pub fn computing(bench: &Bench) -> Result<Vec<Comparison>> {
    let start = || on_one_core(|| Target::start(&mut bench.command(Size::Standard.program())));
    let twins = [start()?, start()?];
    let (time, stops) = compare_twins(
        bench,
        "a batch of computing in a followed target",
        &twins,
        ("pass", 1),
    )?;
    Size::Standard.check(&bench.out(), "host", twins[0].total("pass"), 2)?;
    let stops = Comparison::amount(
        "stops of a followed target while it computes",
        stops as f64,
        Unit::Count,
    );
    Ok(vec![time, stops.at_most(0.0)])
}

pub fn launching(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = bench.on_gpu(&programs::launches(Compiler::Clang22));
    let start = || on_one_core(|| Target::start(bench.command(&program[0]).args(&program[1..])));
    let twins = [start()?, start()?];
    let name = "20 kernel launches in a followed target";
    let (time, _) = compare_twins(bench, name, &twins, ("launch", 20))?;
    programs::check_launches(&bench.out(), 2 * twins[0].total("launch"))?;
    Ok(vec![time])
}

pub fn continuous(bench: &Bench) -> Result<Vec<Comparison>> {
    let round = |flags, file| {
        let mut command = bench.command(Size::Standard.program_with(1, flags));
        let target = Target::start(command.env("LLVM_PROFILE_FILE", file))?;
        batches(&target, "pass", 10)
    };
    let [mapped, plain] = bench
        .interleave([&|| round(&CONTINUOUS, "%cmapped.profraw"), &|| {
            round(&[], "/dev/null")
        }])?;
    Size::Standard.check(bench.folder.path(), "mapped", BATCHES as u64 * 10, 1)?;
    Ok(vec![Comparison::new(
        (
            "computing under LLVM's continuous mode (`%c`), with no profdrain",
            &mapped,
        ),
        ("computing without `%c`", &plain),
    )])
}
