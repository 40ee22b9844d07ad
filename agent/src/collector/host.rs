//! Finding the ELF files that a process has loaded. Its mappings are the kernel's word, and cover
//! static executables and every `dlmopen` namespace.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use tracing::warn;

use super::load::LoadKey;
use crate::events::LoadedFile;
use crate::hold::{Site, SiteKind};
use crate::module::{FileCache, HostFile, Layout};
use crate::process::{FileId, Mapping, Thread, file_uri};
use crate::store::{HOST, ModuleEntry};
use crate::text::Text;

const PAGE: u64 = 4096;

/// A loaded file, instrumented or not.
pub(super) struct HostModule {
    /// The one that holds the ELF header.
    pub(super) mapping: Mapping,
    pub(super) file: Arc<HostFile>,
    pub(super) key: LoadKey,
    /// It was loaded before the program started, so `dlclose` leaves it.
    pub(super) is_permanent: bool,
}

impl HostModule {
    pub(super) fn address_of(&self, linked: u64) -> u64 {
        self.key.bias.wrapping_add(linked)
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.file
            .span
            .offset_of(address.wrapping_sub(self.key.bias), 1)
            .is_some()
    }

    pub(super) fn layout(&self) -> Option<&Arc<Layout>> {
        self.file.layout.as_ref()?.as_ref().ok()
    }

    pub(super) fn defines(&self, kind: SiteKind) -> bool {
        self.file
            .functions
            .iter()
            .any(|function| function.kind == kind)
    }

    /// The site at a link-time address, if that is in this file's code.
    pub(super) fn site(&self, kind: SiteKind, linked: u64, needed: bool) -> Option<Site> {
        let mut code = self
            .file
            .segments()
            .iter()
            .filter(|segment| segment.executable);
        code.find(|segment| linked.wrapping_sub(segment.address) < segment.file_len)?;
        Some(Site {
            kind,
            address: self.address_of(linked),
            file: self.mapping.file,
            offset: self.file.file_offset(linked)?,
            needed,
        })
    }

    pub(super) fn file_name(&self) -> &[u8] {
        self.mapping.path.file_name().unwrap_or_default().as_bytes()
    }

    pub(super) fn entry(&self) -> ModuleEntry {
        ModuleEntry {
            target: HOST.into(),
            path: Some(self.mapping.path.to_string_lossy().into_owned()),
            uri: file_uri(&self.mapping.path),
            build_id: self
                .layout()
                .and_then(|layout| layout.build_id())
                .map(hex::encode),
            digest: self.file.digest.to_string(),
            object: None,
        }
    }
}

#[derive(Default)]
pub(super) struct HostModules {
    /// By the address of their first byte.
    loaded: BTreeMap<u64, HostModule>,
    /// Mappings of files that are not ELF, or that cannot be opened.
    passed_over: HashSet<(u64, FileId)>,
}

/// What a look at the mappings found.
#[derive(Default)]
pub(super) struct HostChanges {
    pub(super) came: Vec<u64>,
    pub(super) went: Vec<HostModule>,
}

impl HostModules {
    pub(super) fn iter(&self) -> impl Iterator<Item = &HostModule> + Clone {
        self.loaded.values()
    }

