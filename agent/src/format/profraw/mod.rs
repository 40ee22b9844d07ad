//! LLVM's raw profile format, versions 8 to 11, and a module's profile data as that format has it.

mod counts;
mod decode;
mod encode;
mod fields;
mod frame;
mod header;
mod layout;
mod layout_error;
mod names;
mod outline;
mod places;
mod portable;
mod record;
#[cfg(test)]
mod tests;
mod value_data;
mod values;
mod version;

pub(crate) use counts::Counts;
pub(crate) use decode::{Continuous, HEADER_BYTES, continuous_offsets, decode, decode_file};
pub(crate) use encode::encode;
pub(crate) use frame::Frame;
pub(crate) use header::MAGIC;
pub(crate) use layout::{Contents, Layout, Region, Sections};
pub(crate) use layout_error::{LayoutError, MAX_SECTION_BYTES};
pub(crate) use names::{
    NamedFunction, complete_names, each_name, function_names, name_hash, run_of_names,
};
pub(crate) use outline::Outline;
pub(crate) use places::{CounterPlace, counter_places};
pub(crate) use portable::blank_file;
pub(crate) use record::word_at;
use record::{RecordShape, VALUE_KINDS, VTABLE_BYTES, ValueKind, vtable_extents};
pub(crate) use values::{MAX_VALUES_PER_SITE, Seen, Values};
pub(crate) use version::{Format, VersionError, VersionWord};
