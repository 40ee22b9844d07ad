//! The output folder: each process's files in it, and the writing of whole files.

mod budget;
mod changes;
mod claims;
mod drafts;
mod folder;
mod listing;
mod mappings;
mod process_manifest;
mod profile_file;
mod profiles;
mod publisher;
mod resume;
mod retention;
mod runs;
mod saved;
mod shared;
mod sums;
mod writer;

pub(crate) use budget::Room;
#[cfg(test)]
pub(crate) use changes::STEPS_LEFT;
pub(crate) use changes::{Changes, random_number};
pub(crate) use claims::Claims;
pub(crate) use folder::{Access, Folder};
pub(crate) use listing::{Listing, read_outline, read_profile};
pub(crate) use mappings::Offer;
pub(crate) use profile_file::decode_own;
pub(crate) use profiles::Profiles;
pub(crate) use publisher::Publishing;
pub(crate) use runs::Run;
pub(crate) use sums::finish_interrupted_sum;
pub(crate) use writer::{Content, Failures, Health, Store, Writer};
