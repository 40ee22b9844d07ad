//! The thread that writes the lines. Nothing waits for it: when it falls behind, lines are dropped
//! and counted.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::json;
use tracing::warn;

use super::kind::Source;
use super::line::{self, Stamp};
use crate::store::Access;
use crate::text::Text;

const MAX_WAITING_BYTES: usize = 8 << 20;
/// A pipe takes this much at once, so that a target which shares it cannot split a line.
const BATCH_BYTES: usize = libc::PIPE_BUF;
/// At the end, a reader that takes nothing for this long is given up on.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Destination {
    Open(File),
    /// Opening it waits for a reader.
    Fifo(PathBuf),
}

impl Destination {
    /// A daemon keeps its files to itself, and adds to what it wrote before a restart.
    pub(super) fn open(path: &Path, access: Access) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Open(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        }
        if path
            .metadata()
            .is_ok_and(|found| found.file_type().is_fifo())
        {
            return Ok(Self::Fifo(path.into()));
        }
        let mut options = OpenOptions::new();
        match access {
            Access::Anyone => options.write(true).truncate(true),
            Access::Owner => options.append(true).mode(0o600),
        };
        options.create(true).open(path).map(Self::Open)
    }
}

#[derive(Default)]
struct Queue {
    /// Each with the number of events that it stands for. They stay until they are written.
    lines: VecDeque<(Vec<u8>, u64)>,
    bytes: usize,
    /// Dropped since the last line that told of it.
    untold: u64,
    dropped: u64,
    has_warned: bool,
    is_broken: bool,
}

#[derive(Default)]
pub(super) struct Output {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Output {
    pub(super) fn start(destination: Destination, path: &Path) -> io::Result<Arc<Self>> {
        let output = Arc::new(Self::default());
        let (own, path) = (output.clone(), path.to_owned());
        thread::Builder::new()
            .name("event-writer".into())
            .spawn(move || {
                let Err(cause) = own.drain(destination);
                warn!(
                    "cannot write events to {}: {cause}; dropping the rest",
                    Text::of(&path)
                );
                own.queue().is_broken = true;
                own.changed.notify_all();
            })?;
        Ok(output)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    pub(super) fn put(&self, line: Vec<u8>) {
        let mut queue = self.queue();
        // A gap ends only when there is room for a while, so that gaps are few.
        let room = MAX_WAITING_BYTES / if queue.untold > 0 { 2 } else { 1 };
        if queue.is_broken || queue.bytes > room {
            if !queue.is_broken && !std::mem::replace(&mut queue.has_warned, true) {
                warn!("events are being dropped, because their reader is too slow");
            }
            queue.untold += 1;
        } else {
            queue.tell_of_gap();
            queue.push(line, 1);
        }
    }

    /// Notes events that were lost before they became lines.
    pub(super) fn count_lost(&self, count: u64) {
        self.queue().untold += count;
    }

    /// Starts writing what has been put.
    pub(super) fn flush(&self) {
        self.changed.notify_all();
    }

    /// Waits for as long as the reader reads, and returns how many events it never got.
    pub(super) fn finish(&self) -> u64 {
        let mut queue = self.queue();
        queue.tell_of_gap();
        self.changed.notify_all();
        while !queue.lines.is_empty() && !queue.is_broken {
            let before = queue.bytes;
            let is_stuck = |queue: &mut Queue| queue.bytes == before && !queue.is_broken;
            let waited = self.changed.wait_timeout_while(queue, PATIENCE, is_stuck);
            queue = waited.expect("no holder panics").0;
            queue.is_broken |= queue.bytes == before;
        }
        queue.dropped + queue.lines.iter().map(|(_, events)| events).sum::<u64>()
    }

    fn drain(&self, destination: Destination) -> io::Result<std::convert::Infallible> {
        let mut file = match destination {
            Destination::Open(file) => Patient(file),
            Destination::Fifo(path) => Patient(OpenOptions::new().write(true).open(path)?),
        };
        let mut batch = Vec::new();
        loop {
            let is_idle = |queue: &mut Queue| queue.lines.is_empty() || queue.is_broken;
            let queue = self
                .changed
                .wait_while(self.queue(), is_idle)
                .expect("no holder panics");
            let mut count = 0;
            batch.clear();
            for (line, _) in &queue.lines {
                if count > 0 && batch.len() + line.len() > BATCH_BYTES {
                    break;
                }
                batch.extend_from_slice(line);
                count += 1;
            }
            drop(queue);
            file.write_all(&batch)?;
            let mut queue = self.queue();
            queue.lines.drain(..count);
            queue.bytes -= batch.len();
            if queue.lines.is_empty() {
                queue.tell_of_gap();
            }
            self.changed.notify_all();
        }
    }
}

impl Queue {
    fn push(&mut self, line: Vec<u8>, events: u64) {
        self.bytes += line.len();
        self.lines.push_back((line, events));
    }

    fn tell_of_gap(&mut self) {
        if self.untold > 0 {
            let count = std::mem::take(&mut self.untold);
            self.dropped += count;
            let stamp = Stamp::now(std::process::id() as i32);
            let details = json!({ "count": count });
            self.push(
                line::encode("events_dropped", Source::Agent, stamp, &details),
                0,
            );
        }
    }
}

/// A target that shares stdout may have made it non-blocking, as Node.js does.
struct Patient(File);

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    let writable = PollFd::new(self.0.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [writable], PollTimeout::NONE)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
