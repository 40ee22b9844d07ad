//! The thread that stores each build's coverage mappings. It reads targets' files, which may be
//! large or may never answer, so neither a target nor the writer waits for it.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tracing::warn;

use super::Folder;
use crate::format::{Name, PackedMapping};
use crate::module::{FileCache, pack_mappings};
use crate::process::{budget, open_regular};
use crate::sys::pages;
use crate::text::Text;

/// How long the agent waits at its end for any one file.
const PATIENCE: Duration = Duration::from_secs(60);
/// The files that wait may take this fraction of the agent's descriptors.
const PARTS_OF_DESCRIPTORS: u64 = 32;
/// A section may take this fraction of the agent's memory, since it is copied a few times.
const PARTS_OF_MEMORY: u64 = 4;
const MAX_REMEMBERED: usize = 4096;
/// Packing a mapping of this size leaves enough free memory to be worth giving back.
const LARGE: usize = 256 << 10;

/// A target's file, whose mappings the folder may lack.
pub(crate) struct Offer {
    pub(crate) name: Name,
    /// Stands in for `file`, which is None if it could not be opened or too many wait.
    pub(crate) path: PathBuf,
    pub(crate) inode: u64,
    pub(crate) file: Option<File>,
    pub(crate) files: Arc<FileCache>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Offer>,
    /// The path of the one in hand.
    in_hand: Option<PathBuf>,
    done: u64,
    is_closed: bool,
}

/// What came of the last try for a name.
enum Tried {
    /// The writer has the bytes until they are on disk.
    Packed(Weak<Vec<u8>>),
    /// Another process may have the file.
    NotFound,
    Failed,
}

#[derive(Default)]
pub(crate) struct Mappings {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Mappings {
    /// `open` is called only if the file is not waiting already. This touches no output folder.
    pub(crate) fn offer(&self, mut offer: Offer, open: impl FnOnce() -> Option<File>) {
        let is_same = |it: &Offer| it.name == offer.name && it.file.is_some();
        let is_covered = |queue: &Queue| queue.waiting.iter().any(is_same);
        let waiting = match self.queue() {
            queue if is_covered(&queue) || queue.waiting.len() >= MAX_REMEMBERED => return,
            queue => queue.waiting.len() as u64,
        };
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        if waiting <= descriptors / PARTS_OF_DESCRIPTORS {
            offer.file = open();
        }
        self.queue().waiting.push_back(offer);
        self.changed.notify_all();
    }

    /// Works until [`Self::finish`]. `put` hands a file to the writer.
    pub(super) fn serve(&self, folder: impl Fn() -> Arc<Folder>, put: impl Fn(Name, Arc<Vec<u8>>)) {
        let mut tried = HashMap::new();
        while let Some(offer) = self.next() {
            let is_settled = match tried.get(&offer.name) {
                Some(Tried::Packed(bytes)) => bytes.strong_count() > 0,
                Some(Tried::NotFound) => offer.file.is_none(),
                Some(Tried::Failed) => true,
                None => false,
            };
            if is_settled || folder().contains(&offer.name) {
                continue;
            }
            if tried.len() == MAX_REMEMBERED {
                tried.clear();
            }
            let packed = catch_unwind(AssertUnwindSafe(|| pack(&offer)));
            let outcome =
                match packed.unwrap_or_else(|_| Err(anyhow::anyhow!("a bug in profdrain"))) {
                    Ok(bytes) => {
                        if bytes.len() >= LARGE {
                            pages::give_back_free();
                        }
                        let bytes = Arc::new(bytes);
                        put(offer.name.clone(), bytes.clone());
                        Tried::Packed(Arc::downgrade(&bytes))
                    }
                    Err(cause) => {
                        warn_of(&offer.path, &format!("{cause:#}"));
                        offer.file.map_or(Tried::NotFound, |_| Tried::Failed)
                    }
                };
            tried.insert(offer.name, outcome);
        }
    }

    fn next(&self) -> Option<Offer> {
        let mut queue = self.queue();
        (queue.in_hand, queue.done) = (None, queue.done + 1);
        self.changed.notify_all();
        let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.is_closed;
        let mut queue =
            (self.changed.wait_while(queue, is_idle)).unwrap_or_else(PoisonError::into_inner);
        let offer = queue.waiting.pop_front()?;
        queue.in_hand = Some(offer.path.clone());
        Some(offer)
    }

    /// Waits until what has been offered so far is with the writer, or for `patience`.
    pub(super) fn settle(&self, patience: Duration) {
        let queue = self.queue();
        let all = queue.done + queue.waiting.len() as u64 + u64::from(queue.in_hand.is_some());
        let is_busy =
            |it: &mut Queue| it.done < all && (it.in_hand.is_some() || !it.waiting.is_empty());
        drop(self.changed.wait_timeout_while(queue, patience, is_busy));
    }

    /// Waits until all that was offered is with the writer, or until one file takes too long.
    pub(super) fn finish(&self) {
        let mut queue = self.queue();
        queue.is_closed = true;
        self.changed.notify_all();
        while queue.in_hand.is_some() || !queue.waiting.is_empty() {
            let done = queue.done;
            let woken = (self.changed).wait_timeout_while(queue, PATIENCE, |it| it.done == done);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
            if queue.done == done {
                let waiting = queue.waiting.iter().map(|it| &it.path);
                for path in queue.in_hand.iter().chain(waiting) {
                    warn_of(path, "reading took too long");
                }
                return;
            }
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pack(offer: &Offer) -> anyhow::Result<Vec<u8>> {
    let opened;
    let file = match &offer.file {
        Some(file) => file,
        None => {
            opened = open_regular(&offer.path)?;
            let is_it = opened.metadata()?.ino() == offer.inode;
            anyhow::ensure!(is_it, "the file at its path is not the one that was mapped");
            &opened
        }
    };
    let limit = budget::bytes() / PARTS_OF_MEMORY;
    let packed = pack_mappings(file, &offer.name, &offer.files, limit)?;
    Ok(PackedMapping::encode_file(&packed))
}

fn warn_of(path: &Path, cause: &str) {
    warn!(
        "cannot store the coverage mapping of {}: {cause}; `profdrain report` will need that file",
        Text::of(path)
    );
}
