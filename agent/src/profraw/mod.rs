//! LLVM's raw profile format, versions 8 to 11. Nothing here makes a system call.

mod decode;
mod encode;
mod header;
mod record;
#[cfg(test)]
mod tests;
mod values;
mod version;

pub(crate) use decode::{Continuous, HEADER_BYTES, continuous_offsets, decode, decode_file};
pub(crate) use encode::encode;
pub(crate) use header::MAGIC;
pub(crate) use record::{
    RecordShape, VALUE_KINDS, VTABLE_BYTES, ValueKind, vtable_extents, word_at,
};
pub(crate) use version::{Format, VersionError, VersionWord};
