//! profdrain writes LLVM profiles for running processes from outside.
//!
//! The product is the command line. This library exists for the binary, and offers no other
//! interface.

#![deny(unsafe_code)]

mod amounts;
mod commands;
mod counts;
mod coverage;
mod daemon;
mod doctor;
mod events;
mod flags;
mod follow;
mod format;
mod hold;
mod image;
mod inspect;
mod llvm;
mod logging;
mod module;
mod pattern;
mod process;
mod reading;
mod report;
mod sample;
mod stacks;
mod store;
mod supervisor;
mod symbolize;
#[expect(unsafe_code, reason = "this is the one place for it")]
mod sys;
mod table;
mod text;
mod top;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod untrusted;
mod upload;

pub use commands::main;
