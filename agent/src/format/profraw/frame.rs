//! What differs between two loads of one module.

use std::sync::Arc;

/// The parts of a profile that hold one load's addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) bias: u64,
    pub(crate) records: Arc<Vec<u8>>,
    pub(crate) vtables: Vec<u8>,
    /// False while the dynamic linker or the profile runtime may still store addresses. Until a
    /// settled frame is read, each reading reads the records again.
    pub(crate) is_settled: bool,
}
