//! What the start of a profile says of it, so that its counts can be read without the rest.

use std::ops::Range;

use super::VersionWord;
use super::decode::build_id;
use super::header::Header;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    pub(crate) version: VersionWord,
    pub(crate) build_id: Option<Vec<u8>>,
    /// Bytes of the file.
    pub(crate) counters: Range<usize>,
    pub(crate) bitmap: Range<usize>,
    /// The length of the file without its value profiles.
    pub(crate) plain_len: usize,
}

impl Outline {
    /// `start` is the first [`super::HEADER_BYTES`] of the file, or all of a shorter one.
    pub(crate) fn parse(start: &[u8]) -> Option<Self> {
        let header = Header::parse(start)?;
        let parts = header.parts()?;
        Some(Self {
            version: header.version,
            build_id: (start.get(parts.binary_ids).and_then(build_id)).map(Vec::from),
            counters: parts.counters,
            bitmap: parts.bitmap,
            plain_len: parts.values,
        })
    }
}
