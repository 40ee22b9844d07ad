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
use crate::hold::{Call, Hold, ProcessKey, SiteKind, Trapped, Traps};
use crate::module::FileCache;
use crate::process::{Address, Process};
use crate::sys::{read_record, when_readable};
use aya::maps::{Array, MapData, RingBuf};
use collector_common::{Arrival, Ticket};
use std::io;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::thread;
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};
use tracing::debug;

/// Waking the agent would cost a thread more than all else at the end of a removal. So that is heard of
/// with the next hold, or at one of the looks in the ring that follow a hold at `munmap`.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// From that hold to the end. One that takes longer is heard of at the process's next reading.
const LONGEST_REMOVAL: Duration = Duration::from_millis(500);

pub(crate) struct Probes {
    loaded: Arc<Loaded>,
    tickets: Tickets,
    patience: Array<MapData, u64>,
    arrivals: AsyncFd<RingBuf<MapData>>,
    thread_watch_start: Once,
    hold_timeout: Duration,
    looks: Interval,
    /// Until when the end of a removal is looked for.
    looks_until: Option<Instant>,
    _sentinel: Sentinel,
}

impl Probes {
    pub(crate) fn load(patience: Duration) -> Result<Self, ProbesError> {
        let others = [events::MAP_PREFIX, untraced::MAP_PREFIX, watch::MAP_PREFIX];
        let is_anothers = |map: &str| others.iter().any(|prefix| map.starts_with(prefix));
        let way = Way::choose(Reach::OneProcess)?;
        let mut object = Object::load(|map| !is_anothers(map), Allocation::AsNeeded)?;
        let mut assemble = || -> anyhow::Result<Self> {
            // It starts up while the kernel checks the program.
            let keeper = Keeper::start(object.map_descriptor("PATIENCE"), None)?;
            let program = way.load(&object, "hold")?;
            let _sentinel = Sentinel::start(
                object.map_descriptor("ARRIVALS"),
                object.map_descriptor("WAITING"),
            )?;
            let loaded = Loaded {
                program,
                keeper,
                followed: Mutex::new(object.take_map("FOLLOWED")?),
                linkers: Mutex::new(object.take_map("LINKERS")?),
                thread_watch: OnceLock::new(),
            };
            let arrivals = object.take_map("ARRIVALS")?;
            let mut looks = interval(LOOK_EVERY);
            looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut probes = Self {
                loaded: Arc::new(loaded),
                tickets: Arc::new(Mutex::new(object.take_map("WAITING")?)),
                thread_watch_start: Once::new(),
                hold_timeout: patience,
                looks,
                looks_until: None,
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
            let start = move || {
                let watch = ThreadWatch::start(&loaded.keeper)
                    .inspect_err(|cause| debug!("every thread must be traced: {cause:#}"));
                (loaded.thread_watch).get_or_init(|| watch.ok().map(|it| Arc::new(it.into())));
            };
            // No target waits for this, so it is not for the pool's threads.
            if thread::Builder::new()
                .name("thread-watch".into())
                .spawn(start)
                .is_err()
            {
                self.loaded.thread_watch.get_or_init(|| None);
            }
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
    pub(crate) async fn next(&mut self) -> io::Result<(ProcessKey, Trapped)> {
        loop {
            if let Some(arrived) = self.try_next() {
                return Ok(arrived);
            }
            tokio::select! {
                biased;
                ready = self.arrivals.readable_mut() => ready?.clear_ready(),
                now = self.looks.tick(), if self.looks_until.is_some() => {
                    self.looks_until.take_if(|until| *until < now);
                }
            }
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<(ProcessKey, Trapped)> {
        let links_are_cheap = self.links_are_cheap();
        let arrival: Arrival = read_record(&self.arrivals.get_mut().next()?);
        let key = ProcessKey(arrival.cookie.process());
        if arrival.ticket == Ticket::NONE {
            return Some((key, Trapped::AfterRemoval));
        }
        let call = Call {
            kind: arrival.cookie.site().expect("the agent made the cookie"),
            address: Address::new(arrival.address),
            stack: Address::new(arrival.stack),
            frame_pointer: Address::new(arrival.frame_pointer),
            arguments: arrival.arguments,
        };
        if call.kind == SiteKind::Unmap {
            self.looks_until = Some(Instant::now() + self.hold_timeout + LONGEST_REMOVAL);
        }
        let own_tid = Some(arrival.tid as i32);
        let waiting = InProbe::new(&self.tickets, arrival.ticket, own_tid, links_are_cheap);
        Some((key, Trapped::Held(call, Hold::new(waiting))))
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.set_patience(Duration::ZERO);
    }
}
