//! The perf events that take samples.
//!
//! An event that threads and children inherit can only be mapped for one CPU, so each thread that
//! is there at the start gets an event for each CPU, and all of a CPU's events share one ring.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use super::record::{Record, SAMPLE_TYPE};
use super::ring::{self, Ring};
use crate::format::Clock;
use crate::process::Place;
use crate::sys::perf::{open, open_counter, share_ring};

const OURSELVES: Option<Pid> = Some(Pid::from_raw(0));

#[derive(Debug, thiserror::Error)]
pub(crate) enum EventError {
    #[error(
        "cannot sample: kernel.perf_event_paranoid is {0}; {advice}",
        advice = Place::here().to_get_or_set(&["SYS_ADMIN"], "kernel.perf_event_paranoid=2")
    )]
    Paranoid(i64),
    #[error(
        "cannot sample: a security policy forbids perf_event_open; {}",
        Place::here().to_get(&["PERFMON"])
    )]
    Forbidden,
    #[error(
        "the kernel allows at most {0} samples a second; \
         lower --frequency, or raise kernel.perf_event_max_sample_rate"
    )]
    TooFrequent(i64),
    #[error("cannot lock memory for the samples; raise kernel.perf_event_mlock_kb or `ulimit -l`")]
    LockedMemory,
    #[error("cannot sample: each thread takes an open file for each CPU; raise `ulimit -Hn`")]
    OpenFiles,
    #[error("cannot list the CPUs from /sys/devices/system/cpu/online; mount /sys")]
    NoCpuList,
    #[error("cannot open a perf event: {0}")]
    Other(Errno),
}

impl EventError {
    pub(super) fn explain(cause: Errno) -> Self {
        Self::with_setting(cause, setting("paranoid"))
    }

    fn with_setting(cause: Errno, paranoid: Option<i64>) -> Self {
        match (cause, paranoid) {
            (Errno::EACCES | Errno::EPERM, Some(level @ 3..)) => Self::Paranoid(level),
            (Errno::EACCES | Errno::EPERM, _) => Self::Forbidden,
            (Errno::EMFILE, _) => Self::OpenFiles,
            _ => Self::Other(cause),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Start {
    Now,
    AtExec,
}

pub(super) struct Events {
    pub(super) clock: Clock,
    attributes: perf_event_attr,
    rings: Vec<Ring>,
    events: Vec<File>,
}

impl Events {
    pub(super) fn new(frequency: u32) -> Result<Self, EventError> {
        if let Some(most) = setting("max_sample_rate").filter(|most| *most < frequency.into()) {
            return Err(EventError::TooFrequent(most));
        }
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }
        let rings = (online_cpus()?.into_iter().map(open_ring)).collect::<Result<Vec<_>, _>>()?;
        // On a processor with two kinds of core, one event does not count the cycles of both.
        let works = |attributes: &perf_event_attr| {
            let mut idle = *attributes;
            idle.set_disabled(1);
            (rings.iter()).all(|ring| open(idle, OURSELVES, Some(ring.cpu)).is_ok())
        };
        let choices = [(Clock::Cycles, 2), (Clock::Cycles, 0), (Clock::CpuClock, 0)];
        let (clock, mut attributes) = (choices.into_iter())
            .map(|(clock, precision)| (clock, sampling(clock, precision, frequency)))
            .find(|(clock, attributes)| *clock == Clock::CpuClock || works(attributes))
            .expect("the last choice is always taken");
        // Since Linux 6.0. A ring tells of a loss only when a later record fits.
        attributes.read_format = perf::PERF_FORMAT_LOST.into();
        if !works(&attributes) {
            attributes.read_format = 0;
        }
        Ok(Self {
            clock,
            attributes,
            rings,
            events: Vec::new(),
        })
    }

    /// Samples a thread, and every thread and process that it starts from now on.
    pub(super) fn follow(&mut self, thread: Pid, start: Start) -> Result<(), Errno> {
        let mut attributes = self.attributes;
        attributes.set_disabled(matches!(start, Start::AtExec).into());
        attributes.set_enable_on_exec(attributes.disabled());
        for ring in &self.rings {
            let event = open(attributes, Some(thread), Some(ring.cpu))?;
            share_ring(&event, ring.descriptor())?;
            self.events.push(event);
        }
        Ok(())
    }

    /// Each becomes readable when its ring is a quarter full.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(Ring::descriptor)
    }

    pub(super) fn drain(&mut self, records: &mut Vec<Record>) {
        self.rings.iter_mut().for_each(|ring| ring.drain(records));
    }

    /// Ends the sampling, and gives the number of lost records if the kernel keeps it.
    pub(super) fn stop(&mut self) -> u64 {
        let lost = |mut event: File| {
            let mut count_and_lost = [0_u64; 2];
            let _ = event.read(bytemuck::bytes_of_mut(&mut count_and_lost));
            count_and_lost[1]
        };
        mem::take(&mut self.events).into_iter().map(lost).sum()
    }
}

/// User space alone, which needs no privileges, on a clock that all CPUs share.
fn software(config: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    attributes.type_ = perf::PERF_TYPE_SOFTWARE;
    attributes.config = config.into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

fn sampling(clock: Clock, precision: u64, frequency: u32) -> perf_event_attr {
    let mut attributes = software(perf::PERF_COUNT_SW_CPU_CLOCK);
    if clock == Clock::Cycles {
        attributes.type_ = perf::PERF_TYPE_HARDWARE;
        attributes.config = perf::PERF_COUNT_HW_CPU_CYCLES.into();
    }
    attributes.set_precise_ip(precision);
    attributes.set_freq(1);
    attributes.__bindgen_anon_1.sample_freq = frequency.into();
    attributes.sample_type = SAMPLE_TYPE;
    attributes.set_sample_id_all(1);
    attributes.set_inherit(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_task(1);
    attributes
}

/// The ring belongs to an idle event of the agent's own, because polling a thread's event returns
/// at once after that thread has ended.
fn open_ring(cpu: usize) -> Result<Ring, EventError> {
    let mut attributes = software(perf::PERF_COUNT_SW_DUMMY);
    attributes.set_disabled(1);
    attributes.set_watermark(1);
    attributes.__bindgen_anon_2.wakeup_watermark = ring::DATA_BYTES as u32 / 4;
    let event = open_counter(attributes, OURSELVES, Some(cpu)).map_err(EventError::explain)?;
    Ring::map(event, cpu).map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => EventError::LockedMemory,
        _ => EventError::Other(Errno::from_raw(cause.raw_os_error().unwrap_or(0))),
    })
}

fn online_cpus() -> Result<Vec<usize>, EventError> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    Ok(ranges
        .ok_or(EventError::NoCpuList)?
        .into_iter()
        .flatten()
        .collect())
}

fn setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}")).ok()?;
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::{Errno, EventError};

    #[test]
    fn a_refusal_names_the_setting_only_when_that_is_the_cause() {
        let advice = |level| EventError::with_setting(Errno::EACCES, Some(level)).to_string();
        assert!(advice(3).contains("kernel.perf_event_paranoid is 3"));
        assert!(advice(2).contains("a security policy"));
    }
}
