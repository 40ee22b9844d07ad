//! `cargo xtask test`.

use std::ffi::OsString;

use anyhow::Result;
use profdrain_toolchains::{Error, Toolchain};

use crate::workspace::{self, Run};
use crate::{bench, lint};

#[derive(clap::Args)]
pub struct Options {
    /// Test optimised builds
    #[arg(long)]
    release: bool,
    /// For `cargo test`, such as a part of the names of the tests to run
    #[arg(allow_hyphen_values = true)]
    cargo_arguments: Vec<OsString>,
    /// For the test programs, such as --nocapture
    #[arg(last = true)]
    test_arguments: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    install_toolchains()?;
    let cargo = |subcommand| {
        let mut cargo = workspace::cargo(subcommand);
        cargo
            .arg("--workspace")
            .args(options.release.then_some("--release"));
        cargo
    };
    // `cargo test` leaves out the agent and the soft GPU, which the end-to-end tests run. With
    // `--tests` both commands resolve the same features, so nothing is compiled twice.
    cargo("build").args(["--lib", "--bins", "--tests"]).run()?;
    cargo("test")
        .arg("--no-fail-fast")
        .args(&options.cargo_arguments)
        .args((!options.test_arguments.is_empty()).then_some("--"))
        .args(&options.test_arguments)
        .run()
}

/// Tests would install what they use, but with their progress interleaved and their clocks running.
fn install_toolchains() -> Result<()> {
    let unused = [
        &lint::OWN_TOOLCHAINS[..],
        &bench::OWN_TOOLCHAINS,
        Toolchain::FOR_GUESTS,
    ]
    .concat();
    for toolchain in Toolchain::ALL {
        if unused.contains(toolchain) {
            continue;
        }
        match toolchain.prefix() {
            Err(Error::Unavailable(reason)) => {
                eprintln!("Tests that need {} cannot run: {reason}", toolchain.name());
            }
            result => drop(result?),
        }
    }
    Ok(())
}
