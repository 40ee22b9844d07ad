//! From folders to the profiles of their chosen processes, each reading once.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use indexmap::{IndexMap, IndexSet};
use walkdir::WalkDir;

use super::counted::{Counted, Taken};
use super::notes::Notes;
use super::selection::Selection;
use super::sharing::Sharing;
use crate::format::bucket::Marks;
use crate::format::{Manifest, Name, ProfileEntry, Shard, Stretch, Summands};
use crate::store::{Folder, Listing};
use crate::text::Text;

/// How far below a given folder others are looked for.
const MAX_DEPTH: usize = 16;
/// Starts the name of a folder that `merge` is still filling, or already emptying.
pub(super) const DRAFT_FOLDER: &str = ".merging.";

/// One profile, and where it came from.
#[derive(Clone)]
pub(super) struct Profile {
    pub(super) file: PathBuf,
    pub(super) entry: Arc<ProfileEntry>,
    /// The one with the latest reading, if several processes share the counters.
    pub(super) manifest: Arc<Manifest>,
    /// The ids of all the processes that list it.
    pub(super) processes: Vec<String>,
}

pub(super) struct Folders {
    /// Those of the chosen processes.
    pub(super) manifests: Vec<Arc<Manifest>>,
    /// The files that `sample` wrote.
    pub(super) sample_profiles: IndexMap<Name, PathBuf>,
    by_file: IndexMap<String, Vec<Profile>>,
    sharing: Sharing,
}

impl Profile {
    pub(super) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Of the windows that it is a sum of, those that its entry has no place for.
    pub(super) fn marks(&self) -> Marks {
        let (merged, file) = (self.manifest.merged.as_ref(), &self.entry.file);
        Marks {
            seam: merged.and_then(|it| it.seams.get(file)).map_or(0, |it| *it),
            clamping: merged.and_then(|it| it.clampings.get(file)).cloned(),
            ..Marks::default()
        }
    }

    /// Whether its calls in flight make sense only together with those of its build's other windows.
    pub(super) fn is_of_windows(&self) -> bool {
        self.manifest.summands() == Summands::Windows && self.marks().clamping.is_none()
    }
}

impl Folders {
    pub(super) fn new(is_by_test: bool) -> Self {
        Self {
            manifests: Vec::new(),
            sample_profiles: IndexMap::new(),
            by_file: IndexMap::new(),
            sharing: Sharing::new(is_by_test),
        }
    }

    /// Takes in a merge's output, which should have so many `manifests`.
    pub(super) fn read_merged(
        &mut self,
        folder: &Path,
        manifests: u64,
        selection: &Selection,
        notes: &mut Notes,
    ) -> Taken {
        let names = Folder::open(folder)
            .ok()
            .and_then(|it| it.list().ok())
            .unwrap_or_default();
        let found = names.iter().filter(|it| it.is_manifest()).count() as u64;
        if found != manifests {
            notes.problem(format!(
                "{} has {found} of the {manifests} manifests that its merge wrote; copy it again, or merge again",
                Text::of(folder)
            ));
        }
        let mut taken = self.read(folder, selection, Shard::ONLY, &Counted::default(), notes);
        taken.all &= found == manifests;
        taken
    }

    /// Takes in `shard`'s part of one folder, but for what has been `counted`.
    pub(super) fn read(
        &mut self,
        folder: &Path,
        selection: &Selection,
        shard: Shard,
        counted: &Counted,
        notes: &mut Notes,
    ) -> Taken {
        let mut taken = Taken::OF_NOTHING;
        let listing = match Listing::skim(folder, shard) {
            Ok(listing) => listing,
            Err(cause) => {
                notes.problem(cause);
                return taken;
            }
        };
        listing.problems.iter().for_each(|it| notes.problem(it));
        taken.all = listing.problems.is_empty();
        let shown = Text::of(folder).to_string();
        // No tool can take an absolute path for an option.
        let folder = path::absolute(folder).unwrap_or(folder.into());
        for mut manifest in listing.manifests {
            let is_chosen = taken.note(&mut manifest, |it| selection.choose(it, notes));
            self.sharing.add(&manifest, is_chosen, notes);
            if is_chosen {
                (manifest.profiles).retain(|it| counted.lacks(&stretch_of(it), &shown, notes));
                self.add(&folder, Arc::new(manifest), shard);
            }
        }
        taken
    }

