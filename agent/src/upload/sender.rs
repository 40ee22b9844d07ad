//! Sending the outbox, each window after what a report needs of its builds.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::{debug, error};

use super::bucket::{Bucket, is_refusal};
use super::outbox::{Waiting, build_name};
use crate::format::bucket::{Window, keys};
use crate::format::{Name, timestamp};
use crate::store::{Changes, Folder};

/// While the bucket answers, this many windows are marked as tried at a time.
const BATCH: usize = 32;
const MAX_REMEMBERED: usize = 1 << 16;

/// How uploading goes. The counts are since the agent started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) url: String,
    pub(crate) windows_sent: u64,
    pub(crate) bytes_sent: u64,
    /// When the bucket last took a window.
    pub(crate) last_upload: Option<String>,
    pub(crate) backlog_windows: usize,
    pub(crate) backlog_bytes: u64,
    /// The end of the oldest window that waits.
    pub(crate) backlog_since: Option<String>,
    pub(crate) failures: u64,
    /// Why the last attempt to send a window failed, if it did.
    pub(crate) send_error: Option<String>,
    /// The same for sealing one.
    pub(crate) seal_error: Option<String>,
}

pub(super) struct Sender {
    /// The streams to send, or None for all.
    streams: Option<HashSet<String>>,
    progress: Mutex<Progress>,
    /// The builds, mappings and code objects that the bucket is known to have.
    sent: Mutex<HashSet<Name>>,
    /// The mappings and code objects that are to be sent once the folder has them.
    awaited: Mutex<HashSet<Name>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

fn remember(names: &Mutex<HashSet<Name>>, name: &Name) {
    let mut names = locked(names);
    if names.len() >= MAX_REMEMBERED {
        names.clear();
    }
    names.insert(name.clone());
}

/// After a lost reply, a writer that may not replace objects is refused its own.
fn put(bucket: &Bucket, key: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
    let size = bytes.len() as u64;
    match bucket.put(key, bytes) {
        Err(cause) if is_refusal(&cause) && bucket.size_of(key) == Some(size) => Ok(()),
        result => result,
    }
}

impl Sender {
    pub(super) fn new(url: String, streams: Option<HashSet<String>>, files: Vec<Name>) -> Self {
        Self {
            streams,
            progress: Mutex::new(Progress {
                url,
                ..Progress::default()
            }),
            sent: Mutex::default(),
            awaited: Mutex::new(files.into_iter().collect()),
        }
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        locked(&self.progress)
    }

    pub(super) fn has_sent(&self, file: &Name) -> bool {
        locked(&self.sent).contains(file)
    }

    fn waiting(&self, notes: &[Name]) -> Vec<Waiting> {
        let streams = self.streams.as_ref();
        let is_wanted = |it: &Waiting| streams.is_none_or(|all| all.contains(&it.key.stream));
        Waiting::among(notes).filter(is_wanted).collect()
    }

    pub(super) fn measure_backlog(&self, folder: &Folder) {
        // Of two threads that measure, the one that has looked last must write last.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = locked(&TURN);
        if let Ok(notes) = folder.list_in(Name::UPLOAD) {
            let waiting = self.waiting(&notes);
            let bytes = waiting.iter().map(|it| folder.size_of(&it.name())).sum();
            let mut progress = self.progress();
            (progress.backlog_windows, progress.backlog_bytes) = (waiting.len(), bytes);
            progress.backlog_since = waiting.first().map(|it| timestamp(it.key.end));
        }
    }

    /// Stops at the first failure.
    pub(super) fn send_all(&self, folder: &Folder, bucket: &Bucket) -> anyhow::Result<()> {
        let mut at_once = 1;
        loop {
            let changes = Changes::begin(folder)?;
            let mut batch = self.waiting(changes.notes());
            batch.truncate(std::mem::replace(&mut at_once, BATCH));
            if batch.is_empty() {
                break;
            }
            let mark = |window: &mut Waiting| {
                let sealed = window.name();
                window.was_tried = true;
                (sealed, window.name())
            };
            let untried = batch.iter_mut().filter(|it| !it.was_tried);
            changes.rename(&untried.map(mark).collect::<Vec<_>>())?;
            let sent = (batch.iter()).try_for_each(|window| self.send(window, folder, bucket));
            self.measure_backlog(folder);
            sent?;
        }
        let awaited = locked(&self.awaited).clone();
        (awaited.iter()).try_for_each(|it| self.send_file(it, &keys::file(it), folder, bucket))
    }

    fn send(&self, waiting: &Waiting, folder: &Folder, bucket: &Bucket) -> anyhow::Result<()> {
        let name = waiting.name();
        // Another agent may have sent it.
        let Some(object) = folder.read(&name)? else {
            return Ok(());
        };
        let window = match Window::decode(&object) {
            Ok(window) => window,
            Err(cause) => {
                let aside = Name::in_upload(format_args!("{}.unusable", name.file()));
                error!("cannot send {name}: {cause}; it is now {aside}");
                self.progress().failures += 1;
                return Ok(Changes::begin(folder)?.rename(&[(name, aside)])?);
            }
        };
        for part in &window.parts {
            let (build, key) = (build_name(part.build), keys::build(part.build));
            self.send_file(&build, &key, folder, bucket)?;
            for file in part.files() {
                self.send_file(&file, &keys::file(&file), folder, bucket)?;
            }
        }
        let bytes = object.len() as u64;
        let key = waiting.key.to_string();
        put(bucket, &key, object)?;
        folder.remove(&name)?;
        debug!("sent {key}");
        let mut progress = self.progress();
        progress.windows_sent += 1;
        progress.bytes_sent += bytes;
        progress.last_upload = Some(timestamp(SystemTime::now()));
        Ok(())
    }

    fn send_file(
        &self,
        name: &Name,
        key: &str,
        folder: &Folder,
        bucket: &Bucket,
    ) -> anyhow::Result<()> {
        if self.has_sent(name) {
            return Ok(());
        }
        let Some(bytes) = folder.read(name)?.filter(|it| !it.is_empty()) else {
            if name.subfolder() != Some(Name::UPLOAD) {
                remember(&self.awaited, name);
            }
            return Ok(());
        };
        let size = bytes.len() as u64;
        if bucket.size_of(key) != Some(size) {
            put(bucket, key, bytes)?;
            debug!("sent {key}");
            self.progress().bytes_sent += size;
        }
        remember(&self.sent, name);
        locked(&self.awaited).remove(name);
        Ok(())
    }
}
