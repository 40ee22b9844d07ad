//! Copying a module's counts out of a target's memory.

mod bytes;
mod device;
mod lists;
mod read;
#[cfg(test)]
pub(crate) mod sample;
#[cfg(test)]
mod tests;

pub(crate) use bytes::ReadError;
pub(crate) use device::read_code_object;
pub(crate) use read::{Place, read_counts, read_frame};
