//! Replays records in order of time, so that each sample meets the mappings of its moment.

use std::collections::{BTreeMap, HashMap, HashSet};

use nix::unistd::Pid;

use super::binaries::{Binaries, Hits};
use super::record::{Kind, Record, Sample};
use crate::process::{Address, Mapping, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Region {
    end: Address,
    offset: u64,
    /// `None` for memory with no file behind it.
    binary: Option<usize>,
}

/// A process's executable memory, by start address.
#[derive(Clone, Default)]
struct Regions(BTreeMap<Address, Region>);

impl Regions {
    /// The kernel reports no unmapping, so a new region replaces whatever it overlaps.
    fn insert(&mut self, start: Address, region: Region) {
        if let Some((offset, cut)) = self.at(region.end) {
            self.0.insert(region.end, Region { offset, ..cut });
        }
        self.0.extract_if(start..region.end, |_, _| true).count();
        if let Some((_, before)) = self.0.range_mut(..start).next_back() {
            before.end = before.end.min(start);
        }
        self.0.insert(start, region);
    }

    /// The region with this address, and the address's offset in its file.
    fn at(&self, address: Address) -> Option<(u64, Region)> {
        let (start, region) = self.0.range(..=address).next_back()?;
        (address < region.end).then(|| {
            (
                region.offset.wrapping_add(address.offset_from(*start)),
                *region,
            )
        })
    }
}

#[derive(Default)]
struct Process {
    regions: Regions,
    threads: HashSet<i32>,
}

#[derive(Default)]
pub(super) struct Tally {
    processes: HashMap<i32, Process>,
    /// For each thread and CPU, the event whose samples count. A thread that is born while the
    /// agent attaches may both inherit an event and be given one.
    events: HashMap<i32, HashMap<usize, u64>>,
    pub(super) binaries: Binaries,
    pub(super) all: Hits,
    /// Samples in the vDSO or in generated code.
    pub(super) outside_files: u64,
    pub(super) lost: u64,
    pub(super) throttled: u64,
}

impl Tally {
    pub(super) fn add_thread(&mut self, pid: i32, tid: i32) {
        self.processes.entry(pid).or_default().threads.insert(tid);
    }

    pub(super) fn add_mapping(&mut self, pid: i32, thread: Thread, mapping: &Mapping) {
        let region = Region {
            end: mapping.end,
            offset: mapping.offset,
            binary: (mapping.file.inode != 0).then(|| self.binaries.index_of(thread, mapping)),
        };
        let process = self.processes.entry(pid).or_default();
        process.regions.insert(mapping.start, region);
    }

    pub(super) fn replay(&mut self, Record { pid, tid, kind, .. }: Record) {
        match kind {
            Kind::Sample(sample) => self.count(pid, tid, &sample),
            Kind::Map(mapping) => self.add_mapping(pid, Thread(Pid::from_raw(tid)), &mapping),
            Kind::Exec => {
                self.processes.remove(&pid);
                // A thread that execs takes over the leader's id, and keeps its own events.
                self.events.remove(&tid);
                self.add_thread(pid, tid);
            }
            Kind::Birth { parent } => {
                if parent != pid {
                    let regions = self.processes.get(&parent).map(|its| its.regions.clone());
                    self.processes.entry(pid).or_default().regions = regions.unwrap_or_default();
                }
                self.events.remove(&tid);
                self.add_thread(pid, tid);
            }
            Kind::Exit => {
                self.events.remove(&tid);
                if let Some(process) = self.processes.get_mut(&pid)
                    && process.threads.remove(&tid)
                    && process.threads.is_empty()
                    // A lost birth may be that of a thread that lives on.
                    && self.lost == 0
                {
                    self.processes.remove(&pid);
                }
            }
            Kind::Lost(records) => self.lost += records,
            Kind::Throttled => self.throttled += 1,
        }
    }

    fn count(&mut self, pid: i32, tid: i32, sample: &Sample) {
        let events = self.events.entry(tid).or_default();
        if *events.entry(sample.cpu).or_insert(sample.event) != sample.event {
            return;
        }
        let hit = Hits {
            samples: 1,
            period: sample.period,
        };
        self.all += hit;
        let found = (self.processes.get(&pid)).and_then(|its| its.regions.at(sample.address));
        match found.and_then(|(offset, region)| Some((offset, region.binary?))) {
            Some((offset, index)) => {
                *self.binaries.all[index].hits.entry(offset).or_default() += hit;
            }
            None => self.outside_files += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_exactly_the_addresses_that_it_covers() {
        let mut regions = Regions::default();
        let mut pages = [None; 64];
        let mut state = 1_u64;
        for binary in 0..500 {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let (start, offset) = ((state >> 40) % 48, (state >> 50) % 9);
            let (end, binary) = (start + 1 + (state >> 30) % 16, Some(binary));
            regions.insert(
                Address::new(start),
                Region {
                    end: Address::new(end),
                    offset,
                    binary,
                },
            );
            for address in start..end {
                pages[address as usize] = Some((offset + address - start, binary));
            }
            for (address, expected) in (0..).zip(pages) {
                let found = regions.at(Address::new(address));
                assert_eq!(found.map(|(offset, its)| (offset, its.binary)), expected);
            }
        }
    }

    #[test]
    fn a_thread_with_two_events_on_one_cpu_is_counted_once() {
        let mut tally = Tally::default();
        for (tid, cpu, event) in [(1, 0, 7), (1, 0, 8), (1, 1, 9), (2, 0, 8), (1, 0, 7)] {
            let sample = Sample {
                address: Address::NULL,
                period: 1,
                cpu,
                event,
            };
            tally.count(1, tid, &sample);
        }
        assert_eq!(tally.all.samples, 4);
    }
}
