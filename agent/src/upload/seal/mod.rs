//! Ending a window. What the folder's profiles have gained goes into the outbox, their baselines move
//! up, and finished runs leave, all in one change of the folder.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::SystemTime;

use anyhow::Context;
use indexmap::IndexMap;
use tracing::warn;

use super::difference::{Difference, Past, Reading, Span};
use super::outbox::{Stream, Waiting, build_name};
use crate::format::bucket::{Baseline, Blank, Loss, ObjectError, Part, PartKey, Window, keys};
use crate::format::{Identity, ModuleEntry, Name, ProfileEntry, short_hash};
use crate::store::{Changes, Claims, Folder, Run};
use crate::text::Text;

const DAMAGED: &str = "its profile was missing or damaged when it was to be uploaded";

/// Whose counts are sealed.
pub(super) enum Scope {
    /// Those of every process of this machine. What is finished then leaves the folder.
    Machine,
    /// Those of these manifests, which stay in the folder.
    Own(HashSet<Name>),
}

pub(super) struct Sealer {
    pub(super) scope: Scope,
    stream: Stream,
    service: Option<String>,
    start: SystemTime,
    follows_gap: bool,
    /// The baselines that should be there. Without this, a profile that is written again after the
    /// folder was emptied would be sent whole.
    baselines: HashSet<Name>,
    /// The profiles that could not be read at an earlier seal.
    unreadable: HashSet<Name>,
}

/// One seal, as it is put together.
struct Seal<'a> {
    folder: &'a Folder,
    changes: Changes<'a>,
    span: Span,
    service: Option<String>,
    /// By the service and the day.
    windows: BTreeMap<(String, String), Draft>,
    builds: HashSet<Name>,
    baselines: Vec<Name>,
}

#[derive(Default)]
struct Draft {
    parts: IndexMap<PartKey, Part>,
    losses: Vec<Loss>,
}

/// A profile, by the manifest that has its latest reading.
struct Listed<'a> {
    run: &'a Run,
    entry: &'a ProfileEntry,
    /// So are all the runs that list it.
    is_over: bool,
}

impl Sealer {
    pub(super) fn new(scope: Scope, service: Option<String>) -> Self {
        Self {
            scope,
            stream: Stream::new(),
            service,
            start: SystemTime::now(),
            follows_gap: true,
            baselines: HashSet::new(),
            unreadable: HashSet::new(),
        }
    }

    pub(super) fn stream(&self) -> &str {
        self.stream.id()
    }

    /// `is_sent` tells of a mapping or a code object whether the bucket has it. After a failure
    /// nothing is lost, and the next window is the longer for it.
    pub(super) fn seal(
        &mut self,
        folder: &Folder,
        claims: &Claims,
        is_sent: impl Fn(&Name) -> bool,
        is_final: bool,
    ) -> anyhow::Result<()> {
        let mut seal = Seal {
            folder,
            changes: Changes::begin(folder)?,
            span: Span {
                start: self.start,
                end: SystemTime::now(),
                follows_gap: self.follows_gap,
            },
            service: self.service.clone(),
            windows: BTreeMap::new(),
            builds: HashSet::new(),
            baselines: Vec::new(),
        };
        // A process whose first manifest comes during the seal may have ended before the second look.
        let mut in_use = claims.files();
        let (names, removes) = match &self.scope {
            Scope::Machine => (folder.list()?, true),
            Scope::Own(manifests) => (manifests.iter().cloned().collect(), false),
        };
        let runs = Run::read_all(folder, names, claims)?;
        let is_ours = |run: &&Run| run.is_of_this_machine;
        for (name, listed) in profiles_of(runs.iter().filter(is_ours)) {
            let note = Name::baseline(&listed.run.manifest.process, &name);
            let past = past_of(folder, &note, self.baselines.contains(&note))?;
            let is_leaving = removes && listed.run.is_over && !name.is_shared_profile();
            let note = (!is_leaving).then_some(note);
            let file = match folder.read(&name) {
                Ok(file) => file.unwrap_or_default(),
                // One that fails twice counts as damaged, or it would hold up every window for good.
                Err(cause) if !is_shortage(&cause) && !self.unreadable.insert(name.clone()) => {
                    Vec::new()
                }
                Err(cause) => return Err(cause).context(name.to_string()),
            };
            seal.add_profile(&file, &listed, past, note, is_final)?;
        }
        for run in runs.iter().filter(is_ours) {
            seal.add_losses(run, removes && run.is_over)?;
        }
        in_use.extend(claims.files());
        let removed = match removes {
            true => seal.finished_files(&runs, in_use, is_sent)?,
            false => Vec::new(),
        };
        let Seal {
            mut changes,
            windows,
            baselines,
            span,
            ..
        } = seal;
        for ((service, _), Draft { parts, losses }) in windows {
            let parts = parts.into_values().collect();
            let window = Window {
                service,
                parts,
                losses,
            };
            self.stream.add(window, &mut changes)?;
        }
        removed.iter().for_each(|name| changes.remove(name));
        changes.commit()?;

        (self.start, self.follows_gap) = (span.end, false);
        self.baselines.extend(baselines);
        for name in &removed {
            self.baselines.remove(name);
            self.unreadable.remove(name);
        }
        if let Scope::Own(manifests) = &mut self.scope {
            for run in runs.iter().filter(|it| it.is_over) {
                manifests.remove(&run.name);
            }
        }
        Ok(())
    }
}

