//! The output folder: its file names, its manifests, and the writing of whole files.

mod budget;
mod folder;
mod listing;
mod manifest;
mod names;
mod samples;
mod sums;
mod writer;

pub(crate) use folder::{Access, Folder};
pub(crate) use listing::Listing;
pub(crate) use manifest::{
    End, Manifest, ModuleEntry, ProfileEntry, Reason, RefusedModule, timestamp,
};
pub(crate) use names::{HOST, Name};
pub(crate) use samples::{Clock, SampleProfile, Sampling, SkippedBinary};
pub(crate) use sums::finish_interrupted_sum;
pub(crate) use writer::{Content, Health, Profile, Store, Writer};
