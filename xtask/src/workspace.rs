//! The checkout, and running commands in it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is inside the checkout")
}

/// Cargo's build folder, wherever it is configured to be: this program is `debug/xtask` in it.
pub fn target_dir() -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    Ok(xtask
        .ancestors()
        .nth(2)
        .context("run this as `cargo xtask`")?
        .into())
}

/// A command that runs in the checkout's root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = command(env!("CARGO"));
    cargo.arg(subcommand);
    // `cargo run` has described xtask in these. Build scripts that watch them would run again, and all
    // that depends on them be built again, after each direct call of cargo.
    let is_of_xtask =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_xtask)) {
        cargo.env_remove(name);
    }
    cargo
}

/// Writes a committed file that `cargo xtask TASK` builds, or only checks that it is current.
pub fn update_committed(file: &str, built: &[u8], only_check: bool, task: &str) -> Result<()> {
    let path = root().join(file);
    if fs::read(&path).is_ok_and(|committed| committed == built) {
        eprintln!("{file} is up to date");
        return Ok(());
    }
    ensure!(
        !only_check,
        "{file} is not what its source builds to; run `cargo xtask {task}` and commit the result"
    );
    fs::write(&path, built).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("Wrote {file} ({} bytes)", built.len());
    Ok(())
}

pub trait Run {
    /// Runs the command to its end, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;

    /// Like [`Self::run`], and gives what it wrote to stdout.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        succeeded(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| cannot_start(self))?;
        succeeded(self, output.status)?;
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", shown(command))
}

fn succeeded(command: &Command, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{}` failed ({status})", shown(command));
    Ok(())
}

fn shown(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}
