//! What a folder holds, by its manifests.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Folder;
use super::folder::FolderError;
use super::profile_file::decode_own;
use crate::format::profraw::{HEADER_BYTES, Outline};
use crate::format::{
    Counts, Frame, Layout, Manifest, Name, ProfileEntry, Shard, VersionWord, profraw,
};
use crate::table::counted;
use crate::text::Text;

pub(crate) struct Listing {
    /// By pid, without the profiles whose files are gone or damaged.
    pub(crate) manifests: Vec<Manifest>,
    /// What is there but cannot be used, and what should be there and is not.
    pub(crate) problems: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListingError {
    #[error("{0}; give a folder that `profdrain run`, `attach`, `snapshot` or `daemon` wrote")]
    Unreadable(FolderError),
    #[error(
        "{} holds no profdrain manifest; give the folder that -o named, or fill one with \
         `profdrain run -o DIR -- PROGRAM`",
        Text::of(.0)
    )]
    NotOurs(PathBuf),
    #[error(
        "{} has .profraw files but no profdrain manifest to say which binaries they came from; \
         give them to `llvm-profdata merge` yourself, or collect with `profdrain run`",
        Text::of(.0)
    )]
    OnlyProfiles(PathBuf),
    #[error("{} has a folder for each run of `profdrain merge`; give one of those", Text::of(.0))]
    Merges(PathBuf),
}

/// What is wrong with a listed profile.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("is in a manifest but not in the folder; copy the whole folder")]
    Missing,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is empty; copy it again, or collect again")]
    Empty,
    #[error("is damaged or cut short; copy it again, or collect again")]
    Damaged,
    #[error("is not the profile that its manifest describes; copy it again, or collect again")]
    Another,
}

impl Listing {
    /// Checks all of every profile.
    pub(crate) fn read(path: &Path) -> Result<Self, ListingError> {
        Self::checked_by(path, Shard::ONLY, check)
    }

    /// For a reader that takes a build's records from one profile, and only counts from the others.
    /// It is then enough that each of the others has the outline and the length of a whole one.
    ///
    /// It may leave out the manifests that are not `shard`'s, and does not check such profiles.
    pub(crate) fn skim(path: &Path, shard: Shard) -> Result<Self, ListingError> {
        let mut whole = HashMap::new();
        Self::checked_by(path, shard, |folder, name, entry| {
            let file = folder.open_file(name)?.ok_or(Flaw::Missing)?;
            let len = file.metadata()?.len();
            let found = read_outline(&file)?.filter(|it| it.plain_len as u64 == len);
            let module = &entry.module;
            let described = (
                [&module.digest, &entry.version_word].map(String::clone),
                module.build_id.clone(),
                [entry.functions, entry.counters],
            );
            if found.is_none() || whole.get(&described) != found.as_ref() {
                check(folder, name, entry)?;
                whole.extend(found.map(|outline| (described, outline)));
            }
            Ok(())
        })
    }

