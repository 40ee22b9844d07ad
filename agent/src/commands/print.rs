//! Printing a result on stdout.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use serde::Serialize;

use super::Global;

/// Prints `result` for people or, under `--json`, as one line of JSON.
pub(super) fn result(result: &(impl Display + Serialize), global: &Global) -> anyhow::Result<()> {
    match global.json {
        true => bytes((serde_json::to_string(result)? + "\n").as_bytes()),
        false => bytes(result.to_string().as_bytes()),
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot print the result"),
    }
}
