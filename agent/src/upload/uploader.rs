//! The two threads of an upload: one ends windows, and one sends them. No target waits for either.

use std::collections::HashSet;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use tracing::{debug, error, info};

use super::bucket::{Bucket, is_refusal};
use super::location::Location;
use super::outbox::{self, Waiting};
use super::seal::{Scope, Sealer};
use super::sender::{Progress, Sender};
use crate::format::Name;
use crate::store::{Changes, Room, Store, random_number};
use crate::supervisor::{Readings, Supervisor};
use crate::table::counted;
use crate::text::Text;

/// How long a window's end waits for its readings, and then for their files.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// While the agent waits to end.
const LONGEST_LAST_PAUSE: Duration = Duration::from_secs(2);
/// The outbox may take this fraction of the size limit.
const PARTS_OF_LIMIT: u64 = 4;

pub(crate) struct Settings {
    pub(crate) location: Location,
    /// None for one window that lasts as long as the agent.
    pub(crate) window: Option<Duration>,
    pub(crate) service: Option<String>,
    /// How long the agent waits for the bucket at its end.
    pub(crate) timeout: Duration,
    pub(crate) is_daemon: bool,
}

/// Why not everything is in the bucket at the end.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfinished {
    #[error("{0}")]
    Unsealed(String),
    #[error(
        "the upload failed: {cause}; {} in {folder} for the next --upload from there",
        counted(*windows, "window stays", "windows stay")
    )]
    Unsent {
        cause: String,
        windows: usize,
        folder: String,
    },
}

pub(crate) struct Uploader {
    shared: Arc<Shared>,
    sealer: JoinHandle<Sealer>,
    timeout: Duration,
    _daemon_lock: Option<File>,
}

/// What the daemon's loop has of an [`Uploader`].
#[derive(Clone)]
pub(crate) struct Uploads(Arc<Shared>);

struct Shared {
    store: Arc<Store>,
    sender: Sender,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The window is to end before its time.
    is_cut_short: bool,
    /// Every process that was running is followed, so windows may end.
    is_ready: bool,
    is_ending: bool,
    /// How often the outbox may have got something new.
    seals: u64,
    /// The sender has dealt with what this many seals have left.
    seals_sent: u64,
    /// The bucket has refused after this many, and another try would not help.
    seals_refused: u64,
}

impl Uploader {
    /// Call this before any process is followed. It fails if the credentials cannot be found, and
    /// does not yet connect.
    pub(crate) fn start(settings: Settings, supervisor: &Supervisor) -> anyhow::Result<Self> {
        let store = supervisor.context().store().clone();
        let folder = store.folder();
        let in_folder = || format!("cannot upload from {}", Text::of(folder.path()));
        ensure!(
            settings.is_daemon || !folder.has_uploading_daemon(),
            "{}: a daemon sends all its runs to a bucket of its own; choose another folder with -o",
            in_folder()
        );
        let daemon_lock = settings.is_daemon.then(|| folder.lock_for_daemon());
        let daemon_lock = daemon_lock.transpose().with_context(in_folder)?.flatten();
        let changes = Changes::begin(&folder).with_context(in_folder)?;
        let earlier = Waiting::among(changes.notes()).map(|it| it.key.stream);
        let mut streams: HashSet<_> = earlier.collect();
        drop(changes);

        let url = settings.location.to_string();
        let (sealer, sender);
        if settings.is_daemon {
            sealer = Sealer::new(Scope::Machine, settings.service);
            let files = [folder.list_in("mappings")?, folder.list_in("objects")?];
            sender = Sender::new(url, None, files.concat());
        } else {
            sealer = Sealer::new(Scope::Own(HashSet::new()), settings.service);
            streams.insert(sealer.stream().into());
            sender = Sender::new(url, Some(streams), Vec::new());
            store.note_manifests();
        }
        sender.measure_backlog(&folder);
        supervisor.context().count_through_resets();
        let shared = Arc::new(Shared {
            store,
            sender,
            state: Mutex::new(State {
                seals: 1,
                ..State::default()
            }),
            changed: Condvar::new(),
        });

        let ((opened, opening), sending) = (mpsc::channel(), shared.clone());
        thread::Builder::new().name("upload".into()).spawn(
            move || match Bucket::open_for_tracer(&settings.location) {
                Ok(bucket) => {
                    let _ = opened.send(Ok(()));
                    sending.keep_sending(bucket, &settings.location);
                }
                Err(cause) => drop(opened.send(Err(cause))),
            },
        )?;
        opening.recv()??;
        if settings.is_daemon {
            let uploads = Arc::downgrade(&shared);
            shared.store.make_room_by(Room::Sealing(Box::new(move || {
                (uploads.upgrade().iter()).for_each(|it| it.change(|it| it.is_cut_short = true));
            })));
        }
        let (sealing, readings) = (shared.clone(), supervisor.readings());
        let work = move || sealing.keep_sealing(sealer, &readings, settings.window);
        Ok(Self {
            sealer: thread::Builder::new().name("windows".into()).spawn(work)?,
            shared,
            timeout: settings.timeout,
            _daemon_lock: daemon_lock,
        })
    }

