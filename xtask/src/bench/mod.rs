//! `cargo xtask bench`: each figure is a ratio to a peer that ran in turns with it.

mod commands;
mod comparison;
mod daemon;
mod fleet;
mod following;
mod holds;
mod programs;
mod report;
mod sampling;
mod scaling;
mod target;

use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use nix::unistd::Pid;
use profdrain_tests::{Signal, Start, gpu_arch};
use tempfile::TempDir;

use crate::workspace::{self, Run};
use comparison::{Comparison, Unit};
use target::Target;

type Measure = fn(&Bench) -> Result<Vec<Comparison>>;

const ROWS: &[(&str, Measure)] = &[
    ("compute", following::computing),
    ("launch", following::launching),
    ("snapshot", commands::beside_gdb),
    ("interval", commands::interval),
    ("holds", holds::holds),
    ("run", commands::run),
    ("daemon", daemon::crowd),
    ("bystanders", daemon::bystanders),
    ("tenfold", scaling::tenfold),
    ("hip", commands::hip),
    ("continuous", following::continuous),
    ("churn", following::churning),
    ("report", report::beside_llvm),
    ("fleet", fleet::ten_thousand_nodes),
    ("sample", sampling::overhead),
    ("symbolize", sampling::symbolize),
    ("sample-pgo", sampling::rebuilt_speed),
];

/// They get a third of the runs.
const SLOW_ROWS: [&str; 4] = ["tenfold", "hip", "churn", "fleet"];
/// They get five times the runs, since their goals lie within the spread of single ones.
const NOISY_ROWS: [&str; 2] = ["holds", "bystanders"];

#[derive(clap::Args)]
pub struct Options {
    /// The benchmarks to run [default: all]
    #[arg(value_name = "BENCHMARK", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.0)))]
    rows: Vec<String>,
    /// Leave out the benchmarks of `sample` and `symbolize`
    #[arg(long, conflicts_with = "rows")]
    counters: bool,
    /// How often each contender runs, after a run that warms it up
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure this profdrain, such as an installed one [default: an optimised build]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

/// What a row has to work with.
struct Bench {
    /// An optimised `profdrain`.
    agent: PathBuf,
    softgpu: PathBuf,
    /// The row's own, empty at first.
    folder: TempDir,
    runs: usize,
}

impl Bench {
    /// Each contender's results, by round. The order rotates, so that none always follows another.
    fn interleave<T, const N: usize>(
        &self,
        contenders: [&dyn Fn() -> Result<T>; N],
    ) -> Result<[Vec<T>; N]> {
        let mut results = [const { Vec::new() }; N];
        for round in 0..=self.runs {
            for index in (0..N).map(|turn| (round + turn) % N) {
                let result = contenders[index]()?;
                results[index].extend((round > 0).then_some(result));
            }
        }
        Ok(results)
    }

    /// The agent's output folder.
    fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    fn clear_out(&self) -> Result<()> {
        if self.out().exists() {
            fs::remove_dir_all(self.out())?;
        }
        Ok(())
    }

    /// A command in the row's folder, whose own profile runtime writes nothing.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("LLVM_PROFILE_FILE", "/dev/null")
            // Cargo sets it to folders of its own.
            .env_remove("LD_LIBRARY_PATH");
        command
    }

    fn profdrain(&self, subcommand: &str) -> Command {
        let mut command = self.command(&self.agent);
        command.args([subcommand, "-o"]).arg(self.out());
        command
    }

    /// `profdrain run` into an empty folder.
    fn run(&self, words: &[OsString]) -> Result<Command> {
        self.clear_out()?;
        let mut command = self.profdrain("run");
        command.args(["-q", "--"]).args(words);
        Ok(command)
    }

    fn on_gpu(&self, program: &Path) -> Vec<OsString> {
        let options = ["--arch".into(), gpu_arch().into(), "--".into()];
        [
            &[self.softgpu.clone().into()],
            &options[..],
            &[program.into()],
        ]
        .concat()
    }

    /// Calls `act` with the pid of a `profdrain attach` that is ready, and then ends that.
    fn attached<T>(
        &self,
        target: &Target,
        options: &[&str],
        act: impl FnOnce(Pid) -> Result<T>,
    ) -> Result<T> {
        let mut command = self.profdrain("attach");
        let mut agent = command.args(options).arg(target.pid().to_string()).start();
        agent.wait_for_stderr("profdrain: ready");
        let result = act(Pid::from_raw(agent.pid()))?;
        agent.signal(Signal::SIGINT);
        agent.wait().assert_code(0);
        Ok(result)
    }

    /// Time for an agent to write its first files.
    fn let_settle(&self) {
        thread::sleep(Duration::from_millis(20));
    }
}

fn median<T: Copy + PartialOrd>(values: &[T]) -> T {
    let mut values = values.to_vec();
    values.sort_by(|one, other| one.partial_cmp(other).expect("each is a number"));
    values[values.len() / 2]
}

/// Of a whole command, which must succeed.
fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    let output = (command.stdout(Stdio::null()).output())
        .with_context(|| format!("cannot start {command:?}"))?;
    let elapsed = start.elapsed();
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {messages}");
    Ok(elapsed)
}

pub fn run(options: &Options) -> Result<()> {
    let built = workspace::target_dir()?.join("release");
    if options.agent.is_none() || !built.join("softgpu").exists() {
        let packages = ["--package", "profdrain", "--package", "softgpu"];
        (workspace::cargo("build").arg("--release").args(packages)).run()?;
    }
    let agent = path::absolute(options.agent.clone().unwrap_or(built.join("profdrain")))?;
    let load = fs::read_to_string("/proc/loadavg")?;
    println!(
        "Medians of {} runs, a third as many in slow benchmarks and five times as many in noisy ones; the load average was {} at the start.\n\n{}",
        options.runs,
        load.split(' ').next().unwrap_or_default(),
        comparison::HEADING
    );
    let is_wanted = |name: &str| match &options.rows[..] {
        [] => !(options.counters && (name.starts_with("sample") || name == "symbolize")),
        rows => rows.iter().any(|row| row == name),
    };
    for (name, measure) in ROWS.iter().filter(|row| is_wanted(row.0)) {
        let comparisons = measure(&Bench {
            agent: agent.clone(),
            softgpu: built.join("softgpu"),
            folder: TempDir::with_prefix("profdrain-bench-")?,
            runs: match usize::from(options.runs) {
                runs if SLOW_ROWS.contains(name) => runs.div_ceil(3),
                runs if NOISY_ROWS.contains(name) => 5 * runs,
                runs => runs,
            },
        });
        for comparison in comparisons.with_context(|| format!("in the benchmark {name}"))? {
            println!("{comparison}");
        }
    }
    Ok(())
}
