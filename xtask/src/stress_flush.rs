//! `cargo xtask stress-flush`: SIGKILL for the agent while it is a soft GPU's debugger.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use procfs::process::FDTarget;
use profdrain_tests::{
    Build, Compiler, Process, Scratch, Signal, Start, User, counters, deadline, profiles,
};

use crate::workspace::{self, Run};

const KILLS_A_TARGET: u64 = 25;
/// About as long as a session lasts.
const LONGEST_DELAY: Duration = Duration::from_millis(2);
const COMMANDS: [&[&str]; 2] = [&["snapshot"], &["attach", "--interval", "1ms"]];

#[derive(clap::Args)]
pub struct Options {
    /// How often to kill the agent during a flush
    #[arg(long, default_value_t = 1000)]
    kills: u64,
    /// Chooses the instants
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// A target that harm has come to ends this with a panic, which names the folder with its files.
pub fn run(options: &Options) -> Result<()> {
    workspace::cargo("build")
        .args(["--workspace", "--lib", "--bins", "--tests"])
        .run()?;
    let program = Build::new(Compiler::Clang22, "safety/echo.hip").coverage();
    let random = &mut Rng::with_seed(options.seed);
    let (mut hits, mut misses, mut targets) = (0, 0, 0);
    while hits < options.kills {
        let user = [User::Current, User::Nobody][targets % 2];
        let mut bench = Bench::start(user, program.executable())?;
        for _ in 0..KILLS_A_TARGET.min(options.kills - hits) {
            match bench.kill_agent(random)? {
                true => hits += 1,
                false => misses += 1,
            }
            bench.ask();
        }
        bench.finish()?;
        targets += 1;
        ensure!(
            misses < 100 + 20 * hits,
            "the agent is hardly ever found in a flush"
        );
    }
    println!(
        "{hits} kills during a flush and {misses} outside one: all {targets} targets answered \
         after each, finished, and had the right counts"
    );
    Ok(())
}

struct Bench {
    scratch: Scratch,
    target: Process,
    answers: u64,
    softgpu: PathBuf,
    agent: PathBuf,
}

impl Bench {
    fn start(user: User, program: PathBuf) -> Result<Self> {
        let (scratch, built) = (
            Scratch::for_user(user),
            workspace::target_dir()?.join("debug"),
        );
        let [_, softgpu, agent] = ["libsoftgpu_driver.so", "softgpu", "profdrain"]
            .map(|name| scratch.copy(built.join(name), name));
        let target = scratch.command(&softgpu).arg("--").arg(program).start();
        let mut bench = Self {
            scratch,
            target,
            answers: 0,
            softgpu,
            agent,
        };
        bench.ask();
        Ok(bench)
    }

    /// Only a running queue can answer.
    fn ask(&mut self) {
        self.answers += 1;
        self.target.write_line("");
        self.target
            .wait_for_stdout(&format!("answered {}.", self.answers));
    }

    fn agent(&self, words: &[&str], folder: &str) -> Command {
        let mut command = self.scratch.command(&self.softgpu);
        command.arg("--").arg(&self.agent).args(words);
        command.args(["--gpu-flush", "-o", folder, &self.target.pid().to_string()]);
        command
    }

    /// Returns whether it was in a flush. It is stopped first, so that this can be known.
    fn kill_agent(&self, random: &mut Rng) -> Result<bool> {
        let agent = self
            .agent(COMMANDS[random.usize(..COMMANDS.len())], "killed")
            .start();
        let seen = procfs::process::Process::new(agent.pid())?;
        let await_until = |is_reached: &dyn Fn() -> bool| {
            let began = Instant::now();
            while !is_reached() && seen.is_alive() {
                ensure!(began.elapsed() < deadline(), "waited in vain for {agent}");
                sleep(Duration::from_micros(50));
            }
            Ok(())
        };
        await_until(&|| is_flushing(&seen))?;
        sleep(LONGEST_DELAY.mul_f64(random.f64().powi(2)));
        agent.signal(Signal::SIGSTOP);
        await_until(&|| {
            let mut tasks = seen.tasks().into_iter().flatten().flatten();
            tasks.all(|task| !task.stat().is_ok_and(|stat| stat.state != 'T'))
        })?;
        let was_flushing = is_flushing(&seen);
        agent.signal(Signal::SIGKILL);
        agent.wait();
        Ok(was_flushing)
    }

    fn finish(self) -> Result<()> {
        let _ = fs::remove_dir_all(self.scratch.join("killed"));
        self.agent(&["snapshot"], "out").succeed();
        let counted = counters(&profiles(self.scratch.out(), "gfx"))["answer"][0];
        ensure!(
            counted == self.answers,
            "{} answers were counted as {counted}",
            self.answers
        );
        self.target.finish().assert_code(0);
        Ok(())
    }
}

/// A debugger's soft GPU keeps the debugged process's cache open beside its own.
fn is_flushing(agent: &procfs::process::Process) -> bool {
    let is_cache = |target: &FDTarget| matches!(target, FDTarget::MemFD(name) if name.starts_with("softgpu/cache"));
    let descriptors = agent.fd().into_iter().flatten().flatten();
    descriptors.filter(|it| is_cache(&it.target)).count() > 1
}
