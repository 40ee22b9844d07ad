//! Finding the ELF files that a process has loaded. Its mappings are the kernel's word, and cover
//! static executables and every `dlmopen` namespace.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use tracing::warn;

use super::host_module::HostModule;
use super::moved::{self, is_anonymous, is_in_memory};
use crate::counts::LoadKey;
use crate::module::{FileCache, HostFile};
use crate::process::{Address, FileId, Mapping, Thread, shortage};
use crate::text::Text;

const PAGE: u64 = 4096;

pub(crate) struct HostModules {
    image: u64,
    /// The executable's entry point.
    entry: Option<Address>,
    files: Arc<FileCache>,
    /// By the address of their first byte.
    loaded: BTreeMap<Address, HostModule>,
    /// Those of them that the linker is sure to have unmapped by its next call of its notifier.
    leaving: HashMap<LoadKey, Address>,
    /// Mappings of files that are not ELF, or that cannot be opened.
    passed_over: HashSet<(Address, FileId)>,
}

/// What a look at the mappings found.
pub(super) struct HostChanges {
    pub(super) unloaded: Vec<HostModule>,
    pub(super) loaded: Vec<HostModule>,
}

impl HostModules {
    pub(super) fn new(image: u64, entry: Option<Address>, files: Arc<FileCache>) -> Self {
        Self {
            image,
            entry,
            files,
            loaded: BTreeMap::new(),
            leaving: HashMap::new(),
            passed_over: HashSet::new(),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &HostModule> + Clone {
        self.loaded.values()
    }

    pub(crate) fn at(&self, address: Address) -> Option<&HostModule> {
        let (_, module) = self.loaded.range(..=address).next_back()?;
        module.contains(address).then_some(module)
    }

    /// Those that start in `range`.
    pub(crate) fn within(&self, range: Range<Address>) -> impl Iterator<Item = &HostModule> {
        let onwards = self.loaded.range(range.start..);
        onwards.map_while(move |(&start, module)| (start < range.end).then_some(module))
    }

    /// Whether there is, or can come, anything to collect.
    pub(crate) fn are_of_interest(&self) -> bool {
        (self.iter()).any(|it| it.file.layout.is_some() || it.file.device_list.is_some())
    }

    /// The list of code objects in each HSA runtime.
    pub(crate) fn device_lists(&self) -> impl Iterator<Item = Address> {
        (self.iter()).filter_map(|module| Some(module.address_of(module.file.device_list?)))
    }

    pub(crate) fn has_gpu_runtime(&self) -> bool {
        self.device_lists().next().is_some()
    }

    /// The address of `_r_debug` in the dynamic linker that has called `notifier`.
    pub(crate) fn host_list(&self, notifier: Address) -> Option<Address> {
        let linker = self.at(notifier)?;
        Some(linker.address_of(linker.file.host_list?))
    }

    pub(super) fn has_device(&self, device: u64) -> bool {
        (self.iter()).any(|module| module.mapping.file.device == device)
    }

    pub(super) fn mark_leaving(&mut self, range: Range<Address>) {
        let onwards = self.loaded.range(range.start..);
        let modules = onwards.take_while(|&(&start, _)| start < range.end);
        (self.leaving).extend(modules.map(|(&start, module)| (module.key, start)));
    }

    pub(crate) fn is_leaving(&self, key: LoadKey) -> bool {
        self.leaving.contains_key(&key)
    }

    pub(super) fn take_leaving(&mut self) -> Vec<HostModule> {
        let starts = self.leaving.drain().map(|(_, start)| start);
        starts.filter_map(|it| self.loaded.remove(&it)).collect()
    }

    pub(super) fn forget_leaving(&mut self) {
        self.leaving.clear();
    }

    pub(super) fn make_permanent(&mut self) {
        (self.loaded.values_mut()).for_each(|module| module.is_permanent = true);
    }

    /// `mappings` are all that there are in `range`.
    pub(super) fn update(
        &mut self,
        thread: Thread,
        range: Range<Address>,
        mappings: &[Mapping],
    ) -> HostChanges {
        let is_mapped =
            |start, file| mapping_at(mappings, start).is_some_and(|found| found.file == file);
        self.passed_over
            .retain(|&(start, file)| !range.contains(&start) || is_mapped(start, file));
        let unloaded = self.loaded.extract_if(range.clone(), |&start, module| {
            // Where another file is, only the executable cannot have been unloaded to make room.
            let may_have_moved = || {
                mapping_at(mappings, start).is_none_or(is_anonymous)
                    || self.entry.is_some_and(|entry| module.contains(entry))
            };
            !(is_mapped(start, module.mapping.file)
                || may_have_moved()
                    && is_in_memory(&module.file, module.key.bias, thread) != Some(false))
        });
        let unloaded: Vec<_> = unloaded.map(|(_, module)| module).collect();
        for module in &unloaded {
            self.leaving.remove(&module.key);
        }

        let private = || mappings.iter().filter(|it| !it.shared && !is_anonymous(it));
        let in_use: HashSet<FileId> = private()
            .filter(|mapping| mapping.executable || mapping.writable)
            .map(|mapping| mapping.file)
            .collect();
        let headers = private().filter(|it| it.offset == 0 && in_use.contains(&it.file));
        let loaded = headers.filter_map(|header| self.add(thread, header, mappings));
        HostChanges {
            unloaded,
            loaded: loaded.collect(),
        }
    }

    /// The executable, if it has moved out of sight of [`Self::update`].
    pub(super) fn add_moved_executable(&mut self, thread: Thread) -> Option<HostModule> {
        let entry = self.entry.filter(|&entry| self.at(entry).is_none())?;
        let opened = thread.open_executable().ok()?;
        let bias = entry.linked(self.files.get(&opened).ok()??.entry);
        self.add_moved(thread, &opened, bias)
    }

    /// The same for libraries.
    pub(super) fn add_moved_libraries(&mut self, thread: Thread) -> Vec<HostModule> {
        let lists = (self.iter()).filter_map(|it| Some(it.address_of(it.file.host_list?)));
        let unknown =
            moved::unknown_libraries(lists, |it| self.at(it).is_some(), thread).into_iter();
        (unknown.filter_map(|(opened, bias)| self.add_moved(thread, &opened, bias))).collect()
    }

    fn add_moved(&mut self, thread: Thread, opened: &File, bias: u64) -> Option<HostModule> {
        let file = self.files.get(opened).ok()??;
        let start = Address::loaded(bias, file.first_load.address & !(PAGE - 1));
        let span = start..Address::loaded(bias, file.span.end());
        if self.at(start).is_some() || self.within(span.clone()).next().is_some() {
            return None;
        }
        // A library may have come since the last listing, and must get the name that the next gives.
        let mut own = thread.mappings().ok()?;
        own.retain(|it| span.contains(&it.start) && !is_anonymous(it));
        let mapping = moved::mapping_of(opened, start, &own)?;
        // The path on the linker's list may lead to a newer build by now.
        let is_its_file = own.iter().all(|it| it.file == mapping.file)
            || self.entry.is_some_and(|entry| span.contains(&entry));
        (is_its_file
            && is_in_memory(&file, bias, thread) == Some(true)
            && is_loaded(&file, bias, mapping.file, &own, thread))
        .then(|| self.insert(start, mapping, file, bias))
    }

    /// The module that starts with `mapping`, if there is one and it is new.
    fn add(&mut self, thread: Thread, mapping: &Mapping, all: &[Mapping]) -> Option<HostModule> {
        if let Some((_, known)) = self.loaded.range_mut(..=mapping.start).next_back()
            && (known.mapping.start == mapping.start || known.contains(mapping.start))
        {
            // A mapping is opened by its exact range, which the loader may have split since.
            if known.mapping.start == mapping.start {
                known.mapping.clone_from(mapping);
            }
            return None;
        }
        let file = self.analyse(thread, mapping, all)?;
        let bias = (mapping.start).linked(file.first_load.address & !(PAGE - 1));
        is_loaded(&file, bias, mapping.file, all, thread)
            .then(|| self.insert(mapping.start, mapping.clone(), file, bias))
    }

    fn insert(
        &mut self,
        start: Address,
        mapping: Mapping,
        file: Arc<HostFile>,
        bias: u64,
    ) -> HostModule {
        let module = HostModule {
            key: LoadKey {
                image: self.image,
                bias,
                file: Some((mapping.file.device, mapping.file.inode)),
            },
            mapping,
            file,
            is_permanent: false,
        };
        self.loaded.insert(start, module.clone());
        module
    }

    fn analyse(
        &mut self,
        thread: Thread,
        mapping: &Mapping,
        all: &[Mapping],
    ) -> Option<Arc<HostFile>> {
        if self.passed_over.contains(&(mapping.start, mapping.file)) {
            return None;
        }
        let is_code = |it: &Mapping| it.file == mapping.file && it.executable && !it.shared;
        let was_unmapped = || !thread.mappings().is_ok_and(|now| now.contains(mapping));
        let analyse = || match self.files.known(&thread.stat_mapped(mapping)?) {
            Some(known) => Ok(known),
            None => self.files.get(&thread.open_mapped(mapping)?),
        };
        let (analysed, shortage) = shortage::during(analyse);
        match analysed {
            Ok(Some(file)) => return Some(file),
            // The next look tries again.
            _ if shortage.is_some() => return None,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && was_unmapped() => return None,
            Err(cause) if all.iter().any(is_code) => warn!(
                "pid {}: cannot tell whether {} is instrumented: {cause}",
                thread.0,
                Text::of(&mapping.path)
            ),
            _ => {}
        }
        self.passed_over.insert((mapping.start, mapping.file));
        None
    }
}

fn mapping_at(mappings: &[Mapping], address: Address) -> Option<&Mapping> {
    mappings
        .get(mappings.partition_point(|mapping| mapping.end <= address))
        .filter(|mapping| mapping.start <= address)
}

/// Tells a loaded file from one that is mapped as data, or is still being mapped. Code and data
/// may have been moved to anonymous huge pages.
fn is_loaded(file: &HostFile, bias: u64, id: FileId, mappings: &[Mapping], thread: Thread) -> bool {
    let mut segments = file.segments().iter().filter(|it| it.file_len > 0);
    segments.all(|segment| {
        let last = segment.file_len - 1;
        let address = Address::loaded(bias, segment.address) + last;
        match mapping_at(mappings, address).filter(|mapping| mapping.file == id) {
            Some(mapping) => {
                mapping
                    .offset
                    .wrapping_add(address.offset_from(mapping.start))
                    == segment.file_offset.wrapping_add(last)
                    && (mapping.executable || !segment.executable)
            }
            None => !segment.writable || is_in_memory(file, bias, thread) == Some(true),
        }
    })
}
