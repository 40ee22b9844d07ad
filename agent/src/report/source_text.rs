//! Reading a source file. A coverage mapping chose its path, so it may be anything.

use std::io::{self, Read};
use std::path::Path;

use crate::process::open_regular;

/// SQLite's amalgamation has 9 MB.
const MAX_BYTES: u64 = 64 << 20;

pub(super) fn read_source(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_regular(path)?;
    let size = file.metadata()?.len();
    if size > MAX_BYTES {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    let mut bytes = Vec::new();
    // A file of /proc has no size, and reading it may block or use it up.
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Without their ends.
pub(super) fn lines_of(source: &[u8]) -> impl Iterator<Item = &[u8]> {
    source.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}
