//! What a bucket holds, and under which keys. docs/upload.md describes the format.

mod baseline;
mod blank;
mod build_id;
mod envelope;
mod executions;
pub(crate) mod keys;
mod sparse;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use baseline::Baseline;
pub(crate) use blank::Blank;
pub(crate) use build_id::BuildId;
pub(crate) use envelope::ObjectError;
pub(crate) use executions::Executions;
pub(crate) use window::{Loss, Marks, Part, PartKey, Source, Window};
