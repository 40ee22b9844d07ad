//! What a manifest says of a run of `sample`. docs/sample.md describes the format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one sample adds to the total of its function in a sample profile. It keeps an average over
/// a block from rounding to 0.
pub(crate) const COUNT_OF_A_SAMPLE: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Clock {
    Cycles,
    CpuClock,
}

impl fmt::Display for Clock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Cycles => "cycles",
            Self::CpuClock => "the CPU clock",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sampling {
    pub(crate) clock: Clock,
    pub(crate) frequency: u32,
    pub(crate) started_at: String,
    pub(crate) seconds: f64,
    /// Those that reached the agent.
    pub(crate) samples: u64,
    /// Those of `samples` that are in no profile.
    pub(crate) unattributed: u64,
    /// Those of `unattributed` that fell in the vDSO or in generated code.
    pub(crate) outside_files: u64,
    /// Records that the kernel dropped because a ring was full.
    pub(crate) lost: u64,
    /// How often the kernel paused the sampling because it took too long.
    pub(crate) throttled: u64,
    /// Binaries with samples and no profile, the busiest first.
    pub(crate) skipped: Vec<SkippedBinary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SampleProfile {
    pub(crate) file: String,
    /// For people: bytes that are not UTF-8 are replaced. `uri` is exact.
    pub(crate) path: String,
    pub(crate) uri: String,
    pub(crate) build_id: Option<String>,
    pub(crate) functions: usize,
    pub(crate) samples: u64,
    /// Those of `samples` that fell in code with no line information.
    pub(crate) unattributed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SkippedBinary {
    pub(crate) path: String,
    pub(crate) uri: String,
    pub(crate) samples: u64,
    pub(crate) cause: String,
    /// Whether building it with line tables for profiling would give it a profile.
    pub(crate) needs_flags: bool,
}
