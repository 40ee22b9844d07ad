//! Finding the ELF files that a process has loaded. Its mappings are the kernel's word, and cover
//! static executables and every `dlmopen` namespace.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use tracing::warn;

use super::host_module::HostModule;
use crate::counts::LoadKey;
use crate::module::{FileCache, HostFile};
use crate::process::{Address, FileId, Mapping, Thread, shortage};
use crate::text::Text;

const PAGE: u64 = 4096;

pub(crate) struct HostModules {
    image: u64,
    files: Arc<FileCache>,
    /// By the address of their first byte.
    loaded: BTreeMap<Address, HostModule>,
    /// Mappings of files that are not ELF, or that cannot be opened.
    passed_over: HashSet<(Address, FileId)>,
}

/// What a look at the mappings found.
pub(super) struct HostChanges {
    pub(super) unloaded: Vec<HostModule>,
    pub(super) loaded: Vec<HostModule>,
}

impl HostModules {
    pub(super) fn new(image: u64, files: Arc<FileCache>) -> Self {
        Self {
            image,
            files,
            loaded: BTreeMap::new(),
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
            !is_mapped(start, module.mapping.file)
        });
        let unloaded = unloaded.map(|(_, module)| module).collect();

        let private = || mappings.iter().filter(|mapping| !mapping.shared);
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
        if !is_loaded(&file, bias, mapping.file, all) {
            return None;
        }
        let module = HostModule {
            mapping: mapping.clone(),
            file,
            key: LoadKey {
                image: self.image,
                bias,
                file: Some((mapping.file.device, mapping.file.inode)),
            },
            is_permanent: false,
        };
        self.loaded.insert(mapping.start, module.clone());
        Some(module)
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
        let analyse = || self.files.get(&thread.open_mapped(mapping)?);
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

/// Tells a loaded file from one that is mapped as data, or is still being mapped. Code may have
/// been moved to anonymous huge pages.
fn is_loaded(file: &HostFile, bias: u64, id: FileId, mappings: &[Mapping]) -> bool {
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
            None => !segment.writable,
        }
    })
}
