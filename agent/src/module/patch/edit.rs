//! What a plan is made of.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoPatch {
    #[error("its file has no unused bytes for a patch")]
    NoRoom,
    #[error("the function starts with instructions that a patch cannot replace")]
    NoDetour,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Edit {
    pub(crate) address: u64,
    pub(crate) original: Vec<u8>,
    /// As many bytes as the original has.
    pub(crate) patched: Vec<u8>,
}