    pub(crate) fn uploads(&self) -> Uploads {
        Uploads(self.shared.clone())
    }

    /// Seals the open window and waits for the bucket. The writer must have finished.
    pub(crate) fn finish(self) -> Result<(), Unfinished> {
        let shared = self.shared;
        shared.change(|state| state.is_ending = true);
        let panicked = |_| Unfinished::Unsealed("a bug in profdrain has stopped the upload".into());
        shared.seal(&mut self.sealer.join().map_err(panicked)?, true);
        let is_sending = |it: &mut State| it.seals_sent.max(it.seals_refused) < it.seals;
        let waited = (shared.changed).wait_timeout_while(shared.state(), self.timeout, is_sending);
        let is_sent = waited.is_ok_and(|(state, _)| state.seals_sent == state.seals);
        let folder = shared.store.folder();
        shared.sender.measure_backlog(&folder);
        let progress = shared.sender.progress().clone();
        if let Some(cause) = progress.seal_error {
            return Err(Unfinished::Unsealed(cause));
        }
        if !is_sent {
            let timeout = humantime::format_duration(self.timeout);
            let late = || format!("{} has not answered within {timeout}", progress.url);
            return Err(Unfinished::Unsent {
                cause: progress.send_error.clone().unwrap_or_else(late),
                windows: progress.backlog_windows,
                folder: Text::of(folder.path()).to_string(),
            });
        }
        if progress.windows_sent > 0 {
            let windows = counted(progress.windows_sent as usize, "window", "windows");
            info!("uploaded {windows} to {}", progress.url);
        }
        Ok(())
    }
}

