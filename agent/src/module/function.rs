//! A function at which a thread can be held.

use collector_common::SiteKind;

/// The start of a function at which a thread can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Function {
    pub(crate) kind: SiteKind,
    pub(crate) address: u64,
}
