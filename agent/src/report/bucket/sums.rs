//! The sums of windows: one for each build and each kind of run that is to be told apart.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::builds::Builds;
use crate::format::bucket::{BuildId, Loss, Part, Source, Window};
use crate::format::{
    Detail, End, Identity, Manifest, Merged, ModuleEntry, RefusedModule, Summands,
};
use crate::report::flight_sum::FlightSum;
use crate::report::processes::file_name;
use crate::report::selection::Selection;
use crate::report::sum_folder::SumFolder;

/// Of the reasons why one module was refused, which may each have a pid or a time in them.
const MAX_CAUSES: usize = 4;

/// What the sums keep apart, beside builds.
#[derive(Clone)]
pub(in crate::report) enum Grain {
    /// Programs by their file names, and perhaps tests.
    Report { is_by_test: bool },
    /// All that can be chosen by, but for `forget`.
    Merge {
        forget: BTreeSet<Detail>,
        is_by_day: bool,
    },
}

/// What is known of all the parts of one object.
#[derive(Clone)]
pub(in crate::report) struct Origin {
    pub(in crate::report) service: String,
    /// As in a manifest.
    pub(in crate::report) times: [String; 2],
    pub(in crate::report) forgot: BTreeSet<Detail>,
}

/// What the groups of one of a merge's objects have in common: the service, the first and the last
/// day, and what they forgot.
type Shelf = (String, [String; 2], BTreeSet<Detail>);

/// [`Part::kind`], and the clamping.
type Kind = ((BuildId, String, String, Option<String>), Option<String>);

struct Group {
    source: Source,
    origin: Origin,
    parts: IndexMap<Kind, (Part, FlightSum)>,
    /// By the digest of the module.
    losses: IndexMap<Option<String>, Vec<Loss>>,
}

pub(in crate::report) struct WindowSums {
    grain: Grain,
    groups: IndexMap<(Shelf, Source), Group>,
}

/// As far as it can be told.
pub(super) fn identity(source: &Source) -> Identity {
    Identity {
        name: source
            .executable
            .as_deref()
            .map_or("a process", file_name)
            .into(),
        executable: source.executable.clone(),
        host: source.node.clone(),
        job: source.job.clone(),
        label: source.label.clone(),
        kubernetes: source.kubernetes.clone(),
        ..Identity::default()
    }
}

impl Origin {
    fn widen(&mut self, [first, last]: &[String; 2]) {
        if *first < self.times[0] {
            self.times[0].clone_from(first);
        }
        if *last > self.times[1] {
            self.times[1].clone_from(last);
        }
    }
}

impl WindowSums {
    pub(super) fn new(grain: Grain) -> Self {
        let groups = IndexMap::new();
        Self { grain, groups }
    }

    pub(in crate::report) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn group(&mut self, origin: &Origin, source: &Source) -> &mut Group {
        let (key, kept) = match &self.grain {
            &Grain::Report { is_by_test } => {
                let kept = Source {
                    executable: source.executable.clone(),
                    label: source.label.clone().filter(|_| is_by_test),
                    ..Source::default()
                };
                let mut key = kept.clone();
                // A test without a label is named by the whole path.
                if !is_by_test || key.label.is_some() {
                    key.executable = key.executable.map(|it| file_name(&it).into());
                }
                ((Shelf::default(), key), kept)
            }
            Grain::Merge { forget, is_by_day } => {
                let forgot = forget | &origin.forgot;
                let kept = Source::from(&identity(source).without(&forgot));
                let day_bytes = if *is_by_day { "YYYY-MM-DD".len() } else { 0 };
                let days = (origin.times.each_ref()).map(|it| it.chars().take(day_bytes).collect());
                (((origin.service.clone(), days, forgot), kept.clone()), kept)
            }
        };
        let group = self
            .groups
            .entry(key)
            .or_insert_with_key(|(shelf, _)| Group {
                source: kept,
                origin: Origin {
                    forgot: shelf.2.clone(),
                    ..origin.clone()
                },
                parts: IndexMap::new(),
                losses: IndexMap::new(),
            });
        group.origin.widen(&origin.times);
        group
    }

