//! `cargo xtask test-kernels`: the end-to-end tests under Debian's stock kernels.

pub mod guest;
mod initramfs;
pub mod kernel;
pub mod old_calls;
mod outcome;
pub mod pass;
mod plan;

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use self::kernel::Kernel;
use self::outcome::Outcome;
use self::pass::{Pass, User};

/// Starts the line that a guest prints before each pass.
const HEADING: &str = "== Testing on ";

#[derive(clap::Args)]
pub struct Options {
    /// The kernels to boot, one after another
    #[arg(
        long = "kernel",
        value_delimiter = ',',
        default_value = "4.18,5.10,6.1,6.12,7,6.1-no-lsm,6.12-no-lsm,7-no-lsm"
    )]
    kernels: Vec<Kernel>,
    /// Who runs the tests
    #[arg(long = "user", value_delimiter = ',', default_value = "root,nobody")]
    users: Vec<User>,
    /// Yama's ptrace_scope
    #[arg(long = "scope", value_delimiter = ',', default_value = "0,1", value_parser = clap::value_parser!(u8).range(0..=1))]
    scopes: Vec<u8>,
    /// Run only a few tests of each kind
    #[arg(long, conflicts_with = "filters")]
    core: bool,
    /// Run this bash command as root in the checkout, in place of tests. $E2E is the test program
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["core", "filters", "users", "scopes"])]
    shell: Option<String>,
    #[command(flatten)]
    guest: guest::Options,
    /// Parts of the names of the tests to run [default: the collection, safety and daemon tests]
    filters: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let tests = guest::prepare(&options.kernels)?;
    match &options.shell {
        Some(command) => run_shell(options, command, &tests),
        None => run_tests(options, &tests),
    }
}

fn run_shell(options: &Options, command: &str, tests: &Path) -> Result<()> {
    let tests = tests.to_string_lossy();
    let script = format!("export E2E={}\n{command}", shlex::try_quote(&tests)?);
    options.kernels.iter().try_for_each(|&kernel| {
        eprintln!("== Booting Linux {kernel}");
        guest::run(kernel, &script, &options.guest, |line| println!("{line}"))
    })
}

fn run_tests(options: &Options, tests: &Path) -> Result<()> {
    let (mut summary, mut is_success, mut passed) = (String::new(), true, 0);
    for &kernel in &options.kernels {
        let passes = plan::passes(options, kernel);
        if passes.is_empty() {
            continue;
        }
        let script = script(&passes, tests)?;
        let (mut outcomes, ended) = boot(kernel, &script, options);
        if let Err(error) = ended {
            eprintln!("error: {error:#}");
            is_success = false;
        }
        outcomes.resize_with(passes.len(), Outcome::default);
        for (pass, outcome) in passes.iter().zip(outcomes) {
            writeln!(summary, "{pass}: {outcome}")?;
            is_success &= outcome.is_success();
            passed += outcome.passed();
        }
    }
    print!("\n{summary}");
    ensure!(is_success, "a pass failed, did not finish or had no test");
    ensure!(passed > 0, "every test skipped");
    Ok(())
}

fn boot(kernel: Kernel, script: &str, options: &Options) -> (Vec<Outcome>, Result<()>) {
    let mut outcomes = Vec::new();
    eprintln!("== Booting Linux {kernel}");
    let ended = guest::run(kernel, script, &options.guest, |line| {
        println!("{line}");
        if line.starts_with(HEADING) {
            outcomes.push(Outcome::default());
        } else if let Some(outcome) = outcomes.last_mut() {
            outcome.read(line);
        }
    });
    (outcomes, ended)
}

fn script(passes: &[Pass], tests: &Path) -> Result<String> {
    let mut script = String::from("uname -rv; status=0\n");
    for pass in passes {
        writeln!(script, "echo '{HEADING}{pass}'")?;
        writeln!(script, "{} || status=1", pass.command(tests)?)?;
    }
    Ok(script + "exit $status")
}
