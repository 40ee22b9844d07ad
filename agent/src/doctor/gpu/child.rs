//! A `profdrain` that `doctor --gpu` has started. A bad driver can hang it, so each wait is bounded.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, anyhow, bail};

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Child {
    process: process::Child,
    lines: Receiver<String>,
    stderr: File,
}

impl Child {
    pub(super) fn start(arguments: &[OsString]) -> anyhow::Result<Self> {
        let stderr = tempfile::tempfile()?;
        let mut process = Command::new(env::current_exe()?)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .spawn()
            .context("cannot start profdrain again")?;
        let stdout = BufReader::new(process.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            (stdout.lines().map_while(Result::ok)).try_for_each(|line| sender.send(line))
        })?;
        Ok(Self {
            process,
            lines,
            stderr,
        })
    }

    /// `None` at the end of its output.
    pub(super) fn line(&mut self) -> anyhow::Result<Option<String>> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Ok(Some(line)),
            Err(RecvTimeoutError::Disconnected) => Ok(None),
            Err(RecvTimeoutError::Timeout) => bail!("no answer in {} s", PATIENCE.as_secs()),
        }
    }

    pub(super) fn end_input(&mut self) {
        self.process.stdin = None;
    }

    pub(super) fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        while self.line()?.is_some() {}
        Ok(self.process.wait()?)
    }

    /// The lines of its stderr, once it has ended.
    pub(super) fn messages(&mut self) -> io::Result<Vec<String>> {
        let mut bytes = Vec::new();
        self.stderr.rewind()?;
        self.stderr.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().map(|it| it.trim_start_matches("profdrain: "));
        Ok(lines.map(Into::into).collect())
    }

    /// For one that has ended without doing its job.
    pub(super) fn failure(&mut self, status: ExitStatus) -> anyhow::Error {
        let messages = self.messages().unwrap_or_default();
        let error = messages.iter().find_map(|it| it.strip_prefix("error: "));
        match (error, messages.first()) {
            (Some(error), _) => anyhow!("{error}"),
            (None, Some(first)) => anyhow!("{first} ({status})"),
            (None, None) => anyhow!("it ended early ({status})"),
        }
    }
}

impl Drop for Child {
    /// One that hangs in the driver may not end even so, and is not waited for.
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.try_wait();
    }
}