fn profiles_of<'a>(runs: impl Iterator<Item = &'a Run>) -> IndexMap<Name, Listed<'a>> {
    let mut profiles = IndexMap::new();
    for run in runs {
        for entry in &run.manifest.profiles {
            let Some(name) = Name::parse(&entry.file).filter(Name::is_profile) else {
                continue;
            };
            let is_over = run.is_over;
            let listed = profiles.entry(name).or_insert(Listed {
                run,
                entry,
                is_over,
            });
            listed.is_over &= is_over;
            if entry.read_at > listed.entry.read_at {
                (listed.run, listed.entry) = (run, entry);
            }
        }
    }
    profiles
}

fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
        || cause.kind() == io::ErrorKind::OutOfMemory
}

fn past_of(folder: &Folder, note: &Name, is_expected: bool) -> anyhow::Result<Past> {
    Ok(match folder.read(note)?.map(|it| Baseline::decode(&it)) {
        Some(Ok(baseline)) => Past::Known(baseline.into()),
        Some(Err(cause @ ObjectError::TooNew(_))) => return Err(cause).context(note.to_string()),
        None if !is_expected => Past::Nothing,
        Some(Err(_)) | None => {
            warn!("{note} is gone or damaged, so one window of that profile is left out");
            Past::Forgotten
        }
    })
}