impl Uploads {
    /// Every process that was running has been read. Where there are windows, what those ran before
    /// goes into one of its own.
    pub(crate) fn note_ready(&self) {
        self.0.change(|state| state.is_ready = true);
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.sender.progress().clone()
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// The wait is on the monotonic clock. Returns whether the agent is ending.
    fn wait(&self, timeout: Duration, until: impl Fn(&State) -> bool) -> bool {
        let waited = (self.changed).wait_timeout_while(self.state(), timeout, |it| !until(it));
        waited.expect("no holder panics").0.is_ending
    }

    fn keep_sealing(
        &self,
        mut sealer: Sealer,
        readings: &Readings,
        window: Option<Duration>,
    ) -> Sealer {
        let Some(window) = window else {
            return sealer;
        };
        let mut is_ending = self.wait(Duration::MAX, |it| it.is_ready || it.is_ending);
        while !is_ending {
            let began = Instant::now();
            self.state().is_cut_short = false;
            if self.await_readings(&readings.read_all()) {
                break;
            }
            self.store.settle_all(PATIENCE);
            self.seal(&mut sealer, false);
            let left = window.saturating_sub(began.elapsed());
            is_ending = self.wait(left, |it| it.is_cut_short || it.is_ending);
        }
        sealer
    }

    /// Returns whether the agent is ending.
    fn await_readings(&self, done: &Receiver<()>) -> bool {
        let began = Instant::now();
        let is_waiting = || done.recv_timeout(FIRST_PAUSE) == Err(RecvTimeoutError::Timeout);
        while is_waiting() && began.elapsed() < PATIENCE && !self.state().is_ending {}
        self.state().is_ending
    }

    fn seal(&self, sealer: &mut Sealer, is_final: bool) {
        if let Scope::Own(manifests) = &mut sealer.scope {
            manifests.extend(self.store.take_manifests());
        }
        let sealed = self
            .store
            .whole_folder()
            .map_err(Into::into)
            .and_then(|folder| {
                let is_sent = |file: &Name| self.sender.has_sent(file);
                let sealed = sealer.seal(&folder, self.store.claims(), is_sent, is_final);
                let limit = self.store.size_limit();
                let shrunk =
                    limit.map_or(Ok(()), |it| outbox::shrink(&folder, it / PARTS_OF_LIMIT));
                self.sender.measure_backlog(&folder);
                sealed.and(shrunk)
            });
        let failure = sealed.err().map(|cause| {
            let folder = self.store.folder();
            format!(
                "cannot end the window in {}: {cause:#}",
                Text::of(folder.path())
            )
        });
        let mut progress = self.sender.progress();
        progress.failures += u64::from(failure.is_some());
        match &failure {
            None => debug!("a window has ended"),
            Some(message) if !is_final && progress.seal_error.is_none() => {
                error!("{message}; it goes on until the next one ends");
            }
            Some(_) => {}
        }
        progress.seal_error = failure;
        drop(progress);
        self.change(|state| state.seals += 1);
    }

    fn keep_sending(&self, bucket: Bucket, location: &Location) {
        let (mut bucket, mut pause) = (Some(bucket), FIRST_PAUSE);
        loop {
            let is_due = |it: &State| it.seals > it.seals_sent;
            self.wait(Duration::MAX, is_due);
            let seals = self.state().seals;
            let sent = catch_unwind(AssertUnwindSafe(|| self.send(&mut bucket, location)));
            let Err(cause) = sent.unwrap_or_else(|_| Err(anyhow!("a bug in profdrain"))) else {
                if self.sender.progress().send_error.take().is_some() {
                    info!("uploading works again");
                }
                self.change(|state| state.seals_sent = seals);
                pause = FIRST_PAUSE;
                continue;
            };
            let (message, is_ending) = (format!("{cause:#}"), self.state().is_ending);
            let mut progress = self.sender.progress();
            progress.failures += 1;
            match progress.send_error.replace(message.clone()) {
                None if !is_ending => error!("{message}; trying again"),
                _ => debug!("{message}"),
            }
            drop(progress);
            if is_refusal(&cause) {
                self.change(|state| state.seals_refused = seals);
            }
            // A fleet that has met one outage should not come back all at once.
            let longest = if is_ending {
                LONGEST_LAST_PAUSE
            } else {
                LONGEST_PAUSE
            };
            let share = 0.5 + (random_number() % 500) as f64 / 1000.0;
            self.wait(pause.min(longest).mul_f64(share), |it| {
                it.is_ending && it.seals > seals
            });
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// After a failure the credentials are looked for again, since they may have been renewed.
    fn send(&self, kept: &mut Option<Bucket>, location: &Location) -> anyhow::Result<()> {
        let folder = self.store.folder();
        if let Some(bucket) = kept.take() {
            match self.sender.send_all(&folder, &bucket) {
                Err(cause) if is_refusal(&cause) => debug!("{cause:#}"),
                sent => return sent.map(|()| *kept = Some(bucket)),
            }
        }
        let bucket = Bucket::open_for_tracer(location)?;
        (self.sender.send_all(&folder, &bucket)).map(|()| *kept = Some(bucket))
    }
}
