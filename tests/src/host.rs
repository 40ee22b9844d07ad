//! Tests in a guest have its host run LLVM's tools, because an emulator is slow at that and the
//! guest cannot write the cache. Requests and replies are lines of JSON on a virtio port.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::{env, iter};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// The port's path in a guest.
pub const PORT_VARIABLE: &str = "PROFDRAIN_TEST_HOST";

#[derive(Serialize, Deserialize)]
struct Request {
    words: Vec<OsString>,
    job: Job,
}

#[derive(Serialize, Deserialize)]
enum Job {
    /// Puts a program into the cache, which the guest sees.
    Build { result: PathBuf },
    /// Makes a file from files that only the guest has.
    Convert { inputs: Vec<Vec<u8>> },
}

/// What the tool made, and its warnings; or why it failed.
type Reply = Result<(Vec<u8>, String), String>;

/// Has the host do [`crate::build::build`]. `None` outside a guest.
pub(crate) fn build(command: &Command, result: &Path) -> Option<Result<(), String>> {
    let job = || Job::Build {
        result: result.into(),
    };
    Some(ask(command, job)?.map(drop))
}

/// Has the host run `command INPUTS -o OUTPUT`, and gives its stderr. `None` outside a guest.
#[track_caller]
pub(crate) fn convert(command: &Command, inputs: &[PathBuf], output: &Path) -> Option<String> {
    let job = || Job::Convert {
        inputs: inputs.iter().map(|path| fs::read(path).unwrap()).collect(),
    };
    let (bytes, warnings) = match ask(command, job)? {
        Ok(reply) => reply,
        Err(messages) => panic!("{inputs:?}: {messages}"),
    };
    fs::write(output, bytes).unwrap();
    Some(warnings)
}

fn ask(command: &Command, job: impl FnOnce() -> Job) -> Option<Reply> {
    // A port can be open only once.
    static PORT: LazyLock<Option<Mutex<File>>> = LazyLock::new(|| {
        let path = env::var_os(PORT_VARIABLE)?;
        let port = File::options().read(true).write(true).open(path);
        Some(Mutex::new(port.expect("the port to the host")))
    });
    let port = PORT.as_ref()?;
    let words = iter::once(command.get_program()).chain(command.get_args());
    let request = Request {
        words: words.map(Into::into).collect(),
        job: job(),
    };
    let port = port.lock().unwrap();
    send(&*port, &request).unwrap();
    let reply = BufReader::new(&*port).lines().next().expect("a reply");
    Some(serde_json::from_str(&reply.unwrap()).unwrap())
}

fn send(mut port: impl Write, message: &impl Serialize) -> io::Result<()> {
    port.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// The host's side: answers until the guest has gone.
pub fn serve(requests: impl Read, mut replies: impl Write) -> io::Result<()> {
    for line in BufReader::new(requests).lines() {
        let Request { words, job } = serde_json::from_str(&line?)?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let reply: Reply = match job {
            Job::Build { result } => {
                crate::build::build(command, &result).map(|()| Default::default())
            }
            Job::Convert { inputs } => convert_here(command, &inputs)?,
        };
        send(&mut replies, &reply)?;
    }
    Ok(())
}

fn convert_here(mut command: Command, inputs: &[Vec<u8>]) -> io::Result<Reply> {
    let folder = TempDir::new()?;
    for (index, bytes) in inputs.iter().enumerate() {
        let input = folder.path().join(index.to_string());
        fs::write(&input, bytes)?;
        command.arg(input);
    }
    let output = folder.path().join("output");
    let finished = command.arg("-o").arg(&output).output()?;
    let messages = String::from_utf8_lossy(&finished.stderr).into_owned();
    Ok(match finished.status.success() {
        true => Ok((fs::read(output)?, messages)),
        false => Err(format!("{command:?}\n{messages}")),
    })
}
