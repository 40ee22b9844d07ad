//! One live process, or all that could be collected.

use std::collections::HashSet;
use std::fs;

use anyhow::Context;
use nix::unistd::Pid;
use object::ReadCache;
use tracing::subscriber::{NoSubscriber, with_default};

use super::{Contents, Inspection, Module, Running, Subject};
use crate::collector::View;
use crate::module::{FileCache, StatedVersion, has_coverage_mapping};
use crate::process::{AccessError, Process};
use crate::store::HOST;

impl Inspection {
    pub(crate) fn of_process(pid: Pid, stated: StatedVersion) -> anyhow::Result<Self> {
        let files = FileCache::new(stated);
        let view = View::open(Process::open(pid)?, &files, stated)?;
        let mut running = Running::of(&view)?;
        let (mut embedded, mut errors) = (Contents::default(), Vec::new());
        let contents = &mut running.contents;
        for (path, file) in view.own_files() {
            let is_this =
                |it: &&mut Module| it.target == HOST && it.path.as_deref() == path.to_str();
            for module in contents.modules.iter_mut().filter(is_this) {
                module.coverage_mapping = Some(has_coverage_mapping(&ReadCache::new(&file)));
            }
            embedded.add_embedded(&path, &file, stated, &mut errors);
        }
        let loaded: HashSet<_> = contents
            .modules
            .iter()
            .map(|it| it.digest.clone())
            .collect();
        let waiting = embedded
            .modules
            .into_iter()
            .filter(|it| !loaded.contains(&it.digest));
        contents.modules.extend(waiting.map(|module| Module {
            loaded: Some(false),
            ..module
        }));
        contents.uninstrumented_code_objects = embedded.uninstrumented_code_objects;
        Ok(Self::new(Subject::Process(running.into()), errors))
    }

    pub(crate) fn of_machine(stated: StatedVersion) -> anyhow::Result<Self> {
        let entries = fs::read_dir("/proc").context("cannot list the processes in /proc")?;
        let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let files = FileCache::new(stated);
        let look = |pid| {
            let view = View::open(Process::open(pid)?, &files, stated)?;
            let is_of_interest = view.has_gpu_runtime() || view.modules().next().is_some();
            is_of_interest.then(|| Running::of(&view)).transpose()
        };
        let (mut processes, mut denied) = (Vec::new(), 0);
        for pid in pids.map(Pid::from_raw).filter(|&pid| pid != Pid::this()) {
            // Warnings about processes that nobody asked for would bury the list.
            match with_default(NoSubscriber::new(), || look(pid)) {
                Ok(running) => processes.extend(running),
                Err(
                    AccessError::NoProcess(_)
                    | AccessError::NoMemory(_)
                    | AccessError::NotAProcess { .. }
                    | AccessError::Other { .. },
                ) => {}
                Err(_) => denied += 1,
            }
        }
        Ok(Self::new(
            Subject::Machine { processes, denied },
            Vec::new(),
        ))
    }
}

impl Running {
    fn of(view: &View<'_>) -> Result<Self, AccessError> {
        let process = &view.process;
        let identity = process
            .live_thread()
            .and_then(|thread| process.identity(thread));
        let modules = view.modules().map(|viewed| Module {
            digest: Some(viewed.digest.to_string()),
            coverage_mapping: viewed.has_mapping,
            loaded: Some(true),
            ..Module::of(
                &viewed.target,
                viewed.path.as_deref(),
                viewed.layout().map(AsRef::as_ref),
            )
        });
        Ok(Self {
            process: identity.map_err(|cause| AccessError::explain(process.pid(), cause))?,
            gpu_runtime: view.has_gpu_runtime(),
            contents: Contents {
                modules: modules.collect(),
                uninstrumented_code_objects: Vec::new(),
            },
        })
    }
}
