//! The files that a recording leaves in the output folder.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::attribute::{Refusal, attribute};
use super::recording::Recording;
use crate::format::{
    End, Identity, Manifest, Name, SampleProfile, Sampling, SkippedBinary, short_hash, timestamp,
};
use crate::process::file_uri;
use crate::store::Folder;
use crate::text::Text;

/// Each run has names of its own. So a folder's profiles of a binary add up, and the manifest does
/// not replace that of an agent which collects the same process's counters.
pub(crate) struct Output<'a> {
    folder: &'a Folder,
    name: Name,
    pub(crate) manifest: Manifest,
}

impl<'a> Output<'a> {
    /// Attributes the samples, and writes a profile for each binary that allows one.
    pub(crate) fn write_profiles(
        recording: Recording,
        process: Identity,
        folder: &'a Folder,
        debug_directories: &[PathBuf],
    ) -> Result<Self> {
        let mut tally = recording.tally;
        let mut sampling = Sampling {
            clock: recording.clock,
            frequency: recording.frequency,
            started_at: timestamp(recording.started),
            seconds: recording.duration.as_secs_f64(),
            samples: tally.all.samples,
            unattributed: tally.all.samples,
            outside_files: tally.outside_files,
            lost: tally.lost,
            throttled: tally.throttled,
            skipped: Vec::new(),
        };
        let run = short_hash(&[process.id.as_bytes(), sampling.started_at.as_bytes()]);
        let mut output = Self {
            folder,
            name: Name::sample_manifest(process.pid, &run),
            manifest: Manifest::new(process),
        };
        let binaries = &mut tally.binaries.all;
        binaries.retain(|binary| !binary.hits.is_empty());
        binaries.sort_by_cached_key(|binary| Reverse(binary.samples()));
        for (index, binary) in binaries.iter().enumerate() {
            let (path, uri) = (binary.path.to_string_lossy().into(), file_uri(&binary.path));
            let samples = binary.samples();
            let attributed = match attribute(binary, tally.all, debug_directories) {
                Ok(attributed) => attributed,
                Err(cause) => {
                    sampling.skipped.push(SkippedBinary {
                        path,
                        uri,
                        samples,
                        cause: cause.to_string(),
                        needs_flags: matches!(
                            cause,
                            Refusal::NoLineTables | Refusal::NoFunctionLines
                        ),
                    });
                    continue;
                }
            };
            let id = short_hash(&[run.as_bytes(), &index.to_le_bytes()]);
            let module = binary.path.file_name().unwrap_or_default();
            let name =
                Name::sample_profile(module.as_encoded_bytes(), output.manifest.process.pid, &id);
            output.write(&name, &attributed.text)?;
            sampling.unattributed -= attributed.samples;
            output.manifest.samples.push(SampleProfile {
                file: name.to_string(),
                path,
                uri,
                build_id: attributed.build_id,
                functions: attributed.functions,
                samples,
                unattributed: samples - attributed.samples,
            });
        }
        output.manifest.sampling = Some(sampling);
        Ok(output)
    }

    pub(crate) fn write_manifest(&mut self, end: Option<End>) -> Result<()> {
        self.manifest.end = end;
        self.write(&self.name, &self.manifest.to_bytes())
    }

    fn write(&self, name: &Name, bytes: &[u8]) -> Result<()> {
        (self.folder.write(name, &[bytes]))
            .with_context(|| format!("cannot write {name} to {}", Text::of(self.folder.path())))
    }
}
