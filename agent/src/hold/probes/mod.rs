//! Holds at a target's own calls, through sleepable uprobes.

mod btf;
pub(super) mod events;
mod keeper;
mod kernel_types;
mod links;
pub(super) mod lookout;
mod object;
mod priority;
pub(super) mod stalls;
pub(super) mod starts;
mod syscall;
mod trial;
mod truce;
mod uprobe;
pub(super) mod wait;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use aya::Pod;
use aya::maps::{Array, HashMap, MapData, RingBuf};
use collector_common::{Arrival, Cookie, Followed, Ticket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::keeper::Keeper;
pub(crate) use self::keeper::keep_links;
use self::links::Links;
use self::object::{Allocation, Object};
use self::priority::Sentinel;
use self::uprobe::{Reach, Uprobe, Way};
use self::wait::{InProbe, Tickets};
use super::{Call, Hold, ProcessKey, Traps};
use crate::process::Process;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbesError {
    /// `needed` has the capabilities' names without `CAP_`.
    #[error("eBPF needs root, or the capabilities {}", listed(needed))]
    NoRights { needed: &'static [&'static str] },
    #[error(
        "this kernel is too old: the probes need what Linux 6.1 has, and the daemon what 5.10 has"
    )]
    OldKernel,
    /// The message has the cause, which as a source would be printed again.
    #[error("cannot load the eBPF probes: {0:#}")]
    Other(anyhow::Error),
}

impl From<anyhow::Error> for ProbesError {
    fn from(cause: anyhow::Error) -> Self {
        Self::Other(cause)
    }
}

fn listed(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// Lets aya copy a shared type to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);
// SAFETY: it is `repr(C)`, all integers and without padding.
unsafe impl Pod for Plain<Followed> {}
// SAFETY: as above.
unsafe impl Pod for Plain<Ticket> {}

/// What the workers share.
struct Loaded {
    program: Uprobe,
    keeper: Keeper,
    followed: Mutex<HashMap<MapData, u64, Plain<Followed>>>,
}

fn lock<T>(map: &Mutex<T>) -> MutexGuard<'_, T> {
    map.lock().expect("no holder panics")
}

pub(crate) struct Probes {
    loaded: Arc<Loaded>,
    tickets: Tickets,
    patience: Array<MapData, u64>,
    arrivals: AsyncFd<RingBuf<MapData>>,
    _sentinel: Sentinel,
}

impl Probes {
    pub(crate) fn load(patience: Duration) -> Result<Self, ProbesError> {
        let is_anothers =
            |map: &str| map.starts_with(events::MAP_PREFIX) || map.starts_with(lookout::MAP_PREFIX);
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
            };
            let arrivals = object.take_map("ARRIVALS")?;
            let mut probes = Self {
                loaded: Arc::new(loaded),
                tickets: Arc::new(Mutex::new(object.take_map("WAITING")?)),
                _sentinel,
                patience: object.take_map("PATIENCE")?,
                // SAFETY: a `RingBuf` owns its descriptor, and never changes it.
                arrivals: unsafe { AsyncFd::register_with_interest(arrivals, Interest::READABLE) }
                    .map_err(io::Error::from)?,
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

    pub(crate) fn traps(&self, key: ProcessKey, process: Arc<Process>) -> Box<dyn Traps> {
        Box::new(Links::new(self.loaded.clone(), key, process))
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
        let record = self.arrivals.get_mut().next()?;
        assert_eq!(record.len(), size_of::<Arrival>());
        // SAFETY: the record is an `Arrival`, which is all integers.
        let arrival = unsafe { record.as_ptr().cast::<Arrival>().read_unaligned() };
        let call = Call {
            kind: arrival.cookie.site().expect("the agent made the cookie"),
            address: arrival.address,
            stack: arrival.stack,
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
