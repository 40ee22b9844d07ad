//! profdrain writes LLVM profiles for running processes from outside.
//!
//! The product is the command line. This library exists for the binary, and offers no other
//! interface.

mod advice;
mod collector;
mod commands;
mod daemon;
mod doctor;
mod events;
mod hold;
mod inspect;
mod logging;
mod module;
mod pages;
mod process;
mod profraw;
mod reading;
mod report;
mod sample;
mod store;
mod symbolize;
mod table;
mod text;
mod top;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod untrusted;

pub use commands::main;
