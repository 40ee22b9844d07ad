//! Counts that are kept for as long as a process lives, and are seldom looked at.

use std::sync::Arc;

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_slice_iter_to_slice;

use crate::format::Counts;

const FASTEST: u8 = 1;

#[derive(Clone)]
pub(crate) enum Packable {
    Plain(Arc<Counts>),
    /// Its counters are deflated, and had this many bytes.
    Packed(Arc<Counts>, usize),
}

impl Packable {
    pub(crate) fn unpacked(&self) -> Arc<Counts> {
        let (packed, len) = match self {
            Self::Plain(counts) => return counts.clone(),
            Self::Packed(packed, len) => (packed, *len),
        };
        let mut counts = Counts::clone(packed);
        counts.counters = vec![0; len];
        let pieces = [&packed.counters[..]].into_iter();
        decompress_slice_iter_to_slice(&mut counts.counters, pieces, false, true)
            .expect("it was deflated here");
        counts.into()
    }

    pub(super) fn pack(&mut self) {
        if let Self::Plain(plain) = self {
            let mut counters = compress_to_vec(&plain.counters, FASTEST);
            counters.shrink_to_fit();
            let packed = Counts {
                counters,
                bitmap: plain.bitmap.clone(),
                uniform: plain.uniform.clone(),
                values: plain.values.clone(),
                later_frame: plain.later_frame.clone(),
            };
            *self = Self::Packed(packed.into(), plain.counters.len());
        }
    }
}
