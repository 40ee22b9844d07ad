//! The daemon, in a pid namespace of its own, so that it follows nothing else on the machine.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process;
use profdrain_tests::{Finished, Inside, Machine, Signal, Start, profiles};

use super::programs::Size;
use super::target::{Target, on_one_core};
use super::{Bench, Comparison, Unit, median};

const PROCESSES: usize = 1000;
/// One beat of the daemon's heart.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Takes orders as a [`Target`] does.
const SHELL: &str = "while read order times; do
    i=0; while [ $i -lt $times ]; do /bin/true; i=$((i+1)); done; echo 0 0
done";

fn start(bench: &Bench, machine: &Machine) -> Inside {
    start_with(bench, machine, &[])
}

fn start_with(bench: &Bench, machine: &Machine, options: &[&str]) -> Inside {
    let mut command = machine.command([&bench.agent]);
    command.args(["daemon", "-o"]).arg(bench.out());
    let mut daemon = command.args(options).start();
    daemon.wait_for_stderr("profdrain: ready");
    Inside::new(daemon)
}

/// The daemon and the processes that keep its links.
fn family(daemon: &Inside) -> Result<Vec<Process>> {
    let mut family = vec![Process::new(daemon.outer_pid)?];
    for child in family[0].task_main_thread()?.children()? {
        family.push(Process::new(child.cast_signed())?);
    }
    Ok(family)
}

/// Also waits for the kernel to take its probes out, which would slow what comes next. That is
/// quicker once the targets are gone.
fn end(daemon: Inside, signal: Signal, targets: Vec<Target>) -> Result<Finished> {
    let family = family(&daemon)?;
    let finished = daemon.end(signal);
    targets.into_iter().try_for_each(Target::finish)?;
    let began = Instant::now();
    while family.iter().any(Process::is_alive) {
        ensure!(began.elapsed() < 30 * IDLE_TIME, "a keeper does not end");
        sleep(Duration::from_millis(5));
    }
    Ok(finished)
}

/// The bytes and the share of a core that it takes once it has nothing to do.
fn at_rest(bench: &Bench, machine: &Machine, daemon: &Inside) -> Result<(f64, f64)> {
    let mut status = machine.command([&bench.agent]);
    let status = status.args(["status", "--json"]).succeed();
    let status: serde_json::Value = serde_json::from_str(&status.stdout)?;
    let followed = status["followed"].as_array().map_or(0, Vec::len);
    ensure!(
        followed == PROCESSES,
        "the daemon follows {followed} processes"
    );

    let family = family(daemon)?;
    let used = || {
        let clocks = family
            .iter()
            .map(|it| clock_getcpuclockid(Pid::from_raw(it.pid)));
        (clocks.map(|clock| Ok(Duration::from(clock?.now()?)))).sum::<Result<Duration>>()
    };
    // The newest processes have yet to get their probes.
    let (began, mut before) = (Instant::now(), Duration::ZERO);
    while used()? != before && began.elapsed() < 3 * IDLE_TIME {
        before = used()?;
        sleep(Duration::from_millis(500));
    }
    // Spare threads end, and the memory that they leave is given back at the next heartbeat.
    sleep(2 * IDLE_TIME);
    let before = used()?;
    sleep(IDLE_TIME);
    let share = (used()? - before).div_duration_f64(IDLE_TIME);
    let mut resident = family[0].status()?.vmrss.context("the daemon has ended")?;
    // A keeper maps the same files as the daemon, and their pages are in memory only once.
    for keeper in &family[1..] {
        resident += keeper.status()?.rssanon.context("a keeper has ended")?;
    }
    Ok(((resident * 1024) as f64, share))
}

fn start_targets(machine: &Machine) -> Result<Vec<Target>> {
    let program = Size::Standard.program();
    let start = |_| {
        let mut command = machine.command([&program]);
        Target::start(command.env("LLVM_PROFILE_FILE", "/dev/null"))
    };
    // Each target takes two descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    (0..PROCESSES).map(start).collect()
}

/// Each target has a profile, and one has made five passes.
fn check_crowd(bench: &Bench) -> Result<()> {
    let files = profiles(bench.out(), "host").len();
    ensure!(files == PROCESSES, "the daemon wrote {files} profiles");
    Size::Standard.check(&bench.out(), "host", 5, 1)
}

