//! Writing the files that are asked for.

use std::fs;
use std::path::Path;

use serde::Serializer;

use crate::text::Text;

/// Makes a file and its folder, and returns its path as text.
pub(crate) fn write<T>(
    path: &Path,
    fill: impl FnOnce(&Path) -> std::io::Result<T>,
) -> anyhow::Result<String> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fill(path))
        .map_err(|cause| {
            anyhow::anyhow!(
                "cannot write {}: {cause}; choose another place with -o",
                Text::of(path)
            )
        })?;
    Ok(path.to_string_lossy().into_owned())
}

/// JSON has no way to write a path that is not UTF-8.
pub(super) fn lossy<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}
