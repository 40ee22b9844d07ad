//! The events of one process. Its follower calls this as it learns of each thing, on a worker.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::sync::Arc;

use collector_common::events::CallCookie;
use nix::unistd::Pid;
use serde::Serialize;
use serde_json::{Value, json};
use tracing::{debug, warn};

use super::Events;
use super::calls::Library;
use super::functions::{FUNCTIONS, PROFILING_INTERFACE};
use super::kind::{Kind, Source};
use super::names::KernelFile;
use super::relay::Note;
use crate::format::{End, Identity, ModuleEntry};
use crate::hold::EventLinks;
use crate::image::{HostModule, HostModules};
use crate::module::ApiFile;
use crate::process::{Address, FileId, Thread};
use crate::text::Text;

/// How the agent came to follow a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Exec,
    Fork,
    Attach,
}

/// A loaded file that the relay knows by `key`.
struct ProbedFile {
    key: u64,
    links: Option<EventLinks>,
}

/// Does nothing unless events are asked for.
pub(crate) struct ProcessEvents {
    events: Option<Arc<Events>>,
    pid: i32,
    origin: Origin,
    image: Option<u64>,
    /// Files that are found now may have run already.
    is_catching_up: bool,
    /// By the address of their first byte. `None` for those of no interest.
    files: HashMap<(Address, FileId), Option<ProbedFile>>,
}

impl ProcessEvents {
    pub(crate) fn new(events: Option<Arc<Events>>, pid: i32) -> Self {
        Self {
            events,
            pid,
            origin: Origin::Exec,
            image: None,
            is_catching_up: false,
            files: HashMap::new(),
        }
    }

    pub(crate) fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    fn tell(&self, kind: Kind, ending: &'static str, details: impl FnOnce() -> Value) {
        if let Some(events) = &self.events {
            events
                .inbox
                .post(self.pid, Note::Own(kind, ending, details()));
        }
    }

    pub(crate) fn see_image(&mut self, image: u64, process: &Identity) {
        let (name, executable) = (&process.name, &process.executable);
        match self.image.replace(image) {
            None => {
                self.is_catching_up = self.origin != Origin::Exec;
                self.tell(Kind::Process, "_start", || {
                    let parent = process.parent_pid;
                    json!({ "origin": self.origin, "name": name, "executable": executable, "parent_pid": parent })
                });
            }
            Some(before) if before != image => {
                self.forget_files(|_| true);
                self.tell(
                    Kind::Process,
                    "_exec",
                    || json!({ "name": name, "executable": executable }),
                );
            }
            Some(_) => {}
        }
    }

    pub(crate) fn module_loaded(&self, module: &ModuleEntry) {
        self.tell(Kind::Module, "_load", || describe(module));
    }

    pub(crate) fn module_unloaded(&self, module: &ModuleEntry) {
        self.tell(Kind::Module, "_unload", || describe(module));
    }

    pub(crate) fn runtime_shuts_down(&self) {
        self.tell(Kind::RuntimeShutdown, "", || json!({}));
    }

    /// With no `end`, the process is left running.
    pub(crate) fn finish(&mut self, end: Option<End>) {
        self.forget_files(|_| true);
        if self.image.is_some() {
            self.tell(Kind::Process, "_end", || match end {
                Some(end) => json!(end),
                None => json!({ "how": "detached" }),
            });
        }
    }

    /// Arms the probes in the libraries that have come.
    pub(crate) fn see_files(&mut self, thread: Thread, host: &HostModules) {
        let Some(events) = self.events.clone().filter(|events| events.probes.is_some()) else {
            return;
        };
        let place = |file: &HostModule| (file.mapping.start, file.mapping.file);
        let present: HashSet<_> = host.iter().map(place).collect();
        self.forget_files(|place| !present.contains(place));
        for file in host.iter() {
            if !self.files.contains_key(&place(file)) {
                let probed = self.probe(&events, thread, file).unwrap_or_else(|cause| {
                    if cause.kind() != io::ErrorKind::NotFound && thread.mappings().is_ok() {
                        let path = Text::of(&file.mapping.path);
                        warn!("pid {}: no events from {path}: {cause}", self.pid);
                    }
                    None
                });
                self.files.insert(place(file), probed);
            }
        }
        self.is_catching_up = false;
    }

