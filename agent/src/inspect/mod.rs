//! What is instrumented in a file, a process or a folder, and how.

mod file;
mod findings;
mod folder;
mod process;
mod show;

pub(crate) use file::of_file;
pub(crate) use folder::of_folder;
pub(crate) use process::{of_machine, of_process};
