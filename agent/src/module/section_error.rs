//! Why a module's mapping cannot be taken out of its file.

use bytesize::ByteSize;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SectionError {
    #[error("it is damaged: {0}")]
    Damaged(#[from] object::Error),
    #[error("its debug information is damaged: {0}")]
    DebugInfo(#[from] gimli::Error),
    #[error("its section {0} goes past the limit of {limit}", limit = ByteSize(*.1))]
    TooLarge(&'static str, u64),
}