pub fn meeting_a_crowd(bench: &Bench) -> Result<Vec<Comparison>> {
    let machine = Machine::new();
    let targets = start_targets(&machine)?;
    targets[0].ask("pass", 5)?;
    let began = Instant::now();
    let daemon = start(bench, &machine);
    let until_ready = began.elapsed().as_secs_f64();
    while profiles(bench.out(), "host").len() < PROCESSES {
        ensure!(
            began.elapsed() < 30 * IDLE_TIME,
            "some targets are not read"
        );
        sleep(Duration::from_millis(200));
    }
    let peak = Process::new(daemon.outer_pid)?.status()?.vmhwm;
    let peak = peak.context("the daemon has ended")? * 1024;
    end(daemon, Signal::SIGKILL, targets)?;
    check_crowd(bench)?;
    Ok(vec![
        Comparison::amount(
            "the daemon's time to `ready`, with 1,000 standard targets running",
            until_ready,
            Unit::Seconds,
        )
        .at_most(2.0),
        Comparison::amount(
            "the daemon's peak memory while reading 1,000 standard targets",
            peak as f64,
            Unit::Bytes,
        )
        .at_most(50e6),
    ])
}

pub fn crowd(bench: &Bench) -> Result<Vec<Comparison>> {
    let machine = Machine::new();
    let daemon = start(bench, &machine);
    let mut targets = start_targets(&machine)?;
    let (resident, share) = at_rest(bench, &machine, &daemon)?;

    for target in targets.drain(..3) {
        target.ask("pass", 5)?;
        target.finish()?;
    }
    let began = Instant::now();
    while profiles(bench.out(), "host").len() < 3 && began.elapsed() < IDLE_TIME {
        sleep(Duration::from_millis(50));
    }
    sleep(Duration::from_millis(200));
    // It would write a file for each of the others.
    let ended = end(daemon, Signal::SIGKILL, targets)?;
    (Size::Standard.check(&bench.out(), "host", 5, 3)).context(ended.stderr)?;

    // A daemon that comes later reads each process as it meets it.
    bench.clear_out()?;
    let targets = start_targets(&machine)?;
    targets[0].ask("pass", 5)?;
    let daemon = start(bench, &machine);
    let (resident_after_reading, _) = at_rest(bench, &machine, &daemon)?;
    end(daemon, Signal::SIGKILL, targets)?;
    check_crowd(bench)?;
    let name = "the daemon's memory, following 1,000 standard targets";
    Ok(vec![
        Comparison::amount(name, resident, Unit::Bytes).at_most(50e6),
        Comparison::amount(
            "the idle daemon's share of a core, following 1,000 standard targets",
            share,
            Unit::Share,
        )
        .at_most(0.001),
        Comparison::amount(
            "the daemon's memory after reading 1,000 standard targets",
            resident_after_reading,
            Unit::Bytes,
        )
        .at_most(50e6),
    ])
}

pub fn bystanders(bench: &Bench) -> Result<Vec<Comparison>> {
    let machine = Machine::new();
    // It is outside the namespace, as the watch is on the system calls of the whole machine.
    let caller = Target::start(&mut bench.command(Size::Small.program()))?;
    let shell = on_one_core(|| Target::start(&mut machine.command(["sh", "-c", SHELL])))?;
    let measure = || {
        let loops = (0..15).map(|_| {
            let start = Instant::now();
            shell.ask("fork", 10).map(|_| start.elapsed())
        });
        let loops = loops.collect::<Result<Vec<_>>>()?;
        let calls = (0..3).map(|_| caller.time("calls", 10_000));
        Ok((median(&loops), median(&calls.collect::<Result<Vec<_>>>()?)))
    };
    let watched = |options: &[&str]| {
        let daemon = start_with(bench, &machine, options);
        let times = measure();
        end(daemon, Signal::SIGTERM, Vec::new())?.assert_code(0);
        times
    };
    // On some kernels it is only for holding starts that the watch runs at every system call.
    let unheld = || watched(&["--no-hold-at-start"]);
    let [watched, unheld, alone] = (bench.interleave([&|| watched(&[]), &unheld, &measure])?)
        .map(|runs| runs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    Ok(vec![
        Comparison::new(
            (
                "a shell's 10 forks and execs, with the daemon running",
                &watched.0,
            ),
            ("no daemon", &alone.0),
        )
        .at_most(1.02),
        Comparison::new(
            (
                "10,000 of the cheapest system calls in an unrelated process, with the daemon running",
                &watched.1,
            ),
            ("no daemon", &alone.1),
        )
        .at_most(1.005),
        Comparison::new(
            (
                "those system calls, with the daemon running with `--no-hold-at-start`",
                &unheld.1,
            ),
            ("no daemon", &alone.1),
        )
        .at_most(1.005),
    ])
}