    pub(in crate::report) fn add_part(&mut self, origin: &Origin, mut part: Part) {
        let group = self.group(origin, &part.source);
        let ended = std::mem::take(&mut part.marks.ended);
        part.source.clone_from(&group.source);
        let sum = group
            .parts
            .entry((part.kind(), part.marks.clamping.clone()))
            .and_modify(|sum| sum.0.add(&part));
        sum.or_insert_with(|| (part, FlightSum::default()))
            .1
            .add(&ended);
    }

    pub(in crate::report) fn add_loss(&mut self, origin: &Origin, mut loss: Loss) {
        let group = self.group(origin, &loss.source);
        loss.source.clone_from(&group.source);
        let digest = loss.module.as_ref().map(|it| it.digest.clone());
        let known = group.losses.entry(digest).or_default();
        if known.len() < MAX_CAUSES && known.iter().all(|it| it.cause != loss.cause) {
            known.push(loss);
        }
    }

    /// A window need not have a code object's host module, so only now can it be told which code
    /// objects `--build` has chosen.
    pub(super) fn keep_builds(&mut self, selection: &Selection) {
        let is_kept = selection.own_builds(self.groups.values().flat_map(Group::modules).collect());
        self.groups.retain(|_, group| {
            group.parts.retain(|_, it| is_kept(&it.0.module));
            (group.losses).retain(|_, it| it[0].module.as_ref().is_none_or(&is_kept));
            !group.parts.is_empty() || !group.losses.is_empty()
        });
    }

    pub(in crate::report) fn write(
        self,
        builds: &Builds<'_>,
        folder: &mut SumFolder,
    ) -> anyhow::Result<()> {
        for group in self.groups.into_values() {
            let mut manifest = Manifest::new(identity(&group.source));
            let (origin, window) = group.finish();
            manifest.end = Some(End::Unknown);
            manifest.merged = Some(Box::new(Merged {
                of: Summands::Windows,
                service: origin.service,
                forgot: origin.forgot,
                times: Some(origin.times),
                new_flags_only: window.parts.iter().any(|it| it.marks.new_flags_only),
                ..Merged::default()
            }));
            for part in window.parts {
                let blank = &builds.blanks[&part.build];
                let mut entry = blank.entry(&part, String::new());
                // The seams of other sums may yet make up for its own.
                entry.flight = part.marks.ended.clone();
                entry.runs = Some(part.runs);
                let file = blank.profile(&part.executions)?;
                folder.add_profile(&mut manifest, entry, part.marks, &[file.into()])?;
            }
            for Loss { module, cause, .. } in window.losses {
                match module {
                    Some(module) => manifest.refused.push(RefusedModule { module, cause }),
                    None => _ = manifest.device_loss.get_or_insert(cause),
                }
            }
            folder.add_manifest(manifest)?;
        }
        Ok(())
    }

    /// One for each service and day.
    pub(in crate::report) fn into_windows(self) -> impl Iterator<Item = (Origin, Window)> {
        let mut shelves = IndexMap::<_, (Origin, Window)>::new();
        for ((shelf, _), group) in self.groups {
            let (origin, mut window) = group.finish();
            let add = |(all, sum): &mut (Origin, Window)| {
                all.widen(&origin.times);
                sum.parts.append(&mut window.parts);
                sum.losses.append(&mut window.losses);
            };
            shelves
                .entry(shelf)
                .and_modify(add)
                .or_insert((origin, window));
        }
        shelves.into_values()
    }
}

impl Group {
    fn modules(&self) -> impl Iterator<Item = &ModuleEntry> {
        let refused = self.losses.values().filter_map(|it| it[0].module.as_ref());
        self.parts.values().map(|it| &it.0.module).chain(refused)
    }

    fn finish(self) -> (Origin, Window) {
        let parts = self.parts.into_values().map(|(mut part, ended)| {
            part.marks.ended = ended.to_flight();
            part
        });
        let window = Window {
            service: self.origin.service.clone(),
            parts: parts.collect(),
            losses: self.losses.into_values().flatten().collect(),
        };
        (self.origin, window)
    }
}
