//! `cargo xtask`: profdrain's developer commands.

mod probes;
mod toolchain;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// profdrain's developer commands. Each installs the toolchains that it lacks, once.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the eBPF probes into the object that the agent embeds
    Probes(probes::Options),
    /// Install toolchains and print their folders
    Toolchain(toolchain::Options),
}

fn main() -> ExitCode {
    let result = if probes::is_rustc_wrapper() {
        probes::wrap_rustc()
    } else {
        match Task::parse() {
            Task::Probes(options) => probes::run(&options),
            Task::Toolchain(options) => toolchain::run(&options),
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