    fn add(&mut self, folder: &Path, manifest: Arc<Manifest>, shard: Shard) {
        let process = &manifest.process;
        for entry in (manifest.profiles.iter()).filter(|it| shard.has_profile(process, it)) {
            (self.by_file.entry(entry.file.clone()).or_default()).push(Profile {
                file: folder.join(&entry.file),
                entry: entry.clone(),
                manifest: manifest.clone(),
                processes: vec![process.id.clone()],
            });
        }
        if shard.has(&process.id) {
            for name in (manifest.samples.iter()).filter_map(|it| Name::parse(&it.file)) {
                let file = folder.join(name.to_string());
                self.sample_profiles.entry(name).or_insert(file);
            }
            self.manifests.push(manifest);
        }
    }

    /// The readings of each set of counters, which [`without_overlap`] is for.
    pub(super) fn take_readings(&mut self) -> impl Iterator<Item = Vec<Profile>> + use<> {
        std::mem::take(&mut self.by_file).into_values()
    }
}

/// The part of its process's life that a profile has the counts of.
pub(super) fn stretch_of(entry: &ProfileEntry) -> Stretch {
    let micros = |time: &String| {
        let since_epoch = humantime::parse_rfc3339(time)
            .ok()?
            .duration_since(UNIX_EPOCH);
        u64::try_from(since_epoch.ok()?.as_micros()).ok()
    };
    let [start, end] = [entry.since.as_ref(), Some(&entry.read_at)].map(|it| it.and_then(micros));
    Stretch::of(&entry.file, start.unwrap_or(0)..end.unwrap_or(u64::MAX))
}

/// Those at or below `top` that have a manifest or the record of a merge. Also `top` if it has
/// profiles or there is no other, since its listing will say what is wrong, and those that cannot be
/// looked into, for the same reason.
pub(super) fn output_folders(top: &Path) -> IndexSet<PathBuf> {
    let is_draft = |it: &walkdir::DirEntry| {
        (it.file_name().to_str()).is_some_and(|name| name.starts_with(DRAFT_FOLDER))
    };
    let walk = WalkDir::new(top)
        .max_depth(MAX_DEPTH + 1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| !is_draft(it));
    let folder_of = |found: walkdir::Result<walkdir::DirEntry>| match found {
        Ok(file) if file.depth() != 0 => {
            let name = Name::parse(file.file_name().to_str()?)?;
            let is_own_profile = file.depth() == 1 && name.profile_owner().is_some();

            let is_record = name == Name::merge_record();
            (name.is_manifest() || is_own_profile || is_record).then_some(())?;
            file.path().parent().map(PathBuf::from)
        }
        Ok(_) => None,
        Err(cause) => (cause
            .path()
            .filter(|it| it.is_dir() && !it.ends_with("lost+found")))
        .map(PathBuf::from),
    };
    let mut folders: IndexSet<_> = walk.filter_map(folder_of).collect();
    if folders.is_empty() {
        folders.insert(top.into());
    }
    folders
}

/// Files of one name are readings of the same counters, so their sum could count twice.
pub(super) fn without_overlap(mut readings: Vec<Profile>, notes: &mut Notes) -> Vec<Profile> {
    readings.sort_by(|a, b| b.entry.read_at.cmp(&a.entry.read_at));
    let mut kept: Vec<Profile> = Vec::new();
    for earlier in readings {
        if let Some(same) = kept.iter_mut().find(|later| later.file == earlier.file) {
            same.processes.extend(earlier.processes);
            if earlier.entry.flight != same.entry.flight {
                (Arc::make_mut(&mut same.entry).flight).add(&earlier.entry.flight.without_frames());
            }
            continue;
        }
        match kept.last() {
            Some(later) if later.entry.since.as_ref() < Some(&earlier.entry.read_at) => {
                notes.remark(format!(
                    "{} and {} hold overlapping readings of one process; only the later one counts",
                    Text::of(earlier.folder()),
                    Text::of(later.folder())
                ));
            }
            _ => kept.push(earlier),
        }
    }
    kept
}
