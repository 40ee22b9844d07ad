//! How long a thread is held: what a call takes while followed, less what it takes alone.

use std::io::IoSliceMut;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;

use super::programs::{COUNTERS_A_FUNCTION, Size};
use super::target::Target;
use super::{Bench, Comparison, median};

const COUNTER_BYTES: usize = Size::Standard as usize * COUNTERS_A_FUNCTION * 8;

/// Takes a fresh target through the call.
type Moment = fn(&Target) -> Result<Duration>;

fn exit(target: &Target) -> Result<Duration> {
    target.ask("pass", 1)?;
    target.time("exit", 0)
}

/// Until the kernel closes the target's output, which it does after the tracer's exit stop.
fn end(target: &Target) -> Result<Duration> {
    target.ask("pass", 1)?;
    let began = target.time("vanish", 0)?;
    ensure!(target.answer()?.is_none(), "the target went on");
    Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?) - began)
}

fn unload(target: &Target) -> Result<Duration> {
    target.ask("load", 1)?;
    target.time("unload", 1)
}

/// Into a buffer that has its pages.
fn bare_read(target: &Target) -> Result<Duration> {
    let base = target.ask("counters", 0)?.value as usize;
    let (mut buffer, len) = (vec![1; COUNTER_BYTES], COUNTER_BYTES);
    target.ask("pass", 1)?;
    let (into, start) = (IoSliceMut::new(&mut buffer), Instant::now());
    let copied = process_vm_readv(target.pid(), &mut [into], &[RemoteIoVec { base, len }])?;
    let elapsed = start.elapsed();
    ensure!(copied == len, "the bare read fell short");
    Ok(elapsed)
}

pub fn holds(bench: &Bench) -> Result<Vec<Comparison>> {
    Size::Standard.libraries(1, bench.folder.path())?;
    let (standard, small) = (Size::Standard.program(), Size::Small.program());
    let rows: [(_, Moment, _, _); 3] = [
        ("the hold at `exit`", exit, &standard, "host"),
        ("the hold as a process ends", end, &standard, "host"),
        ("the holds in `dlclose`", unload, &small, "host.0"),
    ];
    let read = Target::start(&mut bench.command(&standard))?;
    let compare = |(name, moment, program, files): (_, Moment, _, _)| {
        let start = || Target::start(&mut bench.command(program));
        let followed = || {
            bench.clear_out()?;
            let target = start()?;
            let time = bench.attached(&target, &[], |_| {
                bench.let_settle();
                moment(&target)
            })?;
            target.finish().map(|()| time)
        };
        let alone = || {
            let target = start()?;
            bench.let_settle();
            moment(&target)
        };
        let [followed, alone, bare] =
            bench.interleave([&followed, &alone, &|| bare_read(&read)])?;
        Size::Standard.check(&bench.out(), files, 1, 1)?;
        let alone = median(&alone);
        let held: Vec<_> = followed.iter().map(|it| it.saturating_sub(alone)).collect();
        Ok(Comparison::new((name, &held), ("a bare read of the counters", &bare)).at_most(3.0))
    };
    rows.into_iter().map(compare).collect()
}
