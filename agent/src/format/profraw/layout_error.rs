//! Why an instrumented module's counters cannot be located.

use super::VersionError;

/// The longest profile section that is read. Chromium's longest has a few hundred megabytes.
pub(crate) const MAX_SECTION_BYTES: u64 = 2 << 30;

/// Each message completes "cannot collect MODULE: ".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LayoutError {
    #[error(transparent)]
    Version(#[from] VersionError),
    #[error(
        "neither a symbol nor its code shows its profile version word; state the word with \
         --host-version-word (it is bytes 8 to 15 of any .profraw from the same build)"
    )]
    NoHostVersion,
    #[error(
        "neither a symbol nor the compiler's name shows its profile version word; state the word \
         with --device-version-word"
    )]
    NoDeviceVersion,
    #[error(
        "its section __llvm_prf_{section} of {len} bytes contradicts raw version {raw_version}; \
         build all of the module with one compiler and one set of profile flags"
    )]
    MisfitSection {
        section: &'static str,
        len: u64,
        raw_version: u32,
    },
    #[error(
        "read as raw version {raw_version}, its function record {index} contradicts its other \
         profile sections; build all of the module with one compiler and one set of profile flags"
    )]
    StrayRecord { index: usize, raw_version: u32 },
    #[error("its profile sections contradict each other: {0}")]
    Contradiction(&'static str),
    #[error("its {0} is larger than the limit of {limit} GiB", limit = MAX_SECTION_BYTES >> 30)]
    TooLarge(&'static str),
    #[error("its {0} cannot be read; the file may be cut short")]
    Unreadable(&'static str),
}
