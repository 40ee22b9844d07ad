//! Copying a module's counts out of a target's memory, and arithmetic on them.

mod counts;
mod lists;
mod read;
#[cfg(test)]
pub(crate) mod sample;
mod spare;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use counts::Counts;
pub(crate) use read::{Frame, Memory, Place, ReadError, read_counts, read_frame};
pub(crate) use spare::{prepare as prepare_buffers, thin_out as thin_out_buffers};
pub(crate) use values::{Seen, Values};
