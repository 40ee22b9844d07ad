//! `cargo xtask stress`: SIGKILL at random instants, for the agent and for its target, and
//! then runs under pressure.

mod pressure;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use profdrain_tests::{
    Build, BusyCores, Compiler, Need, Process, Scratch, Signal, Start, User, counters, profiles,
};

use crate::workspace::{self, Run};

/// What tests/programs/safety/stress.c ends with.
const STATUS: i32 = 42;
/// Several rounds of the target's loop.
const LONGEST_RUN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// As root: probes, and patches for the target's children
    Probes,
    /// As an ordinary user
    Patches,
    /// As an ordinary user
    Breakpoints,
}

impl Mode {
    fn need(self) -> Option<Need> {
        match self {
            Self::Probes => Some(Need::Probes),
            Self::Patches => None,
            Self::Breakpoints => Some(Need::PerfEvents),
        }
    }

    fn user_and_flag(self) -> (User, &'static str) {
        match self {
            Self::Probes => (User::Current, "--mode=auto"),
            Self::Patches => (User::Nobody, "--mode=patches"),
            Self::Breakpoints => (User::Nobody, "--mode=breakpoints"),
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The modes that share the kills [default: all that this machine allows]
    #[arg(long, value_enum, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// How often to kill the agent
    #[arg(long, default_value_t = 10_000)]
    agent_kills: u64,
    /// How often to kill the target
    #[arg(long, default_value_t = 1000)]
    target_kills: u64,
    /// How often to run with busy cores and tight limits
    #[arg(long, default_value_t = 1000)]
    pressed_runs: u64,
    /// Chooses the instants and the limits
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Rounds that run at once
    #[arg(long, default_value_t = 4)]
    jobs: usize,
    /// The agent to use, in place of a debug build
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

fn modes(options: &Options) -> Vec<Mode> {
    if !options.mode.is_empty() {
        return options.mode.clone();
    }
    let is_allowed = |mode: &Mode| !mode.need().is_some_and(Need::skips);
    let all = Mode::value_variants().iter().copied();
    all.filter(is_allowed).collect()
}

pub fn run(options: &Options) -> Result<()> {
    let modes = modes(options);
    let agent = match &options.agent {
        Some(agent) => fs::canonicalize(agent)?,
        None => {
            workspace::cargo("build")
                .args(["--package", "profdrain"])
                .run()?;
            workspace::target_dir()?.join("debug/profdrain")
        }
    };
    let build = |source| Build::new(Compiler::Clang22, source).coverage();
    let target = [
        build("safety/stress.c").executable(),
        build("safety/plugin.c").shared_library(),
    ];
    let kills = options.agent_kills + options.target_kills;
    let rounds = kills + options.pressed_runs;
    let [next, agents, targets, pressed, exact, failures] = [0; 6].map(AtomicU64::new);
    let busy = OnceLock::new();
    let job = || {
        let mut benches = Vec::from_iter(modes.iter().map(|mode| {
            let (user, mode) = mode.user_and_flag();
            let scratch = Scratch::for_user(user);
            Bench {
                agent: scratch.copy(&agent, "profdrain"),
                target: &target,
                time_to_attach: LONGEST_RUN,
                mode,
                scratch,
            }
        }));
        loop {
            let round = next.fetch_add(1, Ordering::Relaxed);
            if round >= rounds {
                break;
            }
            let random = &mut Rng::with_seed(options.seed << 32 | round);
            let bench = &mut benches[random.usize(..modes.len())];
            // The two kinds are spread evenly over the rounds.
            let target_kills_by = |round| round * options.target_kills / kills.max(1);
            let kills_target = target_kills_by(round + 1) > target_kills_by(round);
            let passed = catch_unwind(AssertUnwindSafe(|| match random.u8(..5) {
                _ if round >= kills => {
                    busy.get_or_init(BusyCores::start);
                    exact.fetch_add(bench.run_pressed(random).into(), Ordering::Relaxed);
                }
                _ if kills_target => bench.kill_target(random),
                0 => bench.kill_attaching_agent(random),
                1 => bench.kill_parent_agent(random),
                2 => bench.kill_leaving_agent(random),
                _ => bench.kill_attached_agent(random),
            }));
            if passed.is_err() {
                eprintln!("round {round} of seed {} failed", options.seed);
                failures.fetch_add(1, Ordering::Relaxed);
            }
            let _ = fs::remove_dir_all(bench.scratch.out());
            let done = match round {
                _ if round >= kills => &pressed,
                _ if kills_target => &targets,
                _ => &agents,
            };
            done.fetch_add(1, Ordering::Relaxed);
            if (round + 1).is_multiple_of(500) || round + 1 == rounds {
                eprintln!("round {} of {rounds}, {failures:?} failed", round + 1);
            }
        }
    };
    thread::scope(|scope| (0..options.jobs).for_each(|_| drop(scope.spawn(job))));
    println!(
        "killed the agent {agents:?} times and the target {targets:?} times; ran under pressure \
         {pressed:?} times, {exact:?} of them with no loss; {failures:?} failed"
    );
    ensure!(failures.into_inner() == 0, "not every round passed");
    Ok(())
}

/// One mode's folder.
struct Bench<'a> {
    scratch: Scratch,
    agent: PathBuf,
    mode: &'static str,
    target: &'a [PathBuf; 2],
    time_to_attach: Duration,
}

impl Bench<'_> {
    fn command(&self, words: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> Command {
        let mut command = self.scratch.command_line(words);
        command.env("LLVM_PROFILE_FILE", "/dev/null");
        command
    }

    fn start_target(&self) -> Process {
        let mut target = self.command(self.target).start();
        target.wait_for_stdout("pid");
        target
    }

    fn start_agent(&self, target: &Process) -> Process {
        let options = [
            "attach",
            self.mode,
            "-o",
            "out",
            "--interval",
            "5ms",
            &target.pid().to_string(),
        ];
        self.command([&self.agent]).args(options).start()
    }

    fn attach(&mut self, target: &Process) -> Process {
        let began = Instant::now();
        let mut agent = self.start_agent(target);
        agent.wait_for_stderr("ready");
        self.time_to_attach = began.elapsed();
        agent
    }

    fn kill_attaching_agent(&self, random: &mut Rng) {
        let mut target = self.start_target();
        set_off(&mut target);
        let agent = self.start_agent(&target);
        sleep(self.time_to_attach.mul_f64(random.f64()));
        agent.signal(Signal::SIGKILL);
        assert_runs_on(target);
    }

    fn kill_attached_agent(&mut self, random: &mut Rng) {
        let mut target = self.start_target();
        let agent = self.attach(&target);
        set_off(&mut target);
        sleep(LONGEST_RUN.mul_f64(random.f64()));
        // Some are killed while they hold the target at its end.
        if random.u8(..4) == 0 {
            target.close_stdin();
            sleep(LONGEST_RUN.mul_f64(random.f64() / 4.0));
        }
        agent.signal(Signal::SIGKILL);
        assert_runs_on(target);
    }

    /// It is then taking its patches out.
    fn kill_leaving_agent(&mut self, random: &mut Rng) {
        let mut target = self.start_target();
        let agent = self.attach(&target);
        set_off(&mut target);
        agent.signal(Signal::SIGTERM);
        sleep(LONGEST_RUN.mul_f64(random.f64()));
        agent.signal(Signal::SIGKILL);
        assert_runs_on(target);
    }

    fn kill_parent_agent(&self, random: &mut Rng) {
        let shell = ["sh", "-c", r#"echo begun; "$0" "$1"; echo "status $?""#];
        let mut command = self.command([&self.agent]);
        command
            .args(["run", self.mode, "-o", "out", "--"])
            .args(shell);
        let mut run = command.args(self.target).start();
        run.write_line("");
        run.wait_for_stdout(["begun", "started"][random.usize(..2)]);
        sleep(LONGEST_RUN.mul_f64(random.f64()));
        run.signal(Signal::SIGKILL);
        let run = run.finish();
        let expected = format!("started\nright\nstatus {STATUS}\n");
        assert!(run.stdout.ends_with(&expected), "{run}");
    }

    /// Each round calls `work` and then `plugin_work`, so their counts check each other.
    fn kill_target(&mut self, random: &mut Rng) {
        let mut target = self.start_target();
        let agent = self.attach(&target);
        set_off(&mut target);
        sleep(LONGEST_RUN.mul_f64(random.f64()));
        target.signal(Signal::SIGKILL);
        let agent = agent.wait();
        let counts = counters(&profiles(self.scratch.out(), ""));
        let calls = |name| counts.get(name).map_or(0, |counters| counters[0]);
        let (rounds, in_plugin) = (calls("work"), calls("plugin_work"));
        let is_exact = calls("main") == 1 && (in_plugin..=in_plugin + 1).contains(&rounds);
        assert!(
            is_exact,
            "{rounds} rounds, {in_plugin} in the plugin\n{agent}"
        );
    }
}

fn set_off(target: &mut Process) {
    target.write_line("");
    target.wait_for_stdout("started");
}

fn assert_runs_on(target: Process) {
    let target = target.finish().assert_code(STATUS);
    assert!(target.stdout.ends_with("started\nright\n"), "{target}");
}
