//! What a folder holds, by its manifests.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Folder;
use super::folder::FolderError;
use crate::format::{Counts, Layout, Manifest, Name, profraw};
use crate::table::counted;
use crate::text::Text;

pub(crate) struct Listing {
    pub(crate) folder: Folder,
    /// By pid, without the profiles whose files are gone.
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
}

impl Listing {
    pub(crate) fn read(path: &Path) -> Result<Self, ListingError> {
        let folder = Folder::open(path).map_err(ListingError::Unreadable)?;
        let names = folder.list().map_err(|cause| {
            let path = path.into();
            ListingError::Unreadable(FolderError::Read { path, cause })
        })?;
        let files = (names.iter().filter(|name| folder.contains(name))).map(Name::to_string);
        let present: HashSet<_> = files.filter(|file| file.ends_with(".profraw")).collect();
        if !names.iter().any(Name::is_manifest) {
            return Err(match present.is_empty() {
                true => ListingError::NotOurs(path.into()),
                false => ListingError::OnlyProfiles(path.into()),
            });
        }
        let (mut manifests, mut problems) = (Vec::new(), Vec::new());
        let shown = |file: &str| Text::of(&path.join(file)).to_string();
        for name in names.iter().filter(|name| name.is_manifest()) {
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

        let mut listed = HashSet::new();
        for manifest in &mut manifests {
            manifest.profiles.retain(|profile| {
                let is_present = present.contains(&profile.file);
                if listed.insert(profile.file.clone()) && !is_present {
                    problems.push(format!(
                        "{} is in a manifest but not in the folder; copy the whole folder",
                        shown(&profile.file)
                    ));
                }
                is_present
            });
        }
        if let Some(first) = present.difference(&listed).min() {
            problems.push(format!(
                "left out {} that no manifest lists, such as {}; keep other profiles in another folder",
                counted(present.difference(&listed).count(), "profile", "profiles"),
                shown(first)
            ));
        }
        Ok(Self {
            folder,
            manifests,
            problems,
        })
    }
}

/// None if an agent has removed it meanwhile.
fn read_manifest(folder: &Folder, name: &Name) -> io::Result<Option<Manifest>> {
    let parse = |bytes: Vec<u8>| Manifest::parse(&bytes).map_err(io::Error::other);
    folder.read(name)?.map(parse).transpose()
}

pub(crate) fn read_profile(file: &Path) -> anyhow::Result<(Layout, Counts)> {
    let context = || format!("cannot read {}", Text::of(file));
    ensure!(file.is_file(), "{}: it is not a regular file", context());
    let bytes = std::fs::read(file).with_context(context)?;
    let (layout, _, counts) = (profraw::decode_file(&bytes).context("it is damaged or cut short"))
        .with_context(context)?;
    Ok((layout, counts))
}
