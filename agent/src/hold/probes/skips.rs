//! Finding out whether a call has gone past the watch. A kernel that preempts a thread in a program
//! skips that program for the CPU's other threads meanwhile.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::maps::{Array, Map, MapData};
use collector_common::watch::FIRST_TURN;
use tracing::debug;

use super::object::Object;
use crate::sys::bpf::Hook;

/// It is large, and only copies need it.
pub(super) const MAP_OF_THREADS: &str = "WATCH_BETWEEN";

/// A program, or two copies of which the second stands in for the first (`probes/src/turns.rs`).
pub(super) struct Watchers {
    first: OwnedFd,
    second: Option<Second>,
    known: Skips,
}

struct Second {
    program: OwnedFd,
    stand_ins: Array<MapData, u64>,
    place: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Skips {
    of_first: u64,
    of_second: u64,
    stand_ins: u64,
}

impl Skips {
    /// A thread that meets only the first copy and then only the second passes for one that met both, which
    /// is a false alarm. Too many stand-ins would mean that the copies run in the wrong order.
    fn may_have_lost_a_call_since(self, earlier: Self) -> bool {
        let of_first = self.of_first - earlier.of_first;
        of_first > 0
            && self.of_second > earlier.of_second
            && of_first != self.stand_ins - earlier.stand_ins
    }
}

impl Watchers {
    pub(super) fn one(program: OwnedFd) -> Self {
        Self {
            first: program,
            second: None,
            known: Skips::default(),
        }
    }

    /// No other two that are attached at the same time may have this `place`.
    pub(super) fn two(object: &Object, name: &str, hook: Hook, place: u32) -> anyhow::Result<Self> {
        let stand_ins = (object.map_descriptor("WATCH_STAND_INS")).try_clone_to_owned()?;
        let first = object.program_in_turn(name, hook, FIRST_TURN)?;
        let second = Second {
            program: object.program_in_turn(name, hook, place)?,
            stand_ins: Map::Array(MapData::from_fd(stand_ins)?).try_into()?,
            place,
        };
        Ok(Self {
            second: Some(second),
            ..Self::one(first)
        })
    }

    /// In the order in which they are to run.
    pub(super) fn programs(&self) -> Vec<&OwnedFd> {
        let second = self.second.iter().map(|it| &it.program);
        [&self.first].into_iter().chain(second).collect()
    }

    /// Whether a call may have met none of them since this was last asked.
    pub(super) fn were_skipped(&mut self) -> bool {
        let Some(now) = self.skips().filter(|&it| it != self.known) else {
            return false;
        };
        debug!(
            "so far the kernel has skipped a program of the watch {} times, and a copy has stood in {} times",
            now.of_first, now.stand_ins
        );
        now.may_have_lost_a_call_since(std::mem::replace(&mut self.known, now))
    }

    fn skips(&self) -> Option<Skips> {
        let of_first = skips_of(&self.first)?;
        let (stand_ins, of_second) = match &self.second {
            Some(second) => (
                second.stand_ins.get(&second.place, 0).ok()?,
                skips_of(&second.program)?,
            ),
            None => (0, of_first),
        };
        Some(Skips {
            of_first,
            of_second,
            stand_ins,
        })
    }
}

fn skips_of(program: &OwnedFd) -> Option<u64> {
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()?;
    let skips = (about.lines()).find_map(|line| line.strip_prefix("recursion_misses:"))?;
    skips.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::Skips;

    fn may_have_lost_a_call(of_first: u64, of_second: u64, stand_ins: u64) -> bool {
        let after = |of_first, of_second, stand_ins| Skips {
            of_first: 7 + of_first,
            of_second: 5 + of_second,
            stand_ins: 3 + stand_ins,
        };
        after(of_first, of_second, stand_ins).may_have_lost_a_call_since(after(0, 0, 0))
    }

    #[test]
    fn copies_that_are_skipped_at_different_calls_lose_none() {
        assert!(!may_have_lost_a_call(4, 9, 4));
        assert!(!may_have_lost_a_call(0, 9, 0));
        assert!(!may_have_lost_a_call(4, 0, 3));
    }

    #[test]
    fn a_skip_that_no_stand_in_accounts_for_is_a_loss() {
        assert!(may_have_lost_a_call(4, 1, 3));
        assert!(may_have_lost_a_call(1, 1, 0));
        assert!(may_have_lost_a_call(4, 1, 5));
    }
}
