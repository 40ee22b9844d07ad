//! One live process, or all that could be collected.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use nix::unistd::Pid;
use object::ReadCache;
use tracing::subscriber::{NoSubscriber, with_default};

use super::file::add_embedded;
use super::findings::{Contents, Inspection, Module, Running, Subject};
use crate::format::HOST;
use crate::image::{Unsupported, View};
use crate::module::{FileCache, StatedVersion, has_coverage_mapping};
use crate::process::{AccessError, Process, all_pids, identity_of};

pub(crate) fn of_process(pid: Pid, stated: StatedVersion) -> anyhow::Result<Inspection> {
    let files = Arc::new(FileCache::new(stated));
    let view = View::open(Process::open(pid)?, &files)?;
    let mut running = running(&view)?;
    let (mut embedded, mut errors) = (Contents::default(), Vec::new());
    let contents = &mut running.contents;
    for (path, file) in view.own_files() {
        let is_this = |it: &&mut Module| it.target == HOST && it.path.as_deref() == path.to_str();
        for module in contents.modules.iter_mut().filter(is_this) {
            module.coverage_mapping = Some(has_coverage_mapping(&ReadCache::new(&file)));
        }
        add_embedded(&mut embedded, &path, &file, stated, &mut errors);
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
    if contents.modules.is_empty() {
        contents.unsupported = Unsupported::of_process(pid).map(|it| it.to_string());
    }
    Ok(Inspection::new(Subject::Process(running.into()), errors))
}

pub(crate) fn of_machine(stated: StatedVersion) -> anyhow::Result<Inspection> {
    std::fs::read_dir("/proc").context("cannot list the processes in /proc")?;
    let files = Arc::new(FileCache::new(stated));
    let look = |pid| {
        let view = View::open(Process::open(pid)?, &files)?;
        let is_of_interest = view.has_gpu_runtime() || view.modules().next().is_some();
        is_of_interest.then(|| running(&view)).transpose()
    };
    let (mut processes, mut denied) = (Vec::new(), 0);
    for pid in all_pids().filter(|&pid| pid != Pid::this()) {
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
    Ok(Inspection::new(
        Subject::Machine { processes, denied },
        Vec::new(),
    ))
}

fn running(view: &View) -> Result<Running, AccessError> {
    let process = view.process();
    let identity = process
        .live_thread()
        .and_then(|thread| identity_of(process, thread));
    let modules = view.modules().map(|viewed| Module {
        digest: Some(viewed.digest.to_string()),
        coverage_mapping: viewed.has_mapping,
        non_atomic: viewed.is_non_atomic,
        loaded: Some(true),
        ..Module::of(
            &viewed.target,
            viewed.path.as_deref(),
            viewed.layout.as_ref().map(AsRef::as_ref),
        )
    });
    Ok(Running {
        process: identity.map_err(|cause| AccessError::explain(process.pid(), cause))?,
        gpu_runtime: view.has_gpu_runtime(),
        contents: Contents {
            modules: modules.collect(),
            ..Contents::default()
        },
    })
}
