//! `cargo xtask bench`: each figure is a ratio to a peer that ran in turns with it.

mod churn;
mod commands;
mod comparison;
mod conditions;
mod daemon;
mod fleet;
mod following;
mod holds;
mod programs;
mod report;
mod sampling;
mod scaling;
mod server;
mod target;
mod whole;

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use nix::unistd::Pid;
use profdrain_tests::{BusyCores, Signal, Start, gpu_arch};
use tempfile::TempDir;

use crate::workspace::{self, Run};
use comparison::{Comparison, Unit};
use conditions::Variants;
use target::Target;
pub use whole::OWN_TOOLCHAINS;

type Measure = fn(&Bench) -> Result<Vec<Comparison>>;

const ROWS: &[(&str, Measure, Variants)] = &[
    ("compute", following::computing, Variants::None),
    ("launch", following::launching, Variants::None),
    ("snapshot", commands::beside_gdb, Variants::None),
    ("interval", commands::interval, Variants::CoresAndUsers),
    ("holds", holds::holds, Variants::None),
    ("run", commands::run, Variants::None),
    ("daemon", daemon::crowd, Variants::None),
    ("ready", daemon::meeting_a_crowd, Variants::Cores),
    ("bystanders", daemon::bystanders, Variants::Cores),
    ("tenfold", scaling::tenfold, Variants::None),
    ("hip", commands::hip, Variants::None),
    ("continuous", following::continuous, Variants::None),
    ("threads", churn::threads, Variants::CoresAndUsers),
    ("signals", churn::signals, Variants::CoresAndUsers),
    ("dlopen", churn::libraries, Variants::CoresAndUsers),
    ("fork", churn::forks, Variants::CoresAndUsers),
    ("make", whole::make, Variants::CoresAndUsers),
    ("python", whole::python, Variants::CoresAndUsers),
    ("go", whole::go, Variants::CoresAndUsers),
    ("java", whole::java, Variants::CoresAndUsers),
    ("node", whole::node, Variants::CoresAndUsers),
    ("server", server::under_load, Variants::CoresAndUsers),
    ("report", report::beside_llvm, Variants::None),
    ("fleet", fleet::ten_thousand_nodes, Variants::None),
    ("sample", sampling::overhead, Variants::None),
    ("symbolize", sampling::symbolize, Variants::None),
    ("sample-pgo", sampling::rebuilt_speed, Variants::None),
];

/// They get a third of the runs.
const SLOW_ROWS: &[&str] = &[
    "tenfold", "hip", "threads", "signals", "dlopen", "fork", "fleet", "make", "python", "go",
    "java", "node",
];
/// They get five times the runs on idle cores, since their goals lie within the spread of single ones.
const NOISY_ROWS: [&str; 2] = ["holds", "bystanders"];
const GPU_ROWS: [&str; 3] = ["launch", "tenfold", "hip"];
const NOBODY: u32 = 65534;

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
    #[command(flatten)]
    conditions: conditions::Choice,
}

/// What a row has to work with.
struct Bench {
    /// An optimised `profdrain`.
    agent: PathBuf,
    softgpu: PathBuf,
    /// The row's own, empty at first.
    folder: TempDir,
    /// Who its commands run as, if not as this process.
    user: Option<u32>,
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
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("HOME", self.folder.path());
        }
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

/// Other users may have no way into a checkout or a home folder.
fn open_folder() -> Result<TempDir> {
    let folder = TempDir::with_prefix("profdrain-bench-")?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    Ok(folder)
}

pub fn run(options: &Options) -> Result<()> {
    let is_wanted = |name: &str| match &options.rows[..] {
        [] => !(options.counters && (name.starts_with("sample") || name == "symbolize")),
        rows => rows.iter().any(|row| row == name),
    };
    let built = workspace::target_dir()?.join("release");
    let lacks_gpu = GPU_ROWS.into_iter().any(is_wanted) && !built.join("softgpu").exists();
    if options.agent.is_none() || lacks_gpu {
        let packages = ["--package", "profdrain", "--package", "softgpu"];
        (workspace::cargo("build").arg("--release").args(packages)).run()?;
    }
    let agent = path::absolute(options.agent.clone().unwrap_or(built.join("profdrain")))?;
    let programs = open_folder()?;
    let copy = programs.path().join("profdrain");
    fs::copy(&agent, &copy).with_context(|| format!("cannot copy {}", agent.display()))?;
    let load = fs::read_to_string("/proc/loadavg")?;
    println!(
        "Medians of {} runs, a third as many in slow benchmarks and five times as many in noisy ones; the load average was {} at the start.\n\n{}",
        options.runs,
        load.split(' ').next().unwrap_or_default(),
        comparison::HEADING
    );
    for &(name, measure, variants) in ROWS.iter().filter(|row| is_wanted(row.0)) {
        for conditions in options.conditions.of(variants) {
            let (folder, user) = (open_folder()?, conditions.as_nobody.then_some(NOBODY));
            chown(&folder, user, user)?;
            let _busy = conditions.is_busy.then(BusyCores::start);
            let comparisons = measure(&Bench {
                agent: user.map_or(&agent, |_| &copy).clone(),
                softgpu: built.join("softgpu"),
                folder,
                user,
                runs: match usize::from(options.runs) {
                    runs if SLOW_ROWS.contains(&name) => runs.div_ceil(3),
                    runs if NOISY_ROWS.contains(&name) && !conditions.is_busy => 5 * runs,
                    runs => runs,
                },
            });
            let place = || format!("in the benchmark {name}{}", conditions.remark());
            for comparison in comparisons.with_context(place)? {
                println!("{}", comparison.under(conditions));
            }
        }
    }
    Ok(())
}
