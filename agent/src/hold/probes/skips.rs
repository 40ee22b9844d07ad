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
    account: Account,
}

struct Second {
    program: OwnedFd,
    stand_ins: Array<MapData, u64>,
    place: u32,
}

#[derive(Clone, Copy, Default)]
struct Skips {
    of_first: u64,
    of_second: u64,
    stand_ins: u64,
}

/// The skips up to which all is accounted for.
#[derive(Default)]
struct Account {
    settled: Skips,
    /// A call may have been between the copies then, and its stand-in would pass for a later call's.
    may_have_spare: bool,
}

impl Account {
    /// Whether a call may have been lost. A thread that meets only the first copy and then only the
    /// second passes for one that met both, which is a false alarm. Too many stand-ins would mean that
    /// the copies run in the wrong order.
    fn enter(&mut self, now: Skips) -> bool {
        let of_first = now.of_first - self.settled.of_first;
        let stand_ins = now.stand_ins - self.settled.stand_ins;
        let are_both_skipped = of_first > 0 && now.of_second > self.settled.of_second;
        let is_loss = are_both_skipped && (self.may_have_spare || of_first != stand_ins);
        // Otherwise the second copy has yet to run, or to be skipped.
        if is_loss || of_first <= stand_ins {
            self.settle(now);
        }
        is_loss
    }

    fn settle(&mut self, now: Skips) {
        let of_first = now.of_first - self.settled.of_first;
        self.may_have_spare = of_first > 0 && of_first != now.stand_ins - self.settled.stand_ins;
        self.settled = now;
    }
}

impl Watchers {
    pub(super) fn one(program: OwnedFd) -> Self {
        Self {
            first: program,
            second: None,
            account: Account::default(),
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
        let Some(now) = self.skips() else {
            return false;
        };
        if now.of_first > self.account.settled.of_first {
            debug!(
                "so far the kernel has skipped a program of the watch {} times, and a copy has stood in {} times",
                now.of_first, now.stand_ins
            );
        }
        self.account.enter(now)
    }

    /// For when all are attached, since one copy was alone until then.
    pub(super) fn count_from_now(&mut self) {
        if let Some(now) = self.skips() {
            self.account.settle(now);
        }
    }

    fn skips(&self) -> Option<Skips> {
        let Some(second) = &self.second else {
            return skips_of(&self.first).map(|skips| Skips {
                of_first: skips,
                of_second: skips,
                stand_ins: 0,
            });
        };
        // In this order, whatever is seen of a call includes its skip of the first copy.
        Some(Skips {
            of_second: skips_of(&second.program)?,
            stand_ins: second.stand_ins.get(&second.place, 0).ok()?,
            of_first: skips_of(&self.first)?,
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
    use super::{Account, Skips};

    /// Each window has its skips of the first copy, those of the second, and its stand-ins.
    fn losses<const N: usize>(windows: [(u64, u64, u64); N]) -> [bool; N] {
        let (mut account, mut now) = (Account::default(), Skips::default());
        windows.map(|(of_first, of_second, stand_ins)| {
            now.of_first += of_first;
            now.of_second += of_second;
            now.stand_ins += stand_ins;
            account.enter(now)
        })
    }

    #[test]
    fn copies_that_are_skipped_at_different_calls_lose_none() {
        assert_eq!(losses([(4, 9, 4), (0, 9, 0), (2, 1, 2)]), [false; 3]);
        assert_eq!(losses([(4, 0, 3), (0, 0, 1), (2, 1, 2)]), [false; 3]);
    }

    #[test]
    fn a_skip_that_no_stand_in_accounts_for_is_reported_once() {
        assert_eq!(
            losses([(4, 1, 3), (0, 0, 0), (2, 1, 2)]),
            [true, false, false]
        );
        assert_eq!(losses([(1, 1, 0), (1, 1, 0)]), [true, true]);
        assert_eq!(losses([(4, 1, 5)]), [true]);
    }

    #[test]
    fn a_call_that_is_between_the_copies_at_a_look_hides_no_loss() {
        assert_eq!(losses([(1, 0, 0), (0, 1, 0)]), [false, true]);
        assert_eq!(losses([(1, 0, 0), (1, 1, 1)]), [false, true]);
        assert_eq!(losses([(2, 1, 0), (1, 1, 1)]), [true, true]);
        assert_eq!(
            losses([(2, 1, 0), (0, 0, 1), (1, 1, 0)]),
            [true, false, true]
        );
    }
}
