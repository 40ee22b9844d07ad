//! From folders to the modules that they hold profiles of.

use std::collections::{BTreeMap, HashSet};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use walkdir::WalkDir;

use super::notes::Notes;
use super::options::Sources;
use super::sharing::Sharing;
use crate::format::{
    HOST, Manifest, ModuleEntry, ModuleMapping, NON_ATOMIC, Name, PackedMapping, ProfileEntry,
    VersionWord,
};
use crate::store::Listing;
use crate::text::Text;

/// How far below a given folder others are looked for.
const MAX_DEPTH: usize = 16;

/// What the folders hold.
#[derive(Default)]
pub(super) struct Inputs {
    /// The host first.
    pub(super) targets: Vec<Target>,
    /// The files that `sample` wrote.
    pub(super) sample_profiles: Vec<PathBuf>,
}

/// One profile, and where it came from.
#[derive(Clone)]
pub(super) struct Profile {
    pub(super) file: PathBuf,
    pub(super) entry: Arc<ProfileEntry>,
    /// The one with the latest reading, if several processes share the counters.
    pub(super) manifest: Arc<Manifest>,
    /// The ids of all the processes that list it.
    processes: Vec<String>,
}

/// One build of an executable, library or code object.
pub(super) struct Module {
    pub(super) entry: ModuleEntry,
    pub(super) version: VersionWord,
    /// Its profiles have counters alone, and its binary has the function records.
    pub(super) is_correlated: bool,
    /// None if it is a code object that was never launched.
    pub(super) profiles: Vec<Profile>,
    pub(super) stored: Option<Arc<PackedMapping>>,
    /// Saved copies, and the URIs that it was loaded from.
    pub(super) copies: IndexSet<PathBuf>,
    pub(super) uris: IndexSet<String>,
}

/// The host, or one kind of GPU.
pub(super) struct Target {
    pub(super) name: String,
    pub(super) modules: Vec<Module>,
}

impl Target {
    pub(super) fn processes(&self) -> usize {
        let profiles = self.modules.iter().flat_map(|it| &it.profiles);
        let ids: HashSet<_> = profiles.flat_map(|it| &it.processes).collect();
        ids.len()
    }
}

impl Module {
    pub(super) fn new(entry: ModuleEntry, version: VersionWord, is_correlated: bool) -> Self {
        Self {
            entry,
            version,
            is_correlated,
            profiles: Vec::new(),
            stored: None,
            copies: IndexSet::new(),
            uris: IndexSet::new(),
        }
    }

    pub(super) fn name(&self) -> String {
        name_of(&self.entry)
    }

    /// Whether `mapping` has all that a report wants, which that of a stripped file has not.
    pub(super) fn is_described_by(&self, mapping: &ModuleMapping) -> bool {
        (mapping.has_regions() || self.version.is_ir_level())
            && !(self.is_correlated && mapping.places.is_empty())
    }
}

/// A target names files and folders of the report.
pub(super) fn is_valid_target(target: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    !target.is_empty() && target.chars().all(is_plain)
}

fn name_of(module: &ModuleEntry) -> String {
    let place = Text::of(module.path.as_ref().unwrap_or(&module.uri));
    match module.target.as_str() {
        HOST => place.to_string(),
        gpu => format!("the {} code object of {place}", Text::of(gpu)),
    }
}

/// All that `folders` and their subfolders hold. Only what concerns a target that `is_wanted` is noted.
pub(super) fn gather(
    folders: &[PathBuf],
    sources: &Sources,
    is_wanted: impl Fn(&str) -> bool,
    notes: &mut Notes,
) -> Inputs {
    for pattern in sources.unusable_patterns() {
        notes.remark(format!(
            "--ignore-filename-regex '{}' leaves out nothing, since it is empty or no regular expression",
            Text::of(pattern)
        ));
    }
    let mut by_file = IndexMap::<String, Vec<Profile>>::new();
    let mut sample_profiles = IndexMap::new();
    let mut sharing = Sharing::new(sources.is_by_test);
    for folder in folders.iter().flat_map(|it| output_folders(it)) {
        let mut listing = match Listing::skim(&folder) {
            Ok(listing) => listing,
            Err(cause) => {
                notes.problem(cause);
                continue;
            }
        };
        listing.problems.iter().for_each(|it| notes.problem(it));
        (listing.manifests).retain_mut(|manifest| {
            let is_chosen = sources.selection.choose(manifest, notes);
            sharing.add(manifest, is_chosen, notes);
            is_chosen
        });
        // No tool can take an absolute path for an option.
        let folder = path::absolute(&folder).unwrap_or(folder);
        for manifest in listing.manifests.into_iter().map(Arc::new) {
            note_losses(&manifest, &is_wanted, notes);
            for name in manifest
                .samples
                .iter()
                .filter_map(|it| Name::parse(&it.file))
            {
                let file = folder.join(name.to_string());
                sample_profiles.entry(name).or_insert(file);
            }
            for entry in &manifest.profiles {
                (by_file.entry(entry.file.clone()).or_default()).push(Profile {
                    file: folder.join(&entry.file),
                    entry: entry.clone(),
                    manifest: manifest.clone(),
                    processes: vec![manifest.process.id.clone()],
                });
            }
        }
    }
    let (mut targets, mut unheard) = (BTreeMap::<_, IndexMap<_, _>>::new(), Notes::default());
    for readings in by_file.into_values() {
        let notes = match is_wanted(&readings[0].entry.module.target) {
            true => &mut *notes,
            false => &mut unheard,
        };
        for profile in without_overlap(readings, notes) {
            let target = profile.entry.module.target.clone();
            add(
                targets.entry((target != HOST, target)).or_default(),
                profile,
                notes,
            );
        }
    }
    let targets = targets.into_iter().map(|((_, name), modules)| Target {
        name,
        modules: modules.into_values().collect(),
    });
    Inputs {
        targets: targets.filter(|it| !it.modules.is_empty()).collect(),
        sample_profiles: sample_profiles.into_values().collect(),
    }
}