    pub(super) fn loaded_files(&self) -> impl Iterator<Item = LoadedFile<'_>> + Clone {
        self.iter().map(|module| LoadedFile {
            mapping: &module.mapping,
            file: &module.file,
            bias: module.key.bias,
        })
    }

    pub(super) fn at(&self, address: u64) -> Option<&HostModule> {
        let (_, module) = self.loaded.range(..=address).next_back()?;
        module.contains(address).then_some(module)
    }

    /// Those that start in `range`.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = &HostModule> {
        let onwards = self.loaded.range(range.start..);
        onwards.map_while(move |(&start, module)| (start < range.end).then_some(module))
    }

    pub(super) fn has_device(&self, device: u64) -> bool {
        (self.iter()).any(|module| module.mapping.file.device == device)
    }

    pub(super) fn make_permanent(&mut self) {
        self.loaded
            .values_mut()
            .for_each(|module| module.is_permanent = true);
    }

    pub(super) fn open_file_of(&self, site: &Site, thread: Thread) -> io::Result<File> {
        thread.open_mapped(
            &self
                .at(site.address)
                .ok_or(io::ErrorKind::NotFound)?
                .mapping,
        )
    }

    /// `mappings` are all that there are in `range`.
    pub(super) fn update(
        &mut self,
        thread: Thread,
        image: u64,
        range: Range<u64>,
        mappings: &[Mapping],
        files: &FileCache,
    ) -> HostChanges {
        let is_mapped =
            |start, file| mapping_at(mappings, start).is_some_and(|found| found.file == file);
        self.passed_over
            .retain(|&(start, file)| !range.contains(&start) || is_mapped(start, file));
        let went = self.loaded.extract_if(range.clone(), |&start, module| {
            !is_mapped(start, module.mapping.file)
        });
        let mut changes = HostChanges {
            went: went.map(|(_, module)| module).collect(),
            came: Vec::new(),
        };

        let private = || mappings.iter().filter(|mapping| !mapping.shared);
        let in_use: HashSet<FileId> = private()
            .filter(|mapping| mapping.executable || mapping.writable)
            .map(|mapping| mapping.file)
            .collect();
        for mapping in
            private().filter(|mapping| mapping.offset == 0 && in_use.contains(&mapping.file))
        {
            if let Some((_, known)) = self.loaded.range_mut(..=mapping.start).next_back()
                && (known.mapping.start == mapping.start || known.contains(mapping.start))
            {
                // A mapping is opened by its exact range, which the loader may have split since.
                if known.mapping.start == mapping.start {
                    known.mapping.clone_from(mapping);
                }
                continue;
            }
            if self.passed_over.contains(&(mapping.start, mapping.file)) {
                continue;
            }
            let analysed = thread
                .open_mapped(mapping)
                .and_then(|opened| files.get(&opened));
            let Ok(Some(file)) = analysed else {
                if let Err(cause) = analysed {
                    if cause.kind() == io::ErrorKind::NotFound && !is_still_mapped(thread, mapping)
                    {
                        continue;
                    }
                    if private().any(|other| other.file == mapping.file && other.executable) {
                        warn!(
                            "pid {}: cannot tell whether {} is instrumented: {cause}",
                            thread.0,
                            Text::of(&mapping.path)
                        );
                    }
                }
                self.passed_over.insert((mapping.start, mapping.file));
                continue;
            };
            let bias = mapping
                .start
                .wrapping_sub(file.first_load.address & !(PAGE - 1));
            if is_loaded(&file, bias, mapping.file, mappings) {
                let module = HostModule {
                    mapping: mapping.clone(),
                    file,
                    key: LoadKey {
                        image,
                        bias,
                        file: Some(mapping.file),
                    },
                    is_permanent: false,
                };
                self.loaded.insert(mapping.start, module);
                changes.came.push(mapping.start);
            }
        }
        changes
    }

    pub(super) fn get(&self, start: u64) -> &HostModule {
        &self.loaded[&start]
    }
}

fn is_still_mapped(thread: Thread, mapping: &Mapping) -> bool {
    thread
        .mappings()
        .is_ok_and(|mappings| mappings.contains(mapping))
}

pub(super) fn mapping_at(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    mappings
        .get(mappings.partition_point(|mapping| mapping.end <= address))
        .filter(|mapping| mapping.start <= address)
}

/// Tells a loaded file from one that is mapped as data, or is still being mapped. Code may have
/// been moved to anonymous huge pages.
fn is_loaded(file: &HostFile, bias: u64, id: FileId, mappings: &[Mapping]) -> bool {
    file.segments()
        .iter()
        .filter(|segment| segment.file_len > 0)
        .all(|segment| {
            let last = segment.file_len - 1;
            let address = bias.wrapping_add(segment.address).wrapping_add(last);
            match mapping_at(mappings, address).filter(|mapping| mapping.file == id) {
                Some(mapping) => {
                    mapping.offset.wrapping_add(address - mapping.start)
                        == segment.file_offset.wrapping_add(last)
                        && (mapping.executable || !segment.executable)
                }
                None => !segment.writable,
            }
        })
}
