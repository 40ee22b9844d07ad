//! What the user has said of modules.

use crate::format::VersionWord;

/// Version words that the user gave, for modules that hold no evidence of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StatedVersion {
    pub(crate) host: Option<VersionWord>,
    pub(crate) device: Option<VersionWord>,
}
