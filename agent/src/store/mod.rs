//! The output folder: each process's files in it, and the writing of whole files.

mod budget;
mod drafts;
mod folder;
mod listing;
mod mappings;
mod process_manifest;
mod profile_file;
mod profiles;
mod publisher;
mod resume;
mod saved;
mod shared;
mod sums;
mod writer;

pub(crate) use folder::{Access, Folder};
pub(crate) use listing::{Listing, read_outline, read_profile};
pub(crate) use mappings::Offer;
pub(crate) use profiles::Profiles;
pub(crate) use publisher::Publishing;
pub(crate) use sums::finish_interrupted_sum;
pub(crate) use writer::{Content, Failures, Health, Store, Writer};
