//! `cargo xtask stress-upload`: kills a daemon and its S3 server at random instants, while programs
//! start, work and end. The bucket must then have each of their calls once.

use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use fastrand::Rng;
use profdrain_tests::{
    Bucket, Inside, Machine, Process, RawProfile, S3, Signal, Start, deadline, profiles, steps,
};

use crate::workspace::{self, Run};

const MAX_PROGRAMS: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// How often to kill the daemon, and how often the server, at least
    #[arg(long, default_value_t = 200)]
    kills: u32,
    /// Chooses the instants
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Program {
    process: Inside,
    calls: u64,
    /// It gets no more work.
    is_retiring: bool,
}

struct Bench {
    machine: Machine,
    bucket: Bucket,
    random: Rng,
    programs: Vec<Program>,
    started: u64,
    calls: u64,
}

pub fn run(options: &Options) -> Result<()> {
    workspace::cargo("build")
        .args(["--workspace", "--lib", "--bins", "--tests"])
        .run()?;
    let mut s3 = S3::new();
    let mut bench = Bench {
        machine: Machine::new(),
        bucket: s3.bucket("stress"),
        random: Rng::with_seed(options.seed),
        programs: Vec::new(),
        started: 0,
        calls: 0,
    };
    let (mut daemon, mut daemon_dies) = (bench.daemon(), bench.within(1500));
    let mut server_dies = None;
    let (mut daemon_kills, mut server_kills, mut cut_seals, mut windows) = (0, 0, 0, 0);
    while daemon_kills.min(server_kills) < options.kills {
        bench.move_programs();
        if Instant::now() >= daemon_dies {
            let killed = Inside::new(daemon).end(Signal::SIGKILL);
            ensure!(!killed.stderr.contains("cannot end the window"), "{killed}");
            windows += killed.stderr.matches("sent v1/windows").count();
            cut_seals += u32::from(bench.is_amid_seal());
            daemon_kills += 1;
            (daemon, daemon_dies) = (bench.daemon(), bench.within(1500));
        }
        // Its time runs from when it listens, or most kills would find it starting.
        if server_dies.is_none() && TcpStream::connect(("127.0.0.1", s3.port())).is_ok() {
            server_dies = Some(bench.within(1200));
        }
        if server_dies.take_if(|it| Instant::now() >= *it).is_some() {
            s3.kill();
            s3.start();
            server_kills += 1;
        }
        thread::sleep(Duration::from_millis(bench.random.u64(..20)));
    }
    s3.wait_until_ready();
    daemon.wait_for_stderr("profdrain: ready");
    let stopped = Inside::new(daemon).end(Signal::SIGTERM).assert_code(0);
    ensure!(!stopped.stderr.contains("the upload failed"), "{stopped}");

    let found = ["main", "work"].map(|function| bench.bucket.calls(function, &[]));
    let (started, calls) = (bench.started, bench.calls);
    assert_eq!(
        found,
        [started, calls],
        "the bucket's, and the programs' own"
    );
    println!(
        "{daemon_kills} kills of the daemon ({cut_seals} in the middle of a seal) and \
         {server_kills} of the server, with {windows} windows sent between them: the bucket has the \
         {started} programs and their {calls} calls, each once"
    );
    Ok(())
}

impl Bench {
    fn within(&mut self, milliseconds: u64) -> Instant {
        Instant::now() + Duration::from_millis(self.random.u64(..milliseconds))
    }

    /// It is not yet ready, since its start is to be killed too.
    fn daemon(&self) -> Process {
        let mut command = self.machine.profdrain(&["daemon", "-v", "-o", "out"]);
        command.args(["--upload", &self.bucket.url, "--window", "30ms"]);
        command.args(["--size-limit", "200kB", "--hold-timeout", "30s"]);
        command.arg(format!("--upload-timeout={}s", deadline().as_secs()));
        let mut daemon = command.envs(self.bucket.environment.clone()).start();
        daemon.wait_for_stderr("profdrain: ");
        daemon
    }

    fn is_amid_seal(&self) -> bool {
        let notes = fs::read_dir(self.machine.scratch.out().join("upload"));
        let mut paths = notes.into_iter().flatten().flatten().map(|it| it.path());
        paths.any(|it| {
            it.extension()
                .is_some_and(|it| it == "plan" || it == "staged")
        })
    }

    /// What a program runs last is lost if it ends while no daemon is there. So it ends, by itself
    /// or by a signal, at any time after the folder has its calls.
    fn move_programs(&mut self) {
        let index = self.random.usize(..MAX_PROGRAMS);
        let Some(program) = self.programs.get_mut(index) else {
            self.started += 1;
            return self.programs.push(Program {
                process: self.machine.start(steps("say up serve")),
                calls: 0,
                is_retiring: false,
            });
        };
        if !program.is_retiring {
            let calls = self.random.u32(1..1000);
            program.process.request(calls);
            program.calls += u64::from(calls);
            self.calls += u64::from(calls);
            program.is_retiring = self.random.u8(..40) == 0;
        } else if program.is_in_folder(&self.machine) {
            let process = self.programs.swap_remove(index).process;
            match self.random.bool() {
                true => process.end(Signal::SIGKILL),
                false => process.process.finish().assert_code(0),
            };
        }
    }
}

impl Program {
    fn is_in_folder(&self, machine: &Machine) -> bool {
        let (out, pid) = (machine.scratch.out(), self.process.pid());
        let mut names = fs::read_dir(&out).into_iter().flatten().flatten();
        let manifest = format!("manifest.{pid}.");
        let has_all = |file| RawProfile::read(file).function("work").counters[0] == self.calls;
        names.any(|it| it.file_name().to_string_lossy().starts_with(&manifest))
            && (profiles(out, &format!("host.steps.{pid}.")).into_iter()).any(has_all)
    }
}
