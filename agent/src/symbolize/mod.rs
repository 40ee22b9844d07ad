//! From an address in an ELF file to source frames, for host code, AMDGPU code objects and cubins.

mod addresses;
mod cubin;
mod debug_files;
mod declarations;
mod dwarf;
mod error;
mod frame;
mod image;
mod print;
mod symbolizer;
mod symbols;

pub(crate) use addresses::Addresses;
pub(crate) use debug_files::DebugFiles;
pub(crate) use error::Error;
pub(crate) use frame::{Frame, demangle, profile_name};
pub(crate) use image::{Image, Storage};
pub(crate) use print::{Printer, Style};
pub(crate) use symbolizer::Symbolizer;
pub(crate) use symbols::Symbols;

type Reader<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;
