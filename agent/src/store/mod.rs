//! The output folder: its file names, its manifests, and the writing of whole files.

mod folder;
mod listing;
mod manifest;
mod names;
mod samples;
mod writer;

pub(crate) use folder::{Access, Folder};
pub(crate) use listing::Listing;
pub(crate) use manifest::{
    End, Manifest, ModuleEntry, ProfileEntry, Reason, RefusedModule, timestamp,
};
pub(crate) use names::{HOST, Name};
pub(crate) use samples::{Clock, SampleProfile, Sampling, SkippedBinary};
pub(crate) use writer::{Content, Profile, Store, Writer};
