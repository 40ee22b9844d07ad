//! Buckets: reaching one, and sending it what an output folder gains in each window of time.

mod bucket;
mod credentials;
mod location;
mod secrets;

pub(crate) use bucket::{Bucket, Object};
pub(crate) use location::Location;
