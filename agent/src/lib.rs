//! profdrain writes LLVM profiles for running processes from outside.
//!
//! The product is the command line. This library exists for the binary, and offers no other
//! interface.

mod commands;
mod logging;
mod module;
mod profraw;
mod reading;
mod symbolize;
mod text;

pub use commands::main;
