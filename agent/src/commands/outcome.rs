//! What a collecting command has to show at its end.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use tracing::{error, info};

use super::Global;
use crate::store::{HOST, Manifest};
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Outcome {
    version: u32,
    folder: String,
    /// Those with a profile or a refused module.
    processes: Vec<Manifest>,
    errors: Vec<String>,
}

impl Outcome {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            version: JSON_VERSION,
            folder: folder.to_string_lossy().into_owned(),
            processes: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, manifest: Manifest) {
        if !manifest.is_empty() {
            self.processes.push(manifest);
        }
    }

    pub(super) fn fail(&mut self, cause: impl Into<anyhow::Error>) {
        let message = format!("{:#}", cause.into());
        error!("{message}");
        self.errors.push(message);
    }

    pub(super) fn note_unwritten(&mut self, files: usize) {
        if files > 0 {
            self.fail(anyhow::anyhow!(
                "{files} of the files could not be written to {}",
                Text::of(&self.folder)
            ));
        }
    }

    pub(super) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.processes.is_empty() && self.errors.is_empty()
    }

    /// Shows the result. The status is a failure if anything was lost.
    pub(super) fn show(&self, global: &Global) -> ExitCode {
        let profiles = || self.processes.iter().flat_map(|process| &process.profiles);
        let files: HashSet<_> = profiles()
            .map(|profile| (&profile.file, profile.module.target == HOST))
            .collect();
        let on_host = files.iter().filter(|(_, is_host)| *is_host).count();
        if !files.is_empty() && self.errors.is_empty() {
            let plural = if files.len() == 1 { "" } else { "s" };
            let on_device = files.len() - on_host;
            info!(
                "wrote {} profile{plural} ({on_host} host, {on_device} device) to {}",
                files.len(),
                Text::of(&self.folder)
            );
        }
        let is_shown = !global.json
            || self
                .print()
                .inspect_err(|cause| error!("cannot print the result: {cause}"))
                .is_ok();
        let is_whole = self.errors.is_empty()
            && self
                .processes
                .iter()
                .all(|process| process.refused.is_empty())
            && profiles().all(|profile| profile.incomplete.is_none());
        if is_shown && is_whole {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }

    fn print(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        serde_json::to_writer(&mut out, self)?;
        writeln!(out)
    }
}
