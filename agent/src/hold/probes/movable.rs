//! Keeping probes out of code that a program copies to huge pages. A probe belongs to a file's
//! mapping, so it never fires in a copy, and a copy of its breakpoint kills the process.

use std::fs::File;
use std::io;

use crate::hold::Site;
use crate::module::FileCache;
use crate::process::{Address, Mapping, Process};

const MOVES_CODE: &str =
    "it may move its code, which a probe would not survive; use --mode patches";

/// Fails if the code at `sites`, which are all in `opened`, has moved or may yet.
pub(super) fn ensure_code_stays(
    sites: &[&Site],
    opened: &File,
    files: &FileCache,
    process: &Process,
) -> io::Result<()> {
    let file = files.get(opened)?;
    let Some(file) = file.filter(|it| it.layout.is_some() || it.is_static_executable) else {
        return Ok(());
    };
    if file.may_move_code(opened) {
        return Err(io::Error::other(MOVES_CODE));
    }
    let mappings = process.live_thread()?.mappings()?;
    let is_in_place = |site: &&Site| {
        let holds_it =
            |it: &Mapping| it.file == site.file && (it.start..it.end).contains(&site.address);
        site.address == Address::NULL || mappings.iter().any(holds_it)
    };
    match sites.iter().all(is_in_place) {
        true => Ok(()),
        false => Err(io::Error::other(MOVES_CODE)),
    }
}
