//! The collector, which `run`, `attach`, `snapshot` and `daemon` are front ends to.

mod account;
mod arming;
mod chores;
mod continuous;
mod device;
mod dispatch;
mod follower;
mod gaps;
mod host;
mod image;
mod ledger;
mod letting_go;
mod linker;
mod load;
mod loaders;
mod meeting;
mod parking;
mod pools;
mod publish;
mod readings;
mod service;
mod signals;
mod sites;
mod state;
mod suspension;
mod tally;
mod untraced;
mod view;
mod worker;

use std::sync::{Arc, OnceLock};

use self::continuous::SharedCounters;
pub(crate) use self::dispatch::{Collector, Happening, Settings};
use self::follower::Follower;
use self::image::Image;
pub(crate) use self::service::{Admission, Followed, Tracing};
pub(crate) use self::signals::Signals;
pub(crate) use self::view::{View, Viewed};
use crate::events::Events;
use crate::module::{FileCache, StatedVersion};
use crate::process::{AccessError, Process, Thread};
use crate::store::{Folder, Manifest, Reason, Store};

/// What all followers share.
pub(crate) struct Context {
    files: Arc<FileCache>,
    stated: StatedVersion,
    policy: OnceLock<service::Policy>,
    daemon_folder: OnceLock<Arc<Folder>>,
    store: Arc<Store>,
    shared: SharedCounters,
    events: OnceLock<Arc<Events>>,
    first_gap: OnceLock<String>,
}

impl Context {
    pub(crate) fn new(store: Arc<Store>, stated: StatedVersion) -> Arc<Self> {
        Arc::new(Self {
            files: Arc::new(FileCache::new(stated)),
            stated,
            policy: OnceLock::new(),
            daemon_folder: OnceLock::new(),
            store,
            shared: SharedCounters::default(),
            events: OnceLock::new(),
            first_gap: OnceLock::new(),
        })
    }

    /// Reports what the processes do that are followed from now on.
    pub(crate) fn report_to(&self, events: Arc<Events>) {
        let events = self.events.get_or_init(|| events).clone();
        (self.store).on_profile_written(move |name| events.profile_written(name));
    }

    /// Why a finished process may have unloaded or replaced an instrumented module unseen.
    pub(crate) fn first_gap(&self) -> Option<&str> {
        self.first_gap.get().map(String::as_str)
    }

    /// Whether a process has an instrumented module, or a GPU runtime that could load one. This
    /// only looks.
    pub(crate) fn is_of_interest(&self, process: &Process) -> Result<bool, AccessError> {
        let (image, thread) = self.glance_at(process)?;
        Ok(image.is_of_interest() || self.has_events(&image, thread))
    }

    fn has_events(&self, image: &Image, thread: Thread) -> bool {
        self.events
            .get()
            .is_some_and(|events| events.concern(thread, image.host.loaded_files()))
    }

    /// The process's host modules, with no ledger behind them.
    fn glance_at(&self, process: &Process) -> Result<(Image, Thread), AccessError> {
        let look = || {
            let thread = process.live_thread()?;
            let mut image = Image::open(thread)?;
            image.host.update(
                thread,
                image.id,
                0..u64::MAX,
                &thread.mappings()?,
                &self.files,
            );
            Ok((image, thread))
        };
        look().map_err(|cause| AccessError::explain(process.pid(), cause))
    }

    /// Reads a running process once, and holds no thread of it.
    pub(crate) fn snapshot(
        self: &Arc<Self>,
        process: Process,
        since: Option<Arc<Folder>>,
    ) -> anyhow::Result<Manifest> {
        let mut follower = Follower::new(self.clone(), Arc::new(process), None, false)?;
        follower.meet(since)?;
        if !follower.image.as_ref().is_some_and(Image::is_of_interest) {
            return Err(NotInstrumented(follower.process.pid()).into());
        }
        Ok(follower.finish(None, Reason::Snapshot))
    }
}

/// What to add to a build, in a few words.
pub(crate) const HOW_TO_INSTRUMENT: &str =
    "build it with -fprofile-instr-generate or -fprofile-generate";

#[derive(Debug, thiserror::Error)]
#[error("process {0} has no instrumentation; {HOW_TO_INSTRUMENT}")]
pub(crate) struct NotInstrumented(pub(crate) nix::unistd::Pid);
