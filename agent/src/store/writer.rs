//! The thread that encodes and writes, so that no target ever waits for a disk.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tracing::{debug, error, info};

use super::Folder;
use super::budget::{Budget, Room};
use super::claims::{Claim, Claims};
use super::mappings::Mappings;
use super::shared::SharedProfiles;
use crate::format::profraw;
use crate::format::{Counts, Frame, Layout, Manifest, Name};
use crate::process::budget as memory;
use crate::text::Text;

/// The writer keeps up while fewer files than this wait, with fewer bytes than this.
const SHORT_QUEUE: usize = 32;
const SHORT_QUEUE_BYTES: usize = 4 << 20;
const FAILURES_KEPT: usize = 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Memory for files that cannot be written yet. Past it, or past half the agent's budget, the oldest
/// are given up.
const MAX_WAITING_BYTES: u64 = 1 << 30;

pub(crate) struct Profile {
    pub(crate) layout: Arc<Layout>,
    pub(crate) frame: Arc<Frame>,
    pub(crate) counts: Arc<Counts>,
    /// With an older state, a later agent would take this file for less than it is.
    pub(crate) state: Name,
}

pub(crate) enum Content {
    Profile(Profile),
    /// Waits for the profiles that it lists, so that it never describes a reading not on disk.
    Manifest(Box<Manifest>),
    Bytes(Arc<Vec<u8>>),
    /// Bytes that are worked out only if they come to be written.
    Encoded(Box<dyn Fn() -> Vec<u8> + Send>),
    /// The file must go.
    Nothing,
}

struct Item {
    content: Content,
    only_if_missing: bool,
    /// Items are written in the order in which they were handed in.
    serial: u64,
    /// A manifest's, on its process.
    claim: Option<Arc<Claim>>,
}

#[derive(Default)]
struct Queue {
    /// A later content takes the place of an earlier one that is still waiting.
    waiting: IndexMap<Name, Item>,
    handed_in: u64,
    /// The manifests that have been neither written nor tried, with their serials.
    unwritten: HashMap<Name, u64>,
    /// The serial up to which everything has been written or tried.
    tried: u64,
    /// The manifests that have been written, if anybody has asked for them.
    written: Option<HashSet<Name>>,
    size_limit: Option<u64>,
    /// A new way, which the writer has yet to take over.
    room: Option<Room>,
    health: Health,
    failures: Failures,
    /// The files that the writer has taken, and is not done with.
    in_hand: usize,
    bytes_in_hand: usize,
    is_writing: bool,
    closed: bool,
}

impl Queue {
    fn item(&mut self, content: Content, only_if_missing: bool) -> Item {
        self.handed_in += 1;
        Item {
            content,
            only_if_missing,
            serial: self.handed_in,
            claim: None,
        }
    }
}

/// How writing goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Health {
    pub(crate) files_written: u64,
    /// Those that cannot be written at present, and are kept in memory.
    pub(crate) files_waiting: usize,
    pub(crate) files_lost: usize,
    pub(crate) write_error: Option<String>,
}

/// What has gone wrong in writing. A file that is tried again and again counts once.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) count: u64,
    pub(crate) latest: VecDeque<String>,
}

/// Where followers hand in files. Handing in never waits for the writer.
pub(crate) struct Store {
    folder: Mutex<Arc<Folder>>,
    queue: Mutex<Queue>,
    changed: Condvar,
    listener: OnceLock<Listener>,
    attempted: Condvar,
    shared: SharedProfiles,
    mappings: Mappings,
    claims: Arc<Claims>,
}

type Listener = Box<dyn Fn(&Name) + Send + Sync>;

impl Store {
    pub(crate) fn folder(&self) -> Arc<Folder> {
        self.folder.lock().expect("no holder panics").clone()
    }

    pub(crate) fn put(&self, name: Name, content: Content) {
        let claim = name.is_manifest().then(|| self.claims.claim(name.clone()));
        let mut queue = self.queue();
        let mut item = queue.item(content, false);
        item.claim = claim;
        if name.is_manifest() {
            queue.unwritten.insert(name.clone(), item.serial);
        }
        queue.waiting.insert(name, item);
        // The writer would wake only to wait for the lock.
        drop(queue);
        self.changed.notify_one();
    }

    /// For content that has not changed, in case its file was never there or has been removed.
    pub(crate) fn put_if_missing(&self, name: Name, content: Content) {
        let mut queue = self.queue();
        if !queue.waiting.contains_key(&name) {
            let item = queue.item(content, true);
            queue.waiting.insert(name, item);
        }
        drop(queue);
        self.changed.notify_one();
    }

    pub(crate) fn mappings(&self) -> &Mappings {
        &self.mappings
    }

    pub(super) fn shared(&self) -> &SharedProfiles {
        &self.shared
    }

