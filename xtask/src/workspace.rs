//! The checkout, and running commands in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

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

pub trait Run {
    /// Runs the command to its end, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let shown = words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        let status = self
            .status()
            .with_context(|| format!("cannot start `{shown}`"))?;
        ensure!(status.success(), "`{shown}` failed ({status})");
        Ok(())
    }
}