impl Seal<'_> {
    fn draft(&mut self, process: &Identity, end: SystemTime) -> &mut Draft {
        let service = (self.service.clone()).unwrap_or_else(|| keys::service_of(process));
        self.windows.entry((service, keys::day(end))).or_default()
    }

    /// Its new baseline goes to `note`, if it needs one.
    fn add_profile(
        &mut self,
        file: &[u8],
        listed: &Listed,
        past: Past,
        note: Option<Name>,
        is_final: bool,
    ) -> anyhow::Result<()> {
        let (manifest, entry) = (&listed.run.manifest, listed.entry);
        let reading = Reading {
            file,
            entry,
            source: (&manifest.process).into(),
            // No later agent goes on with what `--since-now` has counted.
            is_last: listed.is_over || is_final && entry.since.is_some(),
            was_abandoned: listed.is_over && manifest.end.is_none(),
        };
        let had_baseline = matches!(past, Past::Known(_));
        match reading.since(past, self.span) {
            Difference::Changed(change) => {
                if let Some(note) = &note {
                    self.changes.write(note, &change.baseline.encode()?)?;
                }
                if let Some((blank, part)) = change.part {
                    self.add_part(&manifest.process, &blank, part)?;
                }
                self.baselines.extend(note);
                return Ok(());
            }
            // A process that still runs will have it written again.
            Difference::Damaged if listed.is_over => {
                warn!("{}: {DAMAGED}", Text::of(&entry.file));
                self.add_loss(&manifest.process, Some(&entry.module), DAMAGED);
            }
            Difference::Damaged | Difference::Unchanged => {}
        }
        self.baselines.extend(note.filter(|_| had_baseline));
        Ok(())
    }

    fn add_part(&mut self, process: &Identity, blank: &Blank, part: Part) -> anyhow::Result<()> {
        let name = build_name(part.build);
        if self.builds.insert(name.clone()) && !self.folder.contains(&name) {
            self.changes.write(&name, &blank.encode()?)?;
        }
        let parts = &mut self.draft(process, part.end).parts;
        match parts.get_mut(&part.key()) {
            Some(sum) => sum.add(&part),
            None => _ = parts.insert(part.key(), part),
        }
        Ok(())
    }

    fn add_loss(&mut self, process: &Identity, module: Option<&ModuleEntry>, cause: &str) {
        let loss = Loss {
            source: process.into(),
            end: self.span.end,
            module: module.cloned(),
            cause: cause.into(),
        };
        let losses = &mut self.draft(process, loss.end).losses;
        if losses.last() != Some(&loss) {
            losses.push(loss);
        }
    }

    /// An empty note says that a loss has been told.
    fn add_losses(&mut self, run: &Run, is_leaving: bool) -> anyhow::Result<()> {
        let manifest = &run.manifest;
        let refused = (manifest.refused.iter()).map(|it| (Some(&it.module), &it.cause));
        for (module, cause) in refused.chain(manifest.device_loss.iter().map(|it| (None, it))) {
            let id = short_hash(&[module.map_or(&[], |it| it.digest.as_bytes())]);
            let note = Name::note(&manifest.process, format_args!("{id}.told"));
            if !self.folder.contains(&note) {
                self.add_loss(&manifest.process, module, cause);
                if !is_leaving {
                    self.changes.write(&note, &[])?;
                }
            }
        }
        Ok(())
    }

    /// The files of finished runs, and those that nothing needs any more.
    fn finished_files(
        &self,
        runs: &[Run],
        mut in_use: HashSet<String>,
        is_sent: impl Fn(&Name) -> bool,
    ) -> anyhow::Result<Vec<Name>> {
        let (over, staying): (Vec<_>, Vec<_>) =
            (runs.iter()).partition(|it| it.is_over && it.is_of_this_machine);
        let notes = self.changes.notes();
        let mut files: Vec<_> = over.iter().flat_map(|it| it.own_files(notes)).collect();
        let listed = staying.iter().flat_map(|it| it.common_files());
        in_use.extend(listed.map(|it| it.to_string()));
        let is_unused = |name: &Name| !in_use.contains(&name.to_string());

        let noted = notes.iter().filter_map(Name::shared_profile_of_baseline);
        let listed = over.iter().flat_map(|it| it.common_files());
        let shared: HashSet<_> = noted
            .chain(listed.filter(Name::is_shared_profile))
            .collect();
        for profile in shared.into_iter().filter(is_unused) {
            let note = Name::baseline(&Identity::default(), &profile);
            // One that this seal has just staged is installed last, and goes with the next.
            files.extend([profile, note]);
        }
        // Until the bucket has a window, it may yet need what the window names.
        if Waiting::among(notes).next().is_none() {
            let parts = self.windows.values().flat_map(|it| it.parts.values());
            let named: HashSet<_> = parts.flat_map(|it| it.module.files()).collect();
            let builds = notes.iter().filter(|it| it.stem(".build").is_some());
            files.extend(builds.filter(|it| !self.builds.contains(it)).cloned());
            for subfolder in ["mappings", "objects"] {
                let stored = self.folder.list_in(subfolder)?.into_iter();
                files.extend(
                    stored.filter(|it| is_unused(it) && !named.contains(it) && is_sent(it)),
                );
            }
        }
        Ok(files)
    }
}