    /// The first `listener` is called on the writer's thread after each profile.
    pub(crate) fn on_profile_written(&self, listener: impl Fn(&Name) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Waits until a manifest that has been handed in, and all before it, is written or has failed.
    pub(crate) fn settle(&self, manifest: &Name) {
        drop(self.attempted.wait_while(self.queue(), |queue| {
            queue.unwritten.contains_key(manifest) && !queue.closed
        }));
    }

    pub(crate) fn set_size_limit(&self, bytes: Option<u64>) {
        self.queue().size_limit = bytes;
    }

    pub(crate) fn size_limit(&self) -> Option<u64> {
        self.queue().size_limit
    }

    pub(crate) fn make_room_by(&self, room: Room) {
        self.queue().room = Some(room);
        self.changed.notify_one();
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// Waits until all that has been offered or handed in is written or has failed, or for `patience`.
    pub(crate) fn settle_all(&self, patience: Duration) {
        self.mappings.settle(patience);
        let queue = self.queue();
        let handed_in = queue.handed_in;
        let is_busy = |queue: &mut Queue| queue.tried < handed_in && !queue.closed;
        drop(self.attempted.wait_timeout_while(queue, patience, is_busy));
    }

    /// From now on [`Self::take_manifests`] gives those that are written.
    pub(crate) fn note_manifests(&self) {
        self.queue().written = Some(HashSet::new());
    }

    /// Those since the last call.
    pub(crate) fn take_manifests(&self) -> HashSet<Name> {
        (self.queue().written.as_mut().map(std::mem::take)).unwrap_or_default()
    }

    pub(crate) fn health(&self) -> Health {
        self.queue().health.clone()
    }

    /// Those since the last call.
    pub(crate) fn take_failures(&self) -> Failures {
        std::mem::take(&mut self.queue().failures)
    }

    fn note_failure(&self, message: &str) {
        let failures = &mut self.queue().failures;
        failures.count += 1;
        if failures.latest.len() == FAILURES_KEPT {
            failures.latest.pop_front();
        }
        failures.latest.push_back(message.into());
    }

    /// Whether everything that was handed in has been written, or tried.
    pub(crate) fn is_idle(&self) -> bool {
        let queue = self.queue();
        queue.waiting.is_empty() && !queue.is_writing
    }

    /// Whether few files wait to be tried.
    pub(crate) fn keeps_up(&self) -> bool {
        let queue = self.queue();
        queue.waiting.len() + queue.in_hand < SHORT_QUEUE
            && bytes_of(&queue.waiting) + queue.bytes_in_hand < SHORT_QUEUE_BYTES
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    /// The folder, which is made again if it has been removed.
    pub(crate) fn whole_folder(&self) -> io::Result<Arc<Folder>> {
        let mut folder = self.folder();
        if let Some(recreated) = folder.recreated() {
            folder = Arc::new(recreated?);
            let message = format!(
                "{} was removed with the files in it; made it again",
                Text::of(folder.path())
            );
            self.note_failure(&message);
            error!("{message}");
            *self.folder.lock().expect("no holder panics") = folder.clone();
        }
        Ok(folder)
    }

    fn write(&self, name: &Name, item: &Item, budget: &mut Budget) -> io::Result<()> {
        let folder = self.whole_folder()?;
        if item.only_if_missing && folder.contains(name) {
            return Ok(());
        }
        let pieces = match &item.content {
            Content::Profile(profile) => {
                profraw::encode(&profile.layout, &profile.frame, &profile.counts)
            }
            Content::Manifest(manifest) => vec![manifest.to_bytes().into()],
            Content::Bytes(bytes) => vec![bytes.as_slice().into()],
            Content::Encoded(encode) => vec![encode().into()],
            Content::Nothing => return folder.remove(name),
        };
        // A run can be summed only once its manifest says that it is finished, and its profiles
        // cannot be written without its state.
        let is_vital = matches!(item.content, Content::Manifest(_) | Content::Encoded(_));
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        budget.spend(&folder, name, bytes, is_vital)?;
        folder.write(name, &pieces)?;
        debug!("wrote {name}");
        if item.claim.is_some()
            && let Some(written) = &mut self.queue().written
        {
            written.insert(name.clone());
        }
        if let (Content::Profile(_), Some(listener)) = (&item.content, self.listener.get()) {
            listener(name);
        }
        Ok(())
    }

    /// Writes until the queue is closed, and returns the number of files that were given up.
    fn drain(&self) -> usize {
        self.folder().clear_drafts();
        let mut failed = IndexMap::new();
        let (mut reported, mut counted) = (HashSet::new(), HashSet::new());
        let mut health = Health::default();
        let mut budget = Budget::new(self.claims.clone());
        let mut retried = Instant::now();
        loop {
            self.queue().is_writing = false;
            let is_idle = |queue: &mut Queue| {
                queue.waiting.is_empty() && !queue.closed && queue.room.is_none()
            };
            let mut queue = match (!failed.is_empty())
                .then_some(RETRY_AFTER)
                .or(budget.period())
            {
                None => self.changed.wait_while(self.queue(), is_idle).ok(),
                Some(timeout) => self
                    .changed
                    .wait_timeout_while(self.queue(), timeout, is_idle)
                    .ok()
                    .map(|(queue, _)| queue),
            }
            .expect("no holder panics");
            let (arrived, closed, handed_in) = (
                std::mem::take(&mut queue.waiting),
                queue.closed,
                queue.handed_in,
            );
            budget.set_limit(queue.size_limit);
            queue
                .room
                .take()
                .into_iter()
                .for_each(|it| budget.set_room(it));
            (queue.is_writing, queue.in_hand) = (true, arrived.len());
            queue.bytes_in_hand = bytes_of(&arrived);
            drop(queue);

            let is_time_to_retry = closed || retried.elapsed() >= RETRY_AFTER;
            let retries = match is_time_to_retry {
                true => std::mem::take(&mut failed),
                false => arrived
                    .keys()
                    .filter_map(|name| failed.shift_remove_entry(name))
                    .collect(),
            };
            if is_time_to_retry {
                retried = Instant::now();
            }
            let batch = in_order(retries, arrived);
            let unwritten = batch.keys().chain(failed.keys());
            budget.keep_out_of_sums(unwritten.filter(|name| name.is_manifest()).cloned());
            for (name, item) in batch {
                if item
                    .content
                    .needs()
                    .any(|needed| failed.contains_key(&needed))
                {
                    failed.insert(name, item);
                } else if let Err(cause) = self.write(&name, &item, &mut budget) {
                    let message = format!(
                        "cannot write {name} in {}: {cause}",
                        Text::of(self.folder().path())
                    );
                    if counted.insert(name.clone()) {
                        self.note_failure(&message);
                    }
                    if reported.insert(cause.kind()) {
                        error!("{message}; trying again");
                    }
                    health.write_error = Some(message);
                    failed.insert(name, item);
                } else {
                    health.files_written += 1;
                    budget.note_written(&name);
                }
            }
            budget.tidy(&self.folder());
            for message in budget.take_failures() {
                self.note_failure(&message);
                error!("{message}");
            }
            if failed.is_empty() && health.write_error.take().is_some() {
                reported.clear();
                info!("writing works again");
            }
            let mut bytes = 0;
            let affordable = failed.values().rev().take_while(|item| {
                bytes += item.content.bytes() as u64;
                bytes <= MAX_WAITING_BYTES.min(memory::bytes() / 2) && !closed
            });
            let excess = failed.len() - affordable.count();
            for (name, _) in failed.drain(..excess) {
                error!("gave up on {name}, which could not be written");
                health.files_lost += 1;
            }
            health.files_waiting = failed.len();
            counted.retain(|name| failed.contains_key(name));
            let mut queue = self.queue();
            (queue.health, queue.in_hand, queue.bytes_in_hand) = (health.clone(), 0, 0);
            queue.unwritten.retain(|_, &mut serial| serial > handed_in);
            queue.tried = handed_in;
            self.attempted.notify_all();
            if closed {
                return health.files_lost;
            }
        }
    }
}

fn bytes_of(items: &IndexMap<Name, Item>) -> usize {
    items.values().map(|item| item.content.bytes()).sum()
}

fn in_order(
    mut batch: IndexMap<Name, Item>,
    arrived: IndexMap<Name, Item>,
) -> IndexMap<Name, Item> {
    for (name, item) in arrived {
        if !(item.only_if_missing && batch.contains_key(&name)) {
            batch.insert(name, item);
        }
    }
    let serials: HashMap<_, _> = batch
        .iter()
        .map(|(name, item)| (name.clone(), item.serial))
        .collect();
    batch.sort_by_cached_key(|name, item| {
        let profiles = item
            .content
            .profiles()
            .filter_map(|profile| serials.get(&profile).copied());
        (profiles.fold(item.serial, u64::max), name.is_manifest())
    });
    batch
}

impl Content {
    /// The files that must be on disk first.
    fn needs(&self) -> impl Iterator<Item = Name> {
        let state = match self {
            Self::Profile(profile) => Some(profile.state.clone()),
            _ => None,
        };
        self.profiles().chain(state)
    }

    /// Those that a manifest lists.
    fn profiles(&self) -> impl Iterator<Item = Name> {
        let entries = match self {
            Self::Manifest(manifest) => manifest.profiles.as_slice(),
            _ => &[],
        };
        entries
            .iter()
            .filter_map(|profile| Name::parse(&profile.file))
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
            attempted: Condvar::new(),
            shared: SharedProfiles::default(),
            mappings: Mappings::default(),
            claims: Arc::default(),
        });
        let served = store.clone();
        thread::Builder::new()
            .name("mappings".into())
            .spawn(move || {
                let put = |name, bytes| served.put(name, Content::Bytes(bytes));
                served.mappings.serve(|| served.folder(), put);
            })?;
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
        self.store.mappings.finish();
        self.store.queue().closed = true;
        self.store.changed.notify_one();
        self.thread.join().expect("the writer does not panic")
    }
}
