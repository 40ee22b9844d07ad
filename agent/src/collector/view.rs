//! A look at a live process that stops no thread and writes no file.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::continuous::mapped_headers;
use super::image::Image;
use super::load::Load;
use crate::module::{Digest, FileCache, Layout, Refusal, StatedVersion, has_coverage_mapping};
use crate::process::{AccessError, CodeObjectUri, HostMemory, ListEntry, Mapping, Process, Thread};
use crate::reading::{Memory, ReadError};
use crate::store::HOST;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// By the address of its first byte.
    Host(u64),
    Device(ListEntry),
}

/// One load of an instrumented module.
pub(crate) struct Viewed {
    pub(crate) target: String,
    /// None for a code object that was loaded from memory.
    pub(crate) path: Option<PathBuf>,
    pub(crate) digest: Digest,
    /// Known for a code object whose file was found.
    pub(crate) has_mapping: Option<bool>,
    load: Result<Load, Refusal>,
    /// The counters at the last two calls of [`View::read`].
    pub(crate) counters: Option<Vec<u64>>,
    pub(crate) earlier: Option<Vec<u64>>,
}

impl Viewed {
    pub(crate) fn layout(&self) -> Result<&Arc<Layout>, &Refusal> {
        self.load.as_ref().map(|load| &load.layout)
    }

    fn read(&mut self, memory: &dyn Memory, was_watching: bool) -> Result<(), ReadError> {
        if let Ok(load) = &mut self.load {
            let copied = load.copy(memory, self.target != HOST)?;
            let now: Vec<_> = copied.counters.counter_values(&load.layout).collect();
            // What came since the last reading started from zero, unless its counters are a file.
            let is_fresh = was_watching && load.place.counters.is_none();
            let zeros = || is_fresh.then(|| vec![0; now.len()]);
            self.earlier = self.counters.take().or_else(zeros);
            self.counters = Some(now);
            load.frame = Some(copied.frame);
        }
        Ok(())
    }
}

pub(crate) struct View<'a> {
    pub(crate) process: Process,
    files: &'a FileCache,
    stated: StatedVersion,
    image: Image,
    has_read: bool,
    /// None for a code object that is not instrumented.
    loads: IndexMap<Key, Option<Viewed>>,
}

impl<'a> View<'a> {
    pub(crate) fn open(
        process: Process,
        files: &'a FileCache,
        stated: StatedVersion,
    ) -> Result<Self, AccessError> {
        let image = (process.live_thread().and_then(Image::open))
            .map_err(|cause| AccessError::explain(process.pid(), cause))?;
        let mut view = Self {
            process,
            files,
            stated,
            image,
            has_read: false,
            loads: IndexMap::new(),
        };
        view.update().map_err(|cause| view.explain(cause))?;
        Ok(view)
    }

    fn explain(&self, cause: io::Error) -> AccessError {
        AccessError::explain(self.process.pid(), cause)
    }

    pub(crate) fn modules(&self) -> impl Iterator<Item = &Viewed> {
        self.loads.values().flatten()
    }

    pub(crate) fn has_gpu_runtime(&self) -> bool {
        self.image.device_lists().next().is_some()
    }

    /// The executable and the instrumented libraries, as the process has them mapped.
    pub(crate) fn own_files(&self) -> Vec<(PathBuf, File)> {
        let Ok(thread) = self.process.live_thread() else {
            return Vec::new();
        };
        let executable = thread.path("exe").read_link().unwrap_or_default();
        (self.image.host.iter())
            .filter(|module| module.file.layout.is_some() || module.mapping.path == executable)
            .filter_map(|it| {
                Some((
                    it.mapping.path.clone(),
                    thread.open_mapped(&it.mapping).ok()?,
                ))
            })
            .collect()
    }

    /// Reads every module's counters. One that cannot be read has just been unloaded, or is met
    /// anew at the next call.
    pub(crate) fn read(&mut self) -> Result<(), AccessError> {
        let thread = self.update().map_err(|cause| self.explain(cause))?;
        self.loads.retain(|key, viewed| {
            let memory: &dyn Memory = match key {
                Key::Host(_) => &HostMemory(thread),
                Key::Device(_) => &self.image.memory,
            };
            viewed
                .as_mut()
                .is_none_or(|it| it.read(memory, self.has_read).is_ok())
        });
        self.has_read = true;
        Ok(())
    }

    fn update(&mut self) -> io::Result<Thread> {
        let thread = self.process.live_thread()?;
        if self.image.memory.is_gone() && !self.process.has_ended() {
            self.image = Image::open(thread)?;
            self.loads.clear();
        }
        let mappings = thread.mappings()?;
        self.update_host(thread, &mappings);
        self.update_devices(thread);
        match self.process.has_ended() {
            true => Err(nix::Error::ESRCH.into()),
            false => Ok(thread),
        }
    }

    fn update_host(&mut self, thread: Thread, mappings: &[Mapping]) {
        let image = &mut self.image;
        for module in image
            .host
            .update(thread, image.id, 0..u64::MAX, mappings, self.files)
            .went
        {
            self.loads.shift_remove(&Key::Host(module.mapping.start));
        }
        for module in image.host.iter() {
            let Some(layout) = &module.file.layout else {
                continue;
            };
            let viewed = || Viewed {
                target: HOST.into(),
                path: Some(module.mapping.path.clone()),
                digest: module.file.digest,
                has_mapping: None,
                load: layout.clone().map(|it| Load::new(it, module.key.bias)),
                counters: None,
                earlier: None,
            };
            (self.loads.entry(Key::Host(module.mapping.start))).or_insert_with(|| Some(viewed()));
        }
        let mut headers = None;
        for viewed in self.loads.values_mut().flatten() {
            if let Ok(load) = &mut viewed.load
                && load.layout.has_counter_bias()
                && load.place.counters.is_none()
                && let headers =
                    headers.get_or_insert_with(|| mapped_headers(HostMemory(thread), mappings))
                && let Some((mapping, offsets)) =
                    image.claim(headers, &load.layout, load.place.bias)
            {
                load.place.counters = Some(mapping.start.wrapping_add(offsets.counters_offset));
                viewed.counters = None;
            }
        }
    }

    fn update_devices(&mut self, thread: Thread) {
        // The runtime may be changing the list, which is then read at the next call.
        let Ok(entries) = self.image.listed(thread) else {
            return;
        };
        let listed: HashSet<_> = entries.iter().map(|&entry| Key::Device(entry)).collect();
        (self.loads).retain(|key, _| matches!(key, Key::Host(_)) || listed.contains(key));
        for entry in entries {
            self.loads.entry(Key::Device(entry)).or_insert_with(|| {
                let (object, uri) = self.image.analyse_listed(entry, thread, self.stated)?;
                Some(Viewed {
                    target: object.target,
                    path: match CodeObjectUri::parse(&uri) {
                        Some(CodeObjectUri::File { path, .. }) => Some(path),
                        _ => None,
                    },
                    digest: object.digest,
                    has_mapping: object.file.as_deref().map(has_coverage_mapping),
                    load: object.layout.map(|layout| Load::new(layout, entry.bias)),
                    counters: None,
                    earlier: None,
                })
            });
        }
    }
}