/// Those at or below `top` that have a manifest. Also `top` if it has profiles or there is no other,
/// since its listing will say what is wrong, and those that cannot be looked into, for the same reason.
fn output_folders(top: &Path) -> IndexSet<PathBuf> {
    let walk = WalkDir::new(top)
        .max_depth(MAX_DEPTH + 1)
        .sort_by_file_name();
    let folder_of = |found: walkdir::Result<walkdir::DirEntry>| match found {
        Ok(file) if file.depth() != 0 => {
            let name = Name::parse(file.file_name().to_str()?)?;
            let is_own_profile = file.depth() == 1 && name.profile_owner().is_some();
            (name.is_manifest() || is_own_profile).then_some(())?;
            file.path().parent().map(PathBuf::from)
        }
        Ok(_) => None,
        Err(cause) => (cause
            .path()
            .filter(|it| it.is_dir() && !it.ends_with("lost+found")))
        .map(PathBuf::from),
    };
    let mut folders: IndexSet<_> = walk.into_iter().filter_map(folder_of).collect();
    if folders.is_empty() {
        folders.insert(top.into());
    }
    folders
}

fn note_losses(manifest: &Manifest, is_wanted: impl Fn(&str) -> bool, notes: &mut Notes) {
    if let Some(cause) = &manifest.device_loss {
        let (name, cause) = (Text::of(&manifest.process.name), Text::of(cause));
        notes.remark(format!(
            "device counts of {name} may have been lost: {cause}"
        ));
    }
    for refused in (manifest.refused.iter()).filter(|it| is_wanted(&it.module.target)) {
        let (name, cause) = (name_of(&refused.module), Text::of(&refused.cause));
        notes.problem(format!("{name} was not collected: {cause}"));
    }
}

/// Files of one name are readings of the same counters, so their sum could count twice.
fn without_overlap(mut readings: Vec<Profile>, notes: &mut Notes) -> Vec<Profile> {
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

impl Profile {
    pub(super) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

/// `modules` are by their digests and mappings.
fn add(
    modules: &mut IndexMap<(String, Option<String>), Module>,
    profile: Profile,
    notes: &mut Notes,
) {
    let (file, entry) = (Text::of(&profile.file), &profile.entry);
    let version = match entry.version_word.parse::<VersionWord>() {
        Ok(version) if is_valid_target(&entry.module.target) => version,
        Ok(_) => return notes.problem(format!("{file} has no valid target")),
        Err(cause) => return notes.problem(format!("cannot use {file}: {cause}")),
    };
    if let Some(cause) = &entry.incomplete {
        notes.remark(format!("{file} lacks its last counts: {}", Text::of(cause)));
    }
    if entry.module.non_atomic {
        notes.remark(format!("{}: {NON_ATOMIC}", name_of(&entry.module)));
    }
    let is_correlated = entry.functions == 0 || version.has_debug_info_correlation();
    let key = (entry.module.digest.clone(), entry.module.mapping.clone());
    let module = (modules.entry(key))
        .or_insert_with(|| Module::new(entry.module.clone(), version, is_correlated));
    let copy = entry.module.object.as_deref().and_then(Name::parse);
    (module.copies).extend(copy.map(|copy| profile.folder().join(copy.to_string())));
    module.uris.insert(entry.module.uri.clone());
    module.profiles.push(profile);
}
