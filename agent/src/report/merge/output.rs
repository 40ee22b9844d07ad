//! Putting sums into either kind of output.

use std::collections::HashSet;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;

use super::bucket_output::BucketOutput;
use super::folder_output::FolderOutput;
use super::outcome::Written;
use super::profiles::Total;
use crate::format::bucket::{Blank, Loss, Marks, Part, Source, keys};
use crate::format::{Manifest, MergeRecord, Name, Summands, profraw, timestamp};
use crate::report::bucket::{Origin, Reader};
use crate::report::notes::Notes;
use crate::report::processes::file_name;
use crate::report::survey::Input;
use crate::store::Folder;
use crate::text::Text;

enum Kind {
    Folder(FolderOutput),
    Bucket(BucketOutput),
}

pub(super) struct Output<'a> {
    kind: Kind,
    /// A bucket gets the sums of folders as windows, so they join those that were read.
    windows: Reader<'a>,
    files: HashSet<Name>,
}

impl<'a> Output<'a> {
    pub(super) fn start(
        place: &Input,
        record: &MergeRecord,
        name: &str,
        windows: Reader<'a>,
    ) -> anyhow::Result<Self> {
        let kind = match place {
            Input::Folder(top) => Kind::Folder(FolderOutput::start(top, record, name)?),
            Input::Bucket(location) => Kind::Bucket(BucketOutput::start(location, record, name)?),
        };
        let files = HashSet::new();
        Ok(Self {
            kind,
            windows,
            files,
        })
    }

    /// A mapping or a code object, which `read` gives unless the output has it already.
    pub(super) fn add_file(
        &mut self,
        name: Name,
        read: impl FnOnce(&Name) -> Option<Vec<u8>>,
    ) -> anyhow::Result<()> {
        if !self.files.contains(&name)
            && let Some(bytes) = read(&name)
        {
            self.files.insert(name.clone());
            self.kind.add_file(name, bytes)?;
        }
        Ok(())
    }

    /// `group` is the manifest that its runs are to have.
    pub(super) fn add_sum(&mut self, group: &mut Manifest, total: Total) -> anyhow::Result<()> {
        let Total {
            layout,
            frame,
            counts,
            entry,
            marks,
        } = total;
        if let Kind::Folder(folder) = &mut self.kind {
            let pieces = profraw::encode(&layout, &frame, &counts);
            return folder.sums.add_profile(group, entry, marks, &pieces);
        }
        let (blank, executions) = Blank::split((layout, frame, counts))
            .with_context(|| format!("a bucket cannot hold {}", Text::of(&entry.file)))?;
        let (mut origin, mut source) = (origin_of(group), Source::from(&group.process));
        // The daemon's sums know of no process, so their modules must do.
        if let Some(path) =
            (entry.module.path.as_ref()).filter(|_| group.summands() == Summands::Sums)
        {
            (origin.service, source.executable) = (file_name(path).into(), Some(path.clone()));
        }
        let part = Part {
            build: blank.id(),
            source,
            start: None,
            end: humantime::parse_rfc3339(&entry.read_at).unwrap_or(UNIX_EPOCH),
            runs: entry.runs.unwrap_or(1),
            marks: Marks {
                may_lag: entry.may_lag,
                inherited_counts: entry.inherited_counts,
                incomplete: entry.incomplete,
                new_flags_only: group.merged.as_ref().is_some_and(|it| it.new_flags_only),
                ended: entry.flight,
                ..marks
            },
            module: entry.module,
            executions,
        };
        self.windows.builds.blanks.insert(blank.id(), blank);
        self.windows.sums.add_part(&origin, part);
        Ok(())
    }

    /// After its sums.
    pub(super) fn add_group(&mut self, group: Manifest) -> anyhow::Result<()> {
        if let Kind::Folder(folder) = &mut self.kind {
            let has_processes = group
                .merged
                .as_ref()
                .is_some_and(|it| !it.processes.is_empty());
            return match has_processes || !group.is_empty() {
                true => folder.sums.add_manifest(group),
                false => Ok(()),
            };
        }
        let origin = origin_of(&group);
        let refused = group
            .refused
            .into_iter()
            .map(|it| (Some(it.module), it.cause));
        for (module, cause) in refused.chain(group.device_loss.map(|it| (None, it))) {
            let loss = Loss {
                source: Source::from(&group.process),
                end: humantime::parse_rfc3339(&origin.times[1]).unwrap_or(UNIX_EPOCH),
                module,
                cause,
            };
            self.windows.sums.add_loss(&origin, loss);
        }
        Ok(())
    }

    /// The profiles that `sample` wrote are not summed, and a folder gets them as they are.
    pub(super) fn add_samples(
        &mut self,
        manifest: &Manifest,
        from: &Path,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let Kind::Folder(folder) = &mut self.kind else {
            notes.problem(
                "left out sample profiles, which a bucket cannot hold; merge them into a folder",
            );
            return Ok(());
        };
        for name in manifest
            .samples
            .iter()
            .filter_map(|it| Name::parse(&it.file))
        {
            match Folder::open(from)?.read(&name) {
                Ok(Some(bytes)) => folder.sums.add_file(name, &[bytes.into()])?,
                _ => notes.problem(format!("cannot read {}", Text::of(&from.join(name.file())))),
            }
        }
        folder.sums.add_manifest(manifest.clone())
    }

    /// `record` gets the errors and the doubts of `notes`.
    pub(super) fn commit(
        self,
        record: &mut MergeRecord,
        notes: &mut Notes,
    ) -> anyhow::Result<Written> {
        let Self {
            mut kind,
            windows,
            files,
        } = self;
        let copy = |name, bytes| match files.contains(&name) {
            true => Ok(()),
            false => kind.add_file(name, bytes),
        };
        windows.builds.each_file(copy, notes)?;
        record.errors = notes.errors.iter().cloned().collect();
        record.doubts = notes.doubts.iter().cloned().collect();
        match kind {
            Kind::Folder(mut folder) => {
                windows.sums.write(&windows.builds, &mut folder.sums)?;
                folder.commit(record)
            }
            Kind::Bucket(mut bucket) => {
                for (&id, blank) in &windows.builds.blanks {
                    bucket.add_build(&keys::build(id), blank.encode()?)?;
                }
                for (origin, window) in windows.sums.into_windows() {
                    bucket.add_window(&origin, window)?;
                }
                bucket.commit(record)
            }
        }
    }
}

impl Kind {
    fn add_file(&mut self, name: Name, bytes: Vec<u8>) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => folder.sums.add_file(name, &[bytes.into()]),
            Self::Bucket(bucket) => bucket.add_build(&keys::file(&name), bytes),
        }
    }
}

/// A process whose every module was refused has no time, and counts as read now.
fn origin_of(group: &Manifest) -> Origin {
    let merged = group.merged.as_ref().expect("a group is of merged runs");
    let now = || [SystemTime::now(); 2].map(timestamp);
    Origin {
        service: merged.service.clone(),
        times: merged.times.clone().unwrap_or_else(now),
        forgot: merged.forgot.clone(),
    }
}
