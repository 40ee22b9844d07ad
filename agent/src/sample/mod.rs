//! Sample profiles of binaries that have line tables and no counters.
//!
//! `events` asks the kernel for samples, `recording` takes them from each `ring` while the target
//! runs, and `tally` counts them by binary and file offset. Afterwards `attribute` estimates how
//! often the `blocks` of each of the `classes` ran, and `profile` writes that by source line.

mod attribute;
mod binaries;
mod blocks;
mod classes;
mod discriminator;
mod events;
mod output;
mod profile;
mod record;
mod recording;
mod ring;

mod tally;
mod target;

pub(crate) use output::Output;
pub(crate) use recording::Recorder;
pub(crate) use target::Target;
