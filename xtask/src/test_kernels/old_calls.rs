//! `xtask old-calls -- CMD`, with which a guest passes for Linux 4.18.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use profdrain_tests::Filter;

#[derive(clap::Args)]
pub struct Options {
    program: OsString,
    arguments: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    Filter::Linux418.install();
    let failure = Command::new(&options.program)
        .args(&options.arguments)
        .exec();
    Err(failure).with_context(|| format!("cannot run {:?}", options.program))
}
