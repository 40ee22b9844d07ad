//! The program that holds threads at sites, and the ring in which it tells of them.

use super::keeper::Keeper;
use super::links::Links;
use super::links::Loaded;
use super::object::{Allocation, Object};
use super::priority::Sentinel;
use super::untraced::{self, ThreadWatch};
use super::uprobe::{Reach, Way};
use super::wait::{InProbe, Tickets};
use super::{ProbesError, events, watch};
use crate::hold::{Call, Hold, ProcessKey, Traps};
use crate::module::FileCache;
use crate::process::{Address, Process};
use crate::sys::{read_record, when_readable};
use aya::maps::{Array, MapData, RingBuf};
use collector_common::{Arrival, Cookie};
use std::io;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tracing::debug;

pub(crate) struct Probes {
    loaded: Arc<Loaded>,
    tickets: Tickets,
    patience: Array<MapData, u64>,
    arrivals: AsyncFd<RingBuf<MapData>>,
    thread_watch_start: Once,
    _sentinel: Sentinel,
}

impl Probes {
    pub(crate) fn load(patience: Duration) -> Result<Self, ProbesError> {
        let others = [events::MAP_PREFIX, untraced::MAP_PREFIX, watch::MAP_PREFIX];
        let is_anothers = |map: &str| others.iter().any(|prefix| map.starts_with(prefix));
        let way = Way::choose(Reach::OneProcess)?;
        let mut object = Object::load(|map| !is_anothers(map), Allocation::AsNeeded)?;
        let program = way.load(&object, "hold")?;
        let assemble = || -> anyhow::Result<Self> {
            let keeper = Keeper::start(object.map_descriptor("PATIENCE"))?;
            let _sentinel = Sentinel::start(
                object.map_descriptor("ARRIVALS"),
                object.map_descriptor("WAITING"),
            )?;
            let loaded = Loaded {
                program,
                keeper,
                followed: Mutex::new(object.take_map("FOLLOWED")?),
                thread_watch: OnceLock::new(),
            };
            let arrivals = object.take_map("ARRIVALS")?;
            let mut probes = Self {
                loaded: Arc::new(loaded),
                tickets: Arc::new(Mutex::new(object.take_map("WAITING")?)),
                thread_watch_start: Once::new(),
                _sentinel,
                patience: object.take_map("PATIENCE")?,
                arrivals: when_readable(arrivals)?,
            };
            probes.set_patience(patience);
            Ok(probes)
        };
        Ok(assemble()?)
    }

    /// How long a thread may wait. Zero lets every thread go, and reports none.
    pub(crate) fn set_patience(&mut self, patience: Duration) {
        self.patience
            .set(0, patience.as_nanos() as u64, 0)
            .expect("an array's element can always be set");
    }

    /// Whether somebody has killed the process that owns the links.
    pub(crate) fn are_gone(&self) -> bool {
        self.loaded.keeper.is_gone()
    }

    /// Whether a link is made in microseconds and closed beside others, as a multi-link is. Perf
    /// events close one after another, and no other can be opened meanwhile.
    pub(crate) fn links_are_cheap(&self) -> bool {
        !self.loaded.program.uses_perf_events()
    }

    /// Whether threads can be left to the probes, now or soon. The first call starts what that needs.
    pub(crate) fn prepare_for_untraced_threads(&self) -> bool {
        if !self.links_are_cheap() {
            return false;
        }
        self.thread_watch_start.call_once(|| {
            let loaded = self.loaded.clone();
            tokio::task::spawn_blocking(move || {
                let watch = ThreadWatch::start(&loaded.keeper)
                    .inspect_err(|cause| debug!("every thread must be traced: {cause:#}"));
                (loaded.thread_watch).get_or_init(|| watch.ok().map(|it| Arc::new(it.into())));
            });
        });
        !matches!(self.loaded.thread_watch.get(), Some(None))
    }

    pub(crate) fn traps(
        &self,
        key: ProcessKey,
        process: Arc<Process>,
        files: Arc<FileCache>,
    ) -> Box<dyn Traps> {
        Box::new(Links::new(self.loaded.clone(), key, process, files))
    }

    /// The next thread to reach a site.
    pub(crate) async fn next(&mut self) -> io::Result<(ProcessKey, Call, Hold)> {
        loop {
            if let Some(arrived) = self.try_next() {
                return Ok(arrived);
            }
            self.arrivals.readable_mut().await?.clear_ready();
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<(ProcessKey, Call, Hold)> {
        let links_are_cheap = self.links_are_cheap();
        let arrival: Arrival = read_record(&self.arrivals.get_mut().next()?);
        let call = Call {
            kind: arrival.cookie.site().expect("the agent made the cookie"),
            address: Address::new(arrival.address),
            stack: Address::new(arrival.stack),
            frame_pointer: Address::new(arrival.frame_pointer),
            arguments: arrival.arguments,
        };
        let own_tid = Some(arrival.tid as i32);
        let waiting = InProbe::new(&self.tickets, arrival.ticket, own_tid, links_are_cheap);
        Some((
            ProcessKey(Cookie::process(arrival.cookie)),
            call,
            Hold::new(waiting),
        ))
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.set_patience(Duration::ZERO);
    }
}
