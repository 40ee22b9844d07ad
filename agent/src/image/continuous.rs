//! Continuous mode (`%c`), in which the live counters are a shared mapping of the runtime's own file.

use std::collections::{HashMap, HashSet};

use super::loads::Loads;
use crate::counts::LoadKey;
use crate::format::profraw::{self, Continuous};
use crate::process::{Address, FileId, HostMemory, Mapping, Memory};

type Header = [u8; profraw::HEADER_BYTES];

/// A load whose counters have been found in a file.
pub(super) struct Found<'a> {
    pub(super) key: LoadKey,
    pub(super) mapping: &'a Mapping,
    /// The file's header is the one that this load, or its parent's, wrote.
    pub(super) wrote_header: bool,
}

#[derive(Default)]
pub(super) struct CounterFiles {
    /// The mappings that a load has claimed. A runtime leaves its own behind when it goes.
    claimed: HashSet<Address>,
    /// The headers that are checked for being overwritten.
    headers: HashMap<LoadKey, Address>,
    /// The file that each load was found to count in.
    files: HashMap<LoadKey, FileId>,
}

impl CounterFiles {
    /// Moves the counters of each candidate whose runtime has mapped its file.
    pub(super) fn find<'a>(
        &mut self,
        candidates: impl Iterator<Item = LoadKey>,
        loads: &mut Loads,
        memory: HostMemory,
        mappings: &'a [Mapping],
    ) -> Vec<Found<'a>> {
        let (mut headers, mut found) = (None, Vec::new());
        for key in candidates {
            let Some(layout) = loads.layout(key).filter(|it| it.has_counter_bias()) else {
                continue;
            };
            if !loads.counts_in_memory(key) {
                continue;
            }
            let headers = headers.get_or_insert_with(|| self.unclaimed_headers(memory, mappings));
            let unclaimed = (headers.iter()).filter(|(it, _)| !self.claimed.contains(&it.start));
            let fitting = unclaimed.filter_map(|(mapping, header)| {
                Some((
                    *mapping,
                    profraw::continuous_offsets(layout, key.bias, header)?,
                ))
            });
            if let Some((mapping, offsets)) = fitting.min_by_key(|(_, it)| !it.same_load) {
                let Continuous {
                    counters_offset,
                    bitmap_offset,
                    same_load,
                } = offsets;
                self.claimed.insert(mapping.start);
                self.files.insert(key, mapping.file);
                loads.move_counters(
                    key,
                    mapping.start + counters_offset,
                    mapping.start + bitmap_offset,
                );
                found.push(Found {
                    key,
                    mapping,
                    wrote_header: same_load,
                });
            }
        }
        found
    }

    pub(super) fn check_header(&mut self, key: LoadKey, header: Address) {
        self.headers.insert(key, header);
    }

    pub(super) fn forget(&mut self, key: LoadKey) {
        self.headers.remove(&key);
        self.files.remove(&key);
    }

    /// `__llvm_profile_set_file_object` maps another file and leaves the first mapped. Nothing tells
    /// which of the two is in use. Call this after [`Self::find`].
    pub(super) fn take_with_second_file(
        &mut self,
        loads: &Loads,
        memory: HostMemory,
        mappings: &[Mapping],
    ) -> Vec<LoadKey> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let headers = self.unclaimed_headers(memory, mappings);
        let moved = self.files.extract_if(|&key, &mut file| {
            let mut others = headers.iter().filter(|(mapping, _)| mapping.file != file);
            loads.layout(key).is_some_and(|layout| {
                others.any(|(_, it)| profraw::continuous_offsets(layout, key.bias, it).is_some())
            })
        });
        moved.map(|(key, _)| key).collect()
    }

    /// The first bytes of each mapping that may be a runtime's file.
    fn unclaimed_headers<'a>(
        &self,
        memory: HostMemory,
        mappings: &'a [Mapping],
    ) -> Vec<(&'a Mapping, Header)> {
        mappings
            .iter()
            .filter(|mapping| mapping.shared && mapping.writable && mapping.offset == 0)
            .filter(|mapping| !self.claimed.contains(&mapping.start))
            .filter(|it| !it.path.starts_with("/dev") || it.path.starts_with("/dev/shm"))
            .filter_map(|mapping| Some((mapping, read_header(memory, mapping.start)?)))
            .collect()
    }

    /// Without `%m`, a later run with the same file name starts the file afresh, under the earlier one.
    pub(super) fn take_overwritten(&mut self, loads: &Loads, memory: HostMemory) -> Vec<LoadKey> {
        let overwritten = self.headers.extract_if(|&key, &mut address| {
            let both = loads.layout(key).zip(read_header(memory, address));
            both.is_some_and(|(layout, header)| {
                !profraw::continuous_offsets(layout, key.bias, &header)
                    .is_some_and(|it| it.same_load)
            })
        });
        overwritten.map(|(key, _)| key).collect()
    }
}

fn read_header(memory: HostMemory, address: Address) -> Option<Header> {
    let mut header = [0; profraw::HEADER_BYTES];
    memory.read(address, &mut header).ok().map(|()| header)
}
