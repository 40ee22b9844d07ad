//! Buckets: reaching one, and sending it what an output folder gains in each window of time.

mod azure_cli;
mod bucket;
mod credentials;
mod difference;
mod location;
mod outbox;
mod seal;
mod secrets;
mod sender;
mod uploader;

pub(crate) use bucket::Bucket;
pub(crate) use location::Location;
pub(crate) use outbox::warn_of_unsent_windows;
pub(crate) use sender::Progress;
pub(crate) use uploader::{Settings, Unfinished, Uploader, Uploads};
