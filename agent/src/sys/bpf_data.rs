//! The types that the agent shares with its eBPF programs, as bytes.

use aya::Pod;
use collector_common::events::Passage;
use collector_common::linker::LinkerSteps;
use collector_common::untraced::{CutShort, Listed};
use collector_common::watch::{FileKey, ProgramKey, Sighting, Watching};
use collector_common::{Arrival, Followed, Ticket};

/// Lets aya copy a shared type to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain<T>(pub(crate) T);

macro_rules! plain {
    ($($shared:ty),*) => {$(
        // SAFETY: it is `repr(C)`, all integers and without padding.
        unsafe impl Pod for Plain<$shared> {}
    )*};
}

plain!(
    Arrival,
    CutShort,
    FileKey,
    Followed,
    LinkerSteps,
    Listed,
    Passage,
    ProgramKey,
    Sighting,
    Ticket,
    Watching
);

/// A record of a ring, which must have the type's size.
pub(crate) fn read_record<T>(record: &[u8]) -> T
where
    Plain<T>: Pod,
{
    assert_eq!(record.len(), size_of::<T>());
    // SAFETY: there are enough bytes, and any bytes are a value of a `Pod`.
    unsafe { record.as_ptr().cast::<T>().read_unaligned() }
}
