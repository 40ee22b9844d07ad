//! Finding the very build that a profile came from.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use indexmap::IndexSet;
use object::ReadCache;

use super::inputs::Module;
use crate::format::HOST;
use crate::module::{Embedded, FileCache, StatedVersion, each_code_object, has_coverage_mapping};
use crate::process::{CodeObjectUri, open_regular};

/// A file that LLVM's tools can open.
pub(super) struct Binary {
    pub(super) path: PathBuf,
    pub(super) has_mapping: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum BinaryError {
    #[error(
        "{0} has changed since it was profiled; collect into a fresh folder, or give the build that ran with --object FILE"
    )]
    Changed(String),
    #[error("cannot open {0}: {1}; give the build that ran with --object FILE")]
    Missing(String, io::Error),
}

/// Looks at the saved copies, where the module was loaded from, and `given`. A code object is
/// copied to `work`, since the tools cannot open one inside an executable.
pub(super) fn find(module: &Module, given: &[PathBuf], work: &Path) -> Result<Binary, BinaryError> {
    let loaded_from: IndexSet<_> = (module.uris.iter())
        .filter_map(|uri| match CodeObjectUri::parse(uri.as_bytes())? {
            CodeObjectUri::File { path, offset, .. } => Some((path, offset)),
            CodeObjectUri::Memory { .. } => None,
        })
        .collect();
    let copies = (module.copies.iter()).filter(|copy| !is_outdated(copy, &loaded_from));
    let own: IndexSet<_> = copies.chain(loaded_from.iter().map(|it| &it.0)).collect();
    let mut failure = BinaryError::Missing(module.name(), io::ErrorKind::NotFound.into());
    let mut stripped = None;
    for path in own.iter().copied().chain(given) {
        match check(module, path, work) {
            Ok(Some(binary)) if binary.has_mapping => return Ok(binary),
            Ok(Some(binary)) => stripped = Some(binary),
            _ if !own.contains(path) => {}
            Ok(None) => failure = BinaryError::Changed(module.name()),
            Err(cause) => failure = BinaryError::Missing(module.name(), cause),
        }
    }
    stripped.ok_or(failure)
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

fn check(module: &Module, path: &Path, work: &Path) -> io::Result<Option<Binary>> {
    let file = open_regular(path)?;
    let stated = StatedVersion {
        host: Some(module.version),
        device: Some(module.version),
    };
    if module.entry.target == HOST {
        let found = FileCache::new(stated).get(&file)?;
        let is_same = found.is_some_and(|it| it.digest.to_string() == module.entry.digest);
        let path = path::absolute(path)?;
        return Ok(is_same.then(|| Binary {
            has_mapping: has_coverage_mapping(&ReadCache::new(&file)),
            path,
        }));
    }
    let mut found = None;
    let searched = each_code_object(&file, stated, &mut |embedded| {
        if let Embedded::Instrumented(object) = embedded
            && object.digest.to_string() == module.entry.digest
        {
            let path = work.join(format!("{}.{}.hsaco", object.target, object.digest));
            found = object.file.map(|bytes| (path, bytes));
        }
    });
    let Some((path, bytes)) = found else {
        return searched.map(|()| None).map_err(io::Error::other);
    };
    fs::write(&path, &bytes)?;
    let has_mapping = has_coverage_mapping(bytes.as_slice());
    Ok(Some(Binary { path, has_mapping }))
}
