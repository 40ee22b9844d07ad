//! Finding the very build that a profile came from.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use object::ReadCache;

use super::inputs::Module;
use crate::format::{HOST, ModuleMapping, Name, PackedMapping};
use crate::module::{
    Embedded, FileCache, HostFile, StatedVersion, each_code_object, pack_mappings, read_mapping,
};
use crate::process::{CodeObjectUri, open_regular};

/// A file that is the build, or embeds it.
pub(super) struct Binary {
    pub(super) path: PathBuf,
    pub(super) mapping: ModuleMapping,
    /// The name of its mapping, where a digest alone could be another source's.
    exact_key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum BinaryError {
    #[error(
        "{0} has changed since it was profiled; collect into a fresh folder, or give the build that ran with --object FILE"
    )]
    Changed(String),
    #[error("cannot open {0}: {1}; give the build that ran with --object FILE")]
    Missing(String, io::Error),
    #[error(
        "{0} has no build id, and several files of --object have its code with other lines; report each program from a folder of its own, or link with -Wl,--build-id"
    )]
    Ambiguous(String),
}

/// Looks at the saved copies, where the module was loaded from, and `given`. A stripped file is
/// the last resort.
pub(super) fn find(module: &Module, given: &[PathBuf]) -> Result<Binary, BinaryError> {
    let loaded_from = loaded_from(module);
    let copies = (module.copies.iter()).filter(|copy| !is_outdated(copy, &loaded_from));
    let own: IndexSet<_> = copies.chain(loaded_from.iter().map(|it| &it.0)).collect();
    let mut failure = BinaryError::Missing(module.name(), io::ErrorKind::NotFound.into());
    let (mut stripped, mut look_alike) = (None, None::<Binary>);
    let is_it = |binary: &Binary, path| match (&binary.exact_key, &module.entry.mapping) {
        (None, _) => true,
        (Some(found), Some(recorded)) => found == recorded,
        (Some(_), None) => own.contains(path),
    };
    let mut is_ambiguous = false;
    for path in own.iter().copied().chain(given) {
        match check(module, path) {
            Ok(Some(binary)) if !module.is_described_by(&binary.mapping) => stripped = Some(binary),
            Ok(Some(binary)) if is_it(&binary, path) => return Ok(binary),
            // What ran may have been stripped, and then its key tells nothing.
            Ok(Some(binary)) if given.contains(path) => {
                is_ambiguous |= look_alike
                    .as_ref()
                    .is_some_and(|it| it.exact_key != binary.exact_key);
                look_alike = Some(binary);
            }
            _ if !own.contains(path) => {}
            Ok(_) => failure = BinaryError::Changed(module.name()),
            Err(cause) => failure = BinaryError::Missing(module.name(), cause),
        }
    }
    match is_ambiguous {
        true => Err(BinaryError::Ambiguous(module.name())),
        false => look_alike.or(stripped).ok_or(failure),
    }
}

/// What the folder should have had as `name`, if the file that it comes from is still to be found.
pub(super) fn pack(module: &Module, name: &Name, given: &[PathBuf]) -> Option<Vec<PackedMapping>> {
    let (own, files) = (loaded_from(module), FileCache::new(stated(module)));
    let mut paths = own.iter().map(|it| &it.0).chain(given);
    paths.find_map(|path| pack_mappings(&open_regular(path).ok()?, name, &files, u64::MAX).ok())
}

/// Whether another build has taken the place of a host module, wherever that is still to be found.
pub(super) fn is_rebuilt(module: &Module) -> bool {
    let is_same = |(path, _): &(PathBuf, u64)| {
        let found = as_host_module(module, &open_regular(path).ok()?);
        let has_same_lines = |file: Arc<HostFile>| {
            exact_key(&file).is_none_or(|key| module.entry.mapping == Some(key))
        };
        Some(found.ok()?.is_some_and(has_same_lines))
    };
    module.entry.target == HOST
        && loaded_from(module).iter().filter_map(is_same).max() == Some(false)
}

fn exact_key(file: &HostFile) -> Option<String> {
    let exact = file.mapping.as_ref().filter(|key| key.is_exact);
    exact.map(|key| key.name.to_string())
}

/// The files, each with the module's offset in it.
fn loaded_from(module: &Module) -> IndexSet<(PathBuf, u64)> {
    (module.uris.iter())
        .filter_map(|uri| match CodeObjectUri::parse(uri.as_bytes())? {
            CodeObjectUri::File { path, offset, .. } => Some((path, offset)),
            CodeObjectUri::Memory { .. } => None,
        })
        .collect()
}

/// Whether the program that a saved code object was embedded in has been built anew, so that the
/// copy's lines may not be those of the sources any more.
fn is_outdated(copy: &Path, loaded_from: &IndexSet<(PathBuf, u64)>) -> bool {
    let mut saved = Vec::new();
    if (open_regular(copy).and_then(|mut file| file.read_to_end(&mut saved))).is_err() {
        return false;
    }
    let embeddings = loaded_from.iter().filter(|(_, offset)| *offset != 0);
    let still_there = embeddings.filter_map(|(path, offset)| {
        let mut now = vec![0; saved.len()];
        let is_whole = open_regular(path)
            .ok()?
            .read_exact_at(&mut now, *offset)
            .is_ok();
        Some(is_whole && now == saved)
    });
    still_there.max() == Some(false)
}

fn check(module: &Module, path: &Path) -> io::Result<Option<Binary>> {
    let file = open_regular(path)?;
    let (mut mapping, mut key) = (None, None);
    if module.entry.target == HOST {
        let found = as_host_module(module, &file)?;
        key = found.as_deref().and_then(exact_key);
        let layout = found
            .as_ref()
            .and_then(|it| it.layout.as_ref()?.as_ref().ok());
        mapping = layout.map(|layout| read_mapping(&ReadCache::new(&file), layout, u64::MAX));
    } else {
        let searched = each_code_object(&file, stated(module), &mut |embedded| {
            if let Embedded::Instrumented(object) = embedded
                && object.digest.to_string() == module.entry.digest
            {
                mapping = object.mapping(u64::MAX);
            }
        });
        if mapping.is_none() {
            searched.map_err(io::Error::other)?;
        }
    }
    let path = path::absolute(path)?;
    let mapping = mapping.transpose().map_err(io::Error::other)?;
    Ok(mapping.map(|mapping| Binary {
        path,
        mapping,
        exact_key: key,
    }))
}

fn as_host_module(module: &Module, file: &File) -> io::Result<Option<Arc<HostFile>>> {
    let found = FileCache::new(stated(module)).get(file)?;
    Ok(found.filter(|it| it.digest.to_string() == module.entry.digest))
}

fn stated(module: &Module) -> StatedVersion {
    StatedVersion {
        host: Some(module.version),
        device: Some(module.version),
    }
}
