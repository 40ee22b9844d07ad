//! A look at a live process that stops no thread and writes no file.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::exec::{Change, Image};
use super::host_module::HostModule;
use super::listed::ListedObject;
use crate::counts::LoadKey;
use crate::format::{HOST, Layout, LayoutError};
use crate::module::{Digest, FileCache, has_coverage_mapping};
use crate::process::{AccessError, FileId, Process, Thread};

/// One load of an instrumented module.
pub(crate) struct ViewedLoad {
    pub(crate) target: String,
    /// None for a code object that was loaded from memory.
    pub(crate) path: Option<PathBuf>,
    pub(crate) digest: Digest,
    /// Known for a code object whose file was found.
    pub(crate) has_mapping: Option<bool>,
    pub(crate) is_non_atomic: bool,
    pub(crate) layout: Result<Arc<Layout>, LayoutError>,
    /// The counters at the last two calls of [`View::read`].
    pub(crate) counters: Option<Vec<u64>>,
    pub(crate) earlier: Option<Vec<u64>>,
    /// The file (`%c`) that it counts in, as other processes may.
    pub(crate) counter_file: Option<FileId>,
}

impl ViewedLoad {
    fn of_file(module: &HostModule) -> Option<Self> {
        Some(Self {
            layout: module.file.layout.clone()?,
            target: HOST.into(),
            path: Some(module.mapping.path.clone()),
            digest: module.file.digest,
            has_mapping: None,
            is_non_atomic: false,
            counter_file: None,
            counters: None,
            earlier: None,
        })
    }

    fn of_code_object(listed: ListedObject) -> Self {
        let (path, object) = (listed.path(), listed.object);
        Self {
            layout: object.layout,
            target: object.target,
            path,
            digest: object.digest,
            has_mapping: object.file.as_deref().map(has_coverage_mapping),
            is_non_atomic: object.is_non_atomic,
            counter_file: None,
            counters: None,
            earlier: None,
        }
    }
}

pub(crate) struct View {
    process: Process,
    files: Arc<FileCache>,
    image: Image,
    has_read: bool,
    loads: IndexMap<LoadKey, ViewedLoad>,
}

impl View {
    pub(crate) fn open(process: Process, files: &Arc<FileCache>) -> Result<Self, AccessError> {
        let image = (process.live_thread()).and_then(|thread| Image::open(thread, files));
        let mut view = Self {
            image: image.map_err(|cause| AccessError::explain(process.pid(), cause))?,
            process,
            files: files.clone(),
            has_read: false,
            loads: IndexMap::new(),
        };
        view.update().map_err(|cause| view.explain(cause))?;
        Ok(view)
    }

    fn explain(&self, cause: io::Error) -> AccessError {
        AccessError::explain(self.process.pid(), cause)
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// One that could not be read is being unloaded, and is left out.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &ViewedLoad> {
        (self.loads.values())
            .filter(|it| !self.has_read || it.layout.is_err() || it.counters.is_some())
    }

    /// Whether it has counters, or may load some onto a GPU.
    pub(crate) fn is_of_interest(&self) -> bool {
        self.modules().next().is_some() || self.has_gpu_runtime()
    }

    pub(crate) fn has_gpu_runtime(&self) -> bool {
        self.image.host().has_gpu_runtime()
    }

    /// The executable and the instrumented libraries, as the process has them mapped.
    pub(crate) fn own_files(&self) -> Vec<(PathBuf, File)> {
        let Ok(thread) = self.process.live_thread() else {
            return Vec::new();
        };
        let executable = thread.path("exe").read_link().unwrap_or_default();
        (self.image.host().iter())
            .filter(|module| module.file.layout.is_some() || module.mapping.path == executable)
            .filter_map(|it| {
                Some((
                    it.mapping.path.clone(),
                    thread.open_mapped(&it.mapping).ok()?,
                ))
            })
            .collect()
    }

    /// Reads every module's counters.
    pub(crate) fn read(&mut self) -> Result<(), AccessError> {
        let thread = self.update().map_err(|cause| self.explain(cause))?;
        for (&key, viewed) in &mut self.loads {
            let (Ok(layout), Ok(reading)) = (&viewed.layout, self.image.read(key, thread)) else {
                (viewed.counters, viewed.earlier) = (None, None);
                continue;
            };
            let now: Vec<_> = reading.counters.counter_values(layout).collect();
            // What came since the last reading started from zero, unless its counters are a file.
            let is_fresh = self.has_read && self.image.loads().counts_in_memory(key);
            let zeros = || is_fresh.then(|| vec![0; now.len()]);
            viewed.earlier = viewed.counters.take().or_else(zeros);
            viewed.counters = Some(now);
            self.image.loads_mut().keep_frame(key, &reading);
        }
        self.has_read = true;
        Ok(())
    }

    fn update(&mut self) -> io::Result<Thread> {
        let thread = self.process.live_thread()?;
        let updated = self.image.update_host(thread);
        if updated.is_err() && self.image.is_gone_for(thread) && !self.process.has_ended() {
            self.image = Image::open(thread, &self.files)?;
            self.loads.clear();
            self.image.update_host(thread)?;
        } else {
            updated?;
        }
        for change in self.image.take_changes() {
            self.apply(change);
        }
        // The runtime may be changing the list, which is then read at the next call.
        let add = &mut |key, listed| _ = self.loads.insert(key, ViewedLoad::of_code_object(listed));
        for key in (self.image.update_code_objects(thread, add)).unwrap_or_default() {
            self.image.loads_mut().remove(key);
            self.loads.shift_remove(&key);
        }
        let listed = self.image.code_objects().listed_biases();
        (self.loads).retain(|key, _| !key.is_on_device() || listed.contains(&key.bias));
        match self.process.has_ended() {
            true => Err(nix::Error::ESRCH.into()),
            false => Ok(thread),
        }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::FileLoaded(module) => {
                let viewed = ViewedLoad::of_file(&module);
                self.loads.extend(viewed.map(|it| (module.key, it)));
            }
            Change::FileUnloaded(module) => _ = self.loads.shift_remove(&module.key),
            Change::CountsInFile {
                module, mapping, ..
            } => {
                (self.loads.entry(module.key))
                    .and_modify(|it| (it.counters, it.counter_file) = (None, Some(mapping.file)));
            }
            Change::NewNotifiers | Change::Overwritten(_) | Change::SecondFile(_) => {}
        }
    }
}
