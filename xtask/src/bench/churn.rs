//! What threads, signals, libraries and forks cost a followed target.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use profdrain_tests::{Signal, Start};

use super::following::{BATCHES, batches};
use super::programs::{Size, bare_tracer, check_calls};
use super::target::Target;
use super::{Bench, Comparison};

/// The agent takes a moment to find out that it can let busy threads go.
const WARM_UP: Duration = Duration::from_millis(200);

/// It has made 100 passes, which no child's file may have.
fn start(bench: &Bench) -> Result<Target> {
    let target = Target::start(&mut bench.command(Size::Small.program()))?;
    target.ask("pass", 100)?;
    Ok(target)
}

/// One process is attached and let go in turns. The folder has everything that stays in its memory.
/// Also gives how often the order was carried out while followed.
fn compare(
    bench: &Bench,
    name: &str,
    target: &Target,
    (order, number): (&'static str, u64),
) -> Result<(Comparison, u64)> {
    let times = Cell::new(0);
    let followed = |_| {
        bench.let_settle();
        let began = Instant::now();
        loop {
            let is_warm = began.elapsed() > WARM_UP;
            times.set(times.get() + BATCHES as u64 * number);
            let measured = batches(target, order, number)?;
            if is_warm {
                return Ok(measured);
            }
        }
    };
    let [followed, alone] = bench
        .interleave([&|| bench.attached(target, &[], followed), &|| {
            batches(target, order, number)
        }])?;
    bench.attached(target, &[], |_| Ok(()))?;
    Size::Small.check(&bench.out(), "host.target", 100, 1)?;
    let comparison = Comparison::new((name, &followed), ("the target, not followed", &alone));
    Ok((comparison, times.get()))
}

fn under_bare_tracer(
    bench: &Bench,
    name: &str,
    target: &Target,
    (order, number): (&'static str, u64),
) -> Result<Comparison> {
    let traced = || {
        let mut command = bench.command(bare_tracer());
        let mut tracer = command.args(["-p", &target.pid().to_string()]).start();
        tracer.wait_for_stderr("ready");
        let measured = batches(target, order, number);
        tracer.signal(Signal::SIGKILL);
        tracer.wait();
        measured
    };
    let [traced, alone] = bench.interleave([&traced, &|| batches(target, order, number)])?;
    let name = format!("{name}, under a bare tracer");
    Ok(Comparison::new(
        (&name, &traced),
        ("the target, not traced", &alone),
    ))
}

pub fn threads(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = start(bench)?;
    target.ask("aside", 0)?;
    let name = "making and joining 100 threads, from a thread that is not the first";
    let (comparison, _) = compare(bench, name, &target, ("thread", 100))?;
    check_calls(&bench.out(), "nothing", target.total("thread"))?;
    Ok(vec![comparison.at_most(1.5)])
}

pub fn signals(bench: &Bench) -> Result<Vec<Comparison>> {
    let target = start(bench)?;
    target.ask("aside", 0)?;
    let name = "handling 200 signals, in a thread that is not the first";
    let (comparison, _) = compare(bench, name, &target, ("signal", 200))?;
    check_calls(&bench.out(), "ignore", target.total("signal"))?;
    Ok(vec![comparison.at_most(1.5)])
}

pub fn libraries(bench: &Bench) -> Result<Vec<Comparison>> {
    Size::Small.libraries(1, bench.folder.path())?;
    let name = "`dlopen` and `dlclose` of a small library, 10 times";
    let (comparison, loads) = compare(bench, name, &start(bench)?, ("reload", 10))?;
    Size::Small.check(&bench.out(), "host.0", 1, loads)?;
    Ok(vec![comparison.at_most(3.0)])
}

pub fn forks(bench: &Bench) -> Result<Vec<Comparison>> {
    let name = "5 forks whose children end at once";
    let (comparison, children) = compare(bench, name, &start(bench)?, ("fork", 5))?;
    check_calls(&bench.out(), "await_end", children)?;
    let floor = under_bare_tracer(bench, name, &start(bench)?, ("fork", 5))?;
    Ok(vec![comparison.at_most(2.0), floor])
}