    fn probe(
        &self,
        events: &Events,
        thread: Thread,
        loaded: &HostModule,
    ) -> io::Result<Option<ProbedFile>> {
        let api = events.api_of(thread, loaded)?;
        let has_kernels =
            api.may_have_kernels && events.filter.passes(Source::Hip, Kind::Launch, None);
        if api.calls.is_empty() && !has_kernels {
            return Ok(None);
        }
        let file = thread.open_mapped(&loaded.mapping)?;
        let key = events.new_key();
        let links = (self.arm(events, key, &api, loaded, &file))
            .inspect_err(|_| events.inbox.post(self.pid, Note::Went(key)))?;
        if has_kernels {
            let (bias, span) = (loaded.key.bias, loaded.file.span);
            let kernels = KernelFile {
                file,
                api,
                bias,
                span,
            };
            events.inbox.post(self.pid, Note::KernelsCame(key, kernels));
        }
        Ok(Some(ProbedFile { key, links }))
    }

    fn arm(
        &self,
        events: &Events,
        key: u64,
        api: &ApiFile,
        loaded: &HostModule,
        file: &File,
    ) -> io::Result<Option<EventLinks>> {
        let mut places = BTreeMap::new();
        let mut endless = Vec::new();
        for call in &api.calls {
            let Some(index) = FUNCTIONS.iter().position(|it| it.name == call.name) else {
                continue;
            };
            // A function that is one jump into another file has no place for a second probe.
            let has_end = call.ends.iter().any(|&end| end != call.start);
            for &end in &call.ends {
                places
                    .entry(end)
                    .or_insert(CallCookie::new(key, 0, CallCookie::END));
            }
            let flags = FUNCTIONS[index].flags(has_end);
            places.insert(call.start, CallCookie::new(key, index as u8, flags));
            endless.extend((!has_end).then_some(FUNCTIONS[index].shown_name()));
        }
        let Some(probes) = events.probes.as_ref().filter(|_| !places.is_empty()) else {
            return Ok(None);
        };
        let path = Text::of(&loaded.mapping.path);
        if !endless.is_empty() {
            warn!(
                "pid {}: cannot find in {path} where these return, so they have no end events: {}",
                self.pid,
                endless.join(", ")
            );
        }
        debug!("pid {}: {} event probes in {path}", self.pid, places.len());
        let has_interface = api
            .calls
            .iter()
            .any(|call| call.name == PROFILING_INTERFACE);
        let library = Library::new(self.pid, has_interface, !self.is_catching_up);
        events.inbox.post(self.pid, Note::LibraryCame(key, library));
        let offsets = places
            .into_iter()
            .filter_map(|(address, cookie)| Some((loaded.file.file_offset(address)?, cookie)));
        probes
            .link(key, Pid::from_raw(self.pid), file, offsets)
            .map(Some)
    }

    fn forget_files(&mut self, is_gone: impl Fn(&(Address, FileId)) -> bool) {
        let gone = self.files.extract_if(|place, _| is_gone(place));
        for ProbedFile { key, links } in gone.filter_map(|(_, probed)| probed) {
            drop(links);
            if let Some(events) = &self.events {
                events.inbox.post(self.pid, Note::Went(key));
            }
        }
    }
}

impl Drop for ProcessEvents {
    fn drop(&mut self) {
        self.forget_files(|_| true);
    }
}

fn describe(module: &ModuleEntry) -> Value {
    json!({ "target": module.target, "path": module.path, "uri": module.uri, "digest": module.digest })
}
