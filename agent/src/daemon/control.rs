//! The daemon's Unix socket: one line of JSON each way, for the daemon's own user alone.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};

use super::status::Status;
use crate::process::Place;
use crate::text::Text;

pub(crate) const DEFAULT_SOCKET: &str = "/run/profdrain/control.sock";
const MAX_REQUEST_BYTES: u64 = 4096;
/// How long either side waits for the other.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Status,
    Folder,
    Release(i32),
    IsReady,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Answer {
    Status(Box<Status>),
    Folder(PathBuf),
    IsReady(bool),
    Done,
}

pub(super) type Reply = oneshot::Sender<Result<Answer, String>>;

/// How the sockets' tasks reach the daemon's loop.
#[derive(Clone)]
pub(super) struct Requests(pub(super) mpsc::UnboundedSender<(Request, Reply)>);

impl Requests {
    pub(super) async fn ask(&self, request: Request) -> Result<Answer, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((request, reply));
        answer
            .await
            .unwrap_or_else(|_| Err("the daemon is stopping".into()))
    }
}

/// Removes the socket when dropped.
pub(super) struct Listening(PathBuf);

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) fn listen(path: &Path, requests: Requests) -> anyhow::Result<Listening> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    match UnixStream::connect(path) {
        Ok(_) => bail!("another daemon answers there"),
        // A daemon that was killed left it.
        Err(_)
            if path
                .symlink_metadata()
                .is_ok_and(|found| found.file_type().is_socket()) =>
        {
            fs::remove_file(path)?;
        }
        Err(_) => {}
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                    PATIENCE,
                    serve(stream, requests.clone()),
                ))),
                // Out of descriptors, for the moment.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(Listening(path.into()))
}

async fn serve(mut stream: tokio::net::UnixStream, requests: Requests) -> io::Result<()> {
    // The socket was open to others between its making and its change of mode.
    if ![0, geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut line = String::new();
    tokio::io::BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_line(&mut line)
        .await?;
    let answer = match serde_json::from_str(&line) {
        Ok(request) => requests.ask(request).await,
        Err(_) => Err("the daemon does not know this request; restart it after an upgrade".into()),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}

/// Asks the daemon at `path`.
pub(crate) fn ask<T: DeserializeOwned>(path: &Path, request: Request) -> anyhow::Result<T> {
    let shown = Text::of(path);
    let mut stream = UnixStream::connect(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => anyhow!(
            "only the daemon's own user may open {shown}; {}",
            Place::here().to_get(&["DAC_OVERRIDE"])
        ),
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!(
                "no daemon answers at {shown}; start {}, or name its socket with --socket",
                Place::here().as_root("profdrain daemon")
            )
        }
        _ => anyhow!("cannot reach the daemon at {shown}: {cause}"),
    })?;
    stream.set_read_timeout(Some(PATIENCE))?;
    writeln!(stream, "{}", serde_json::to_string(&request)?)?;
    let answer: Result<T, String> =
        serde_json::from_reader(BufReader::new(stream)).context("the daemon gave no answer")?;
    answer.map_err(anyhow::Error::msg)
}