    fn checked_by(
        path: &Path,
        shard: Shard,
        mut check: impl FnMut(&Folder, &Name, &ProfileEntry) -> Result<(), Flaw>,
    ) -> Result<Self, ListingError> {
        let folder = Folder::open(path).map_err(ListingError::Unreadable)?;
        let names = folder.list().map_err(|cause| {
            let path = path.into();
            ListingError::Unreadable(FolderError::Read { path, cause })
        })?;
        let files = names.iter().filter(|it| it.is_profile());
        // Any manifest may list counters that processes share.
        let has_shared = files.clone().any(Name::is_shared_profile);
        let manifest_names = names.iter().filter(|name| name.is_manifest());
        let (own, others): (Vec<_>, Vec<_>) = manifest_names.partition(|name| {
            has_shared || shard.has(name.manifest_owner().map_or(name.file(), |it| it.1))
        });
        let other_pids: HashSet<_> =
            (others.iter().filter_map(|it| Some(it.manifest_owner()?.0))).collect();
        let may_be_others = |it: &Name| {
            it.profile_owner()
                .is_some_and(|it| other_pids.contains(&it))
        };
        let files = files.filter(|it| !may_be_others(it) && folder.contains(it));
        let present: HashSet<_> = files.map(Name::to_string).collect();
        if !names.iter().any(Name::is_manifest) {
            return Err(match present.is_empty() {
                true if names
                    .iter()
                    .any(|it| it.file().starts_with(Name::MERGE_FOLDER)) =>
                {
                    ListingError::Merges(path.into())
                }
                true => ListingError::NotOurs(path.into()),
                false => ListingError::OnlyProfiles(path.into()),
            });
        }
        let (mut manifests, mut problems) = (Vec::new(), Vec::new());
        let shown = |file: &str| Text::of(&path.join(file)).to_string();
        for name in own {
            match read_manifest(&folder, name) {
                Ok(manifest) => manifests.extend(manifest),
                Err(cause) => problems.push(format!(
                    "cannot read {}: {}",
                    shown(&name.to_string()),
                    Text::of(&cause.to_string())
                )),
            }
        }
        manifests.sort_by_key(|manifest| manifest.process.pid);

        // Several manifests can list one file, which is checked once.
        let mut is_usable = HashMap::new();
        for manifest in &mut manifests {
            manifest.profiles.retain(|profile| {
                *is_usable.entry(profile.file.clone()).or_insert_with(|| {
                    if !shard.has_profile(&manifest.process, profile) {
                        return true;
                    }
                    let is_there = |it: &Name| {
                        present.contains(&profile.file)
                            || (may_be_others(it) && folder.contains(it))
                    };
                    let name = Name::parse(&profile.file).filter(is_there);
                    let checked =
                        name.map_or(Err(Flaw::Missing), |it| check(&folder, &it, profile));
                    let note = |flaw| problems.push(format!("{} {flaw}", shown(&profile.file)));
                    checked.map_err(note).is_ok()
                })
            });
        }
        let listed: HashSet<_> = is_usable.into_keys().collect();
        if let Some(first) = present.difference(&listed).min() {
            problems.push(format!(
                "left out {} that no manifest lists, such as {}; keep other profiles in another folder",
                counted(present.difference(&listed).count(), "profile", "profiles"),
                shown(first)
            ));
        }
        Ok(Self {
            manifests,
            problems,
        })
    }
}

/// `llvm-profdata` would pass over an empty file, and add up whatever profiles another one holds.
fn check(folder: &Folder, name: &Name, entry: &ProfileEntry) -> Result<(), Flaw> {
    let bytes = folder.read(name)?.ok_or(Flaw::Missing)?;
    if bytes.is_empty() {
        return Err(Flaw::Empty);
    }
    // A later release may have written a raw version that this one cannot take apart.
    let Ok(version) = entry.version_word.parse::<VersionWord>() else {
        return Ok(());
    };
    let (layout, ..) = decode_own(&bytes).ok_or(Flaw::Damaged)?;
    // Builds with the same functions can share their counters.
    let is_same_build = name.profile_owner().is_none()
        || layout.build_id().map(hex::encode) == entry.module.build_id;
    let is_same_shape = (layout.version, layout.functions(), layout.counters())
        == (version, entry.functions, entry.counters);
    (is_same_build && is_same_shape)
        .then_some(())
        .ok_or(Flaw::Another)
}

/// None if an agent has removed it meanwhile.
fn read_manifest(folder: &Folder, name: &Name) -> io::Result<Option<Manifest>> {
    let parse = |bytes: Vec<u8>| Manifest::parse(&bytes).map_err(io::Error::other);
    folder.read(name)?.map(parse).transpose()
}

/// Of a file that has just been opened. None if it is no profile.
pub(crate) fn read_outline(file: &File) -> io::Result<Option<Outline>> {
    let mut start = Vec::with_capacity(HEADER_BYTES);
    file.take(HEADER_BYTES as u64).read_to_end(&mut start)?;
    Ok(Outline::parse(&start))
}

pub(crate) fn read_profile(file: &Path) -> anyhow::Result<(Layout, Frame, Counts)> {
    let context = || format!("cannot read {}", Text::of(file));
    ensure!(file.is_file(), "{}: it is not a regular file", context());
    let bytes = std::fs::read(file).with_context(context)?;
    (profraw::decode_file(&bytes).context("it is damaged or cut short")).with_context(context)
}
