//! The probes for `--events`. They share no map, link or keeper with those that hold, so neither
//! kind can crowd the other out.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use aya::maps::{Array, HashMap, MapData, RingBuf};
use collector_common::Followed;
use collector_common::events::{CallCookie, Passage};
use nix::unistd::Pid;

use super::keeper::{Keeper, LinkId};
use super::links::as_it_sees_itself;
use super::object::{Allocation, Object};
use super::uprobe::{Reach, Uprobe, Way};
use super::{ProbesError, lock};
use crate::process::{Process, Thread};
use crate::sys::{Plain, read_record};

/// Starts the name of each map that only these probes use.
pub(super) const MAP_PREFIX: &str = "EVENT_";

pub(crate) struct EventProbes {
    program: Uprobe,
    keeper: Keeper,
    followed: Mutex<HashMap<MapData, u64, Plain<Followed>>>,
}

/// What the probes report.
pub(crate) struct Passages {
    ring: RingBuf<MapData>,
    lost: Array<MapData, u64>,
}

impl EventProbes {
    pub(crate) fn load() -> Result<(Arc<Self>, Passages), ProbesError> {
        let way = Way::choose(Reach::OneProcess)?;
        let is_needed =
            |map: &str| map.starts_with(MAP_PREFIX) || matches!(map, "FOLLOWED" | "PATIENCE");
        let mut object = Object::load(is_needed, Allocation::AsNeeded)?;
        let probes = Self {
            program: way.load(&object, "event")?,
            keeper: Keeper::start(object.map_descriptor("PATIENCE"), None)
                .map_err(anyhow::Error::from)?,
            followed: Mutex::new(object.take_map("FOLLOWED")?),
        };
        let passages = Passages {
            ring: object.take_map("EVENT_RING")?,
            lost: object.take_map("EVENT_LOST")?,
        };
        Ok((Arc::new(probes), passages))
    }

    /// Puts probes at offsets of `file` in one process. Their cookies name it by `key`, which no
    /// other set of links may have.
    pub(crate) fn link(
        self: &Arc<Self>,
        key: u64,
        pid: Pid,
        file: &File,
        places: impl Iterator<Item = (u64, CallCookie)>,
    ) -> io::Result<EventLinks> {
        let thread = Process::open(pid)
            .map_err(io::Error::other)?
            .live_thread()?;
        let places: Vec<_> = places.map(|(offset, cookie)| (offset, cookie.0)).collect();
        let followed = Plain(as_it_sees_itself(thread)?);
        (lock(&self.followed).insert(key, followed, 0)).map_err(io::Error::other)?;
        let mut links = EventLinks {
            probes: self.clone(),
            key,
            id: None,
        };
        // Once the leader has ended, a link cannot name the process. The probe then does.
        let named = (thread == Thread(pid)).then_some(thread);
        links.id = Some((self.keeper).keep(self.program.link(file, &places, named)?)?);
        Ok(links)
    }
}

/// The probes in one library of one process. Dropping this takes them out.
pub(crate) struct EventLinks {
    probes: Arc<EventProbes>,
    key: u64,
    id: Option<LinkId>,
}

impl Drop for EventLinks {
    fn drop(&mut self) {
        let _ = lock(&self.probes.followed).remove(&self.key);
        if let Some(id) = self.id {
            (self.probes.keeper).close_soon(id, self.probes.program.uses_perf_events());
        }
    }
}

impl Passages {
    /// The next record, with the name that came with it or none.
    pub(crate) fn next(&mut self) -> Option<(Passage, Vec<u8>)> {
        let record = self.ring.next()?;
        let (passage, name) = record.split_at(size_of::<Passage>());
        Some((
            read_record(passage),
            name[..memchr::memchr(0, name).unwrap_or(0)].into(),
        ))
    }

    /// How many records have found no room so far.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.get(&0, 0).unwrap_or(0)
    }
}
