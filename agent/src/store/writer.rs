//! The thread that encodes and writes, so that no target ever waits for a disk.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indexmap::IndexMap;
use tracing::{debug, error, info};

use super::{Folder, Manifest, Name};
use crate::module::Layout;
use crate::profraw;
use crate::reading::{Counts, Frame};
use crate::text::Text;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Memory for files that cannot be written yet. Past it the oldest are given up.
const MAX_WAITING_BYTES: usize = 1 << 30;

pub(crate) struct Profile {
    pub(crate) layout: Arc<Layout>,
    pub(crate) frame: Arc<Frame>,
    pub(crate) counts: Arc<Counts>,
}

pub(crate) enum Content {
    Profile(Profile),
    /// Waits for the profiles that it lists, so that it never describes a reading not on disk.
    Manifest(Box<Manifest>),
    Bytes(Vec<u8>),
    /// Bytes that are worked out only if they come to be written.
    Encoded(Box<dyn Fn() -> Vec<u8> + Send>),
    /// The file must go.
    Nothing,
}

struct Item {
    content: Content,
    only_if_missing: bool,
}

#[derive(Default)]
struct Queue {
    /// A later content takes the place of an earlier one that is still waiting.
    waiting: IndexMap<Name, Item>,
    closed: bool,
}

/// Where the collector hands in files. No call on it waits for the writer.
pub(crate) struct Store {
    folder: Mutex<Arc<Folder>>,
    queue: Mutex<Queue>,
    changed: Condvar,
    listener: OnceLock<Listener>,
}

type Listener = Box<dyn Fn(&Name) + Send + Sync>;

impl Store {
    pub(crate) fn folder(&self) -> Arc<Folder> {
        self.folder.lock().expect("no holder panics").clone()
    }

    pub(crate) fn put(&self, name: Name, content: Content) {
        let item = Item {
            content,
            only_if_missing: false,
        };
        self.queue().waiting.insert(name, item);
        self.changed.notify_one();
    }

    /// For content that has not changed, in case its file was never there or has been removed.
    pub(crate) fn put_if_missing(&self, name: Name, content: Content) {
        self.queue().waiting.entry(name).or_insert(Item {
            content,
            only_if_missing: true,
        });
        self.changed.notify_one();
    }

    /// The first `listener` is called on the writer's thread after each profile.
    pub(crate) fn on_profile_written(&self, listener: impl Fn(&Name) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    fn write(&self, name: &Name, item: &Item) -> io::Result<()> {
        let mut folder = self.folder();
        if let Some(recreated) = folder.recreated() {
            folder = Arc::new(recreated?);
            error!(
                "{} was removed with the files in it; made it again",
                Text::of(folder.path())
            );
            *self.folder.lock().expect("no holder panics") = folder.clone();
        }
        if item.only_if_missing && folder.contains(name) {
            return Ok(());
        }
        match &item.content {
            Content::Profile(profile) => folder.write(
                name,
                &profraw::encode(&profile.layout, &profile.frame, &profile.counts),
            ),
            Content::Manifest(manifest) => folder.write(name, &[manifest.to_bytes()]),
            Content::Bytes(bytes) => folder.write(name, &[bytes]),
            Content::Encoded(encode) => folder.write(name, &[encode()]),
            Content::Nothing => return folder.remove(name),
        }?;
        debug!("wrote {name}");
        if let (Content::Profile(_), Some(listener)) = (&item.content, self.listener.get()) {
            listener(name);
        }
        Ok(())
    }

    /// Writes until the queue is closed, and returns the number of files that were given up.
    fn drain(&self) -> usize {
        let mut failed = IndexMap::new();
        let mut reported = HashSet::new();
        let mut lost = 0;
        loop {
            let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.closed;
            let mut queue = match failed.is_empty() {
                true => self.changed.wait_while(self.queue(), is_idle).ok(),
                false => self
                    .changed
                    .wait_timeout_while(self.queue(), RETRY_AFTER, is_idle)
                    .ok()
                    .map(|(queue, _)| queue),
            }
            .expect("no holder panics");
            let (arrived, closed) = (std::mem::take(&mut queue.waiting), queue.closed);
            drop(queue);

            let mut batch = std::mem::take(&mut failed);
            for (name, item) in arrived {
                if !(item.only_if_missing && batch.contains_key(&name)) {
                    batch.insert(name, item);
                }
            }
            batch.sort_by_cached_key(|_, item| item.content.turn());
            for (name, item) in batch {
                if item.content.needs_any(&failed) {
                    failed.insert(name, item);
                } else if let Err(cause) = self.write(&name, &item) {
                    if reported.insert(cause.kind()) {
                        let folder = self.folder();
                        error!(
                            "cannot write {name} in {}: {cause}; trying again",
                            Text::of(folder.path())
                        );
                    }
                    failed.insert(name, item);
                }
            }
            if failed.is_empty() && !std::mem::take(&mut reported).is_empty() {
                info!("writing works again");
            }
            let mut bytes = 0;
            let affordable = failed.values().rev().take_while(|item| {
                bytes += item.content.bytes();
                bytes <= MAX_WAITING_BYTES && !closed
            });
            let excess = failed.len() - affordable.count();
            for (name, _) in failed.drain(..excess) {
                error!("gave up on {name}, which could not be written");
                lost += 1;
            }
            if closed {
                return lost;
            }
        }
    }
}

impl Content {
    /// State goes before the profiles that rest on it, and is removed last.
    fn turn(&self) -> u8 {
        match self {
            Self::Bytes(_) | Self::Encoded(_) => 0,
            Self::Profile(_) => 1,
            Self::Manifest(_) => 2,
            Self::Nothing => 3,
        }
    }

    fn needs_any(&self, failed: &IndexMap<Name, Item>) -> bool {
        let Self::Manifest(manifest) = self else {
            return false;
        };
        !failed.is_empty()
            && manifest
                .profiles
                .iter()
                .filter_map(|profile| Name::parse(&profile.file))
                .any(|name| failed.contains_key(&name))
    }

    /// Roughly.
    fn bytes(&self) -> usize {
        1024 + match self {
            Self::Profile(profile) => {
                profile.layout.counters() * 8 + profile.layout.functions() * 64
            }
            Self::Manifest(manifest) => manifest.profiles.len() * 1024,
            Self::Bytes(bytes) => bytes.len(),
            Self::Encoded(_) | Self::Nothing => 0,
        }
    }
}

pub(crate) struct Writer {
    store: Arc<Store>,
    thread: JoinHandle<usize>,
}

impl Writer {
    pub(crate) fn start(folder: Folder) -> io::Result<Self> {
        let store = Arc::new(Store {
            folder: Mutex::new(Arc::new(folder)),
            queue: Mutex::default(),
            changed: Condvar::new(),
            listener: OnceLock::new(),
        });
        let drained = store.clone();
        let thread = thread::Builder::new()
            .name("writer".into())
            .spawn(move || drained.drain())?;
        Ok(Self { store, thread })
    }

    pub(crate) fn store(&self) -> Arc<Store> {
        self.store.clone()
    }

    /// Writes what is waiting, and returns the number of files that could not be written.
    pub(crate) fn finish(self) -> usize {
        self.store.queue().closed = true;
        self.store.changed.notify_one();
        self.thread.join().expect("the writer does not panic")
    }
}
