//! The identity of a module's build.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::format::Layout;

/// Loads with one digest have the same layout, so their counts can be summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(u64);

impl Digest {
    /// `parts` tell apart builds that count the same things.
    pub(super) fn of(layout: Option<&Layout>, parts: &[Vec<u8>]) -> Self {
        let mut hasher = Xxh3::new();
        if let Some(layout) = layout {
            let sizes = [layout.span.len, layout.counter_region().len];
            hasher.update(bytemuck::bytes_of(&sizes));
            hasher.update(&layout.version.word().to_le_bytes());
            if let Some(id) = layout.build_id() {
                hasher.update(id);
                hasher.update(&layout.functions().to_le_bytes());
            } else {
                hasher.update(layout.names());
                for record in layout.records() {
                    hasher.update(bytemuck::bytes_of(&record.hashes));
                }
            }
        }
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.digest())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}
