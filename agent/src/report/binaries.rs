//! Finding the very build that a profile came from.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use indexmap::IndexSet;
use object::ReadCache;

use super::inputs::Module;
use crate::module::{Embedded, FileCache, StatedVersion, each_code_object, has_coverage_mapping};
use crate::process::CodeObjectUri;
use crate::store::HOST;

/// A file that LLVM's tools can open.
pub(super) struct Binary {
    pub(super) path: PathBuf,
    pub(super) has_mapping: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum BinaryError {
    #[error(
        "{0} has changed since it was profiled; collect again, or give the build that ran with --object FILE"
    )]
    Changed(String),
    #[error("cannot open {0}: {1}; give the build that ran with --object FILE")]
    Missing(String, io::Error),
}

/// Looks at the saved copies, where the module was loaded from, and `given`. A code object is
/// copied to `work`, since the tools cannot open one inside an executable.
pub(super) fn find(module: &Module, given: &[PathBuf], work: &Path) -> Result<Binary, BinaryError> {
    let loaded_from =
        (module.uris.iter()).filter_map(|uri| match CodeObjectUri::parse(uri.as_bytes())? {
            CodeObjectUri::File { path, .. } => Some(path),
            CodeObjectUri::Memory { .. } => None,
        });
    let own: IndexSet<_> = module.copies.iter().cloned().chain(loaded_from).collect();
    let mut failure = BinaryError::Missing(module.name(), io::ErrorKind::NotFound.into());
    let mut stripped = None;
    for path in own.iter().chain(given) {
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

/// Opens a file that a user or a manifest names, without waiting on a pipe or a device.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    (OpenOptions::new().read(true))
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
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
