//! What a merge tells of its work.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use crate::format::Shard;
use crate::report::notes::Notes;
use crate::table::counted;

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(super) version: u32,
    pub(super) shard: Shard,
    pub(super) read: Read,
    /// None if there was nothing to merge.
    pub(crate) written: Option<Written>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
}

#[derive(Default, Serialize)]
pub(super) struct Read {
    pub(super) profiles: u64,
    pub(super) windows: u64,
    pub(super) bytes: u64,
}

#[derive(Serialize)]
pub(crate) struct Written {
    pub(super) path: String,
    pub(super) sums: u64,
    pub(super) bytes: u64,
    /// The outputs of earlier merges.
    pub(super) replaced: Vec<String>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(written) = &self.written else {
            return Ok(());
        };
        let profiles = counted(self.read.profiles as usize, "profile", "profiles");
        let windows = counted(self.read.windows as usize, "window", "windows");
        let read = match self.read {
            Read { windows: 0, .. } => profiles,
            Read { profiles: 0, .. } => windows,
            _ => format!("{profiles} and {windows}"),
        };
        write!(
            out,
            "merged {read} ({}) into {} ({}) in {}",
            ByteSize(self.read.bytes).display().si(),
            counted(written.sums as usize, "sum", "sums"),
            ByteSize(written.bytes).display().si(),
            written.path
        )?;
        match written.replaced.len() {
            0 => Ok(()),
            replaced => write!(
                out,
                ", in place of {}",
                counted(replaced, "earlier output", "earlier outputs")
            ),
        }
    }
}
