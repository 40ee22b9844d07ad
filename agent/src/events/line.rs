//! One line of the stream. docs/events.md describes the format. A field or an event may be added,
//! but none changed or taken away.

use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use serde::Serialize;

use super::kind::Source;
use crate::format::timestamp;

pub(super) const VERSION: u32 = 1;

/// When and where something happened.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub(super) monotonic_ns: u64,
    pub(super) pid: i32,
    pub(super) tid: i32,
}

impl Stamp {
    /// Now, for a process as a whole.
    pub(super) fn now(pid: i32) -> Self {
        Self {
            monotonic_ns: monotonic_ns(),
            pid,
            tid: pid,
        }
    }
}

/// The clock that the probes read.
pub(super) fn monotonic_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    Duration::from(now.expect("Linux has this clock")).as_nanos() as u64
}

pub(super) fn encode(
    event: &str,
    source: Source,
    stamp: Stamp,
    details: &impl Serialize,
) -> Vec<u8> {
    #[derive(Serialize)]
    struct Line<'a, D> {
        version: u32,
        event: &'a str,
        time: String,
        monotonic_ns: u64,
        pid: i32,
        tid: i32,
        source: Source,
        #[serde(flatten)]
        details: D,
    }
    let age = Duration::from_nanos(monotonic_ns().saturating_sub(stamp.monotonic_ns));
    let line = Line {
        version: VERSION,
        event,
        time: timestamp(SystemTime::now() - age),
        monotonic_ns: stamp.monotonic_ns,
        pid: stamp.pid,
        tid: stamp.tid,
        source,
        details,
    };
    let mut bytes = serde_json::to_vec(&line).expect("an event has only plain fields");
    bytes.push(b'\n');
    bytes
}
