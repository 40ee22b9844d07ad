//! From an ELF image to where its counters are. Every byte read here is untrusted.

mod api;
mod cache;
mod code;
mod device;
mod digest;
mod dynamic;
mod elf;
mod embedded;
mod exports;
mod gpu_name;
mod host;
mod layout;
mod names;
mod patch;
mod refusal;
mod runtime;
mod sections;
mod startup;
#[cfg(test)]
mod tests;

pub(crate) use api::{ApiFile, Sought};
pub(crate) use cache::FileCache;
pub(crate) use device::CodeObject;
pub(crate) use digest::Digest;
pub(crate) use elf::Segment;
pub(crate) use embedded::{Embedded, each_code_object, has_coverage_mapping};
pub(crate) use host::{Function, HostFile};
pub(crate) use layout::{Contents, Layout, Region, Sections};
pub(crate) use names::NamedFunction;
pub(crate) use patch::{Edit, NoPatch, PatchPlan, STUB_MARK, StubFrame};
pub(crate) use refusal::{Refusal, StatedVersion};
pub(crate) use startup::StartSites;
