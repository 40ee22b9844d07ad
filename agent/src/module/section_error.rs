//! Why a module's mapping cannot be taken out of its file.

use crate::format::profraw::MAX_SECTION_BYTES;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SectionError {
    #[error("it is damaged: {0}")]
    Damaged(#[from] object::Error),
    #[error("its debug information is damaged: {0}")]
    DebugInfo(#[from] gimli::Error),
    #[error("its section {0} is larger than the limit of {limit} GiB", limit = MAX_SECTION_BYTES >> 30)]
    TooLarge(&'static str),
}
