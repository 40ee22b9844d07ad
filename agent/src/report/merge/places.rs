//! Where inputs and outputs really are, however they are spelled.

use std::ffi::OsString;
use std::path::{self, Component, Path, PathBuf};

use anyhow::ensure;

use crate::report::bucket::contents::layout_of;
use crate::report::survey::Input;
use crate::text::Text;

/// The parts of the path, after the cloud and the bucket's name if it has them.
pub(super) fn place_of(input: &Input) -> Vec<OsString> {
    let folder = match input {
        Input::Folder(path) => path.clone(),
        Input::Bucket(location) => match location.folder() {
            Some(path) => path,
            None => return location.parts().into_iter().map(Into::into).collect(),
        },
    };
    resolved(&folder).iter().map(Into::into).collect()
}

/// Without links, also if its end is not there yet.
fn resolved(path: &Path) -> PathBuf {
    let mut so_far = PathBuf::new();
    for part in path::absolute(path).unwrap_or(path.into()).components() {
        match part {
            Component::ParentDir => _ = so_far.pop(),
            part => so_far.push(part),
        }
        so_far = so_far.canonicalize().unwrap_or(so_far);
    }
    so_far
}

/// Fails if writing to `output` could change what is read from `input`.
pub(super) fn check_apart(input: &Input, output: &Input) -> anyhow::Result<()> {
    let holds = |outer: &Input, inner: &Input| {
        let inner = place_of(inner);
        inner
            .strip_prefix(&place_of(outer)[..])
            .is_some_and(|rest| match (outer, rest.first()) {
                // Nothing of a bucket is outside the folders of its layouts.
                (Input::Bucket(_), Some(first)) => first.to_str().and_then(layout_of).is_some(),
                _ => true,
            })
    };
    let shown = |place: &Input| match place {
        Input::Folder(path) => Text::of(path).to_string(),
        Input::Bucket(location) => location.to_string(),
    };
    ensure!(
        !holds(input, output) && !holds(output, input),
        "the output {} overlaps the input {}; give -o a place outside the inputs",
        shown(output),
        shown(input)
    );
    Ok(())
}
