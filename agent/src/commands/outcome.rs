//! What a collecting command has to show at its end.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use tracing::{error, info, warn};

use super::Global;
use crate::format::{HOST, Manifest};
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Outcome {
    version: u32,
    folder: String,
    /// Those with a profile, a refused module or a loss of device counts.
    processes: Vec<Manifest>,
    errors: Vec<String>,
    /// Why counts may be missing that no manifest tells of.
    #[serde(skip)]
    gap: Option<String>,
}

impl Outcome {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            version: JSON_VERSION,
            folder: folder.to_string_lossy().into_owned(),
            processes: Vec::new(),
            errors: Vec::new(),
            gap: None,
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

    pub(super) fn note_gap(&mut self, cause: &str) {
        self.gap.get_or_insert_with(|| cause.into());
    }

    /// The first reason to think that a count is missing.
    pub(super) fn loss(&self) -> Option<String> {
        self.known_loss().or_else(|| self.gap.clone())
    }

    fn known_loss(&self) -> Option<String> {
        let of_process = |process: &Manifest| {
            let short = process.profiles.iter().flat_map(|it| &it.incomplete);
            let refused = process.refused.iter().map(|it| &it.cause);
            let cause = process
                .device_loss
                .iter()
                .chain(short)
                .chain(refused)
                .next()?;
            Some(format!("{}: {}", who(process), Text::of(cause)))
        };
        (self.errors.first().cloned()).or_else(|| self.processes.iter().find_map(of_process))
    }

    /// The line for when device counts may be missing.
    pub(super) fn device_loss(&self) -> Option<String> {
        let mut losers =
            (self.processes.iter()).filter_map(|it| Some((it, it.device_loss.as_ref()?)));
        let (first, cause) = losers.next()?;
        let others = match losers.count() {
            0 => String::new(),
            count => format!(" and of {count} more"),
        };
        Some(format!(
            "device counts of {}{others} may have been lost: {}",
            who(first),
            Text::of(cause)
        ))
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
        if let Some(loss) = self.device_loss() {
            warn!("{loss}");
        }
        let is_shown = !global.json
            || self
                .print()
                .inspect_err(|cause| error!("cannot print the result: {cause}"))
                .is_ok();
        if is_shown && self.known_loss().is_none() {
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

pub(super) fn who(manifest: &Manifest) -> String {
    let process = &manifest.process;
    format!("{} (pid {})", Text::of(&process.name), process.pid)
}
