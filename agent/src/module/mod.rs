//! From an ELF image to where its counters are. Every byte read here is untrusted.

mod api;
mod cache;
mod code;
mod correlation;
mod device;
mod digest;
mod dynamic;
mod elf;
mod embedded;
mod exports;
mod function;
mod gpu_name;
mod host;
mod increments;
mod mapping;
mod mapping_key;
mod packing;
mod patch;
mod raw_exec;
mod references;
mod remap;
mod runtime;
mod runtime_use;
mod section_error;
mod sections;
mod spawning;
mod startup;
mod stated;
#[cfg(test)]
mod tests;
mod unwind_tables;

pub(crate) use api::{ApiFile, Sought};
pub(crate) use cache::FileCache;
pub(crate) use device::CodeObject;
pub(crate) use digest::Digest;
pub(crate) use elf::Segment;
pub(crate) use embedded::{Embedded, bundled_code_objects, each_code_object, has_coverage_mapping};
pub(crate) use function::Function;
pub(crate) use host::HostFile;
pub(crate) use mapping::{has_correlation_section, read_mapping};
pub(crate) use packing::pack_mappings;
pub(crate) use patch::{Edit, NoPatch, PatchPlan, StubFrame};
pub(crate) use spawning::Spawning;
pub(crate) use startup::StartSites;
pub(crate) use stated::StatedVersion;
pub(crate) use unwind_tables::UnwindTables;
