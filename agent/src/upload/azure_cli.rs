//! Asking the Azure CLI for a token, from an agent that traces.

use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

const MAX_TOKEN_BYTES: u64 = 64 << 10;

/// `object_store` does the same, but fails unless it gets the command's status, and the tracer takes
/// the status of every child.
pub(super) fn token() -> anyhow::Result<String> {
    let mut az = Command::new("az")
        .args(["account", "get-access-token", "--query", "accessToken"])
        .args(["--resource", "https://storage.azure.com", "--output", "tsv"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start `az` for the Azure CLI's login")?;
    let mut token = String::new();
    let read = (az.stdout.take()).map(|it| it.take(MAX_TOKEN_BYTES).read_to_string(&mut token));
    let _ = az.wait();
    read.transpose()?;
    let token = token.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()),
        "`az account get-access-token` gave no token; run `az login`"
    );
    Ok(token.into())
}
