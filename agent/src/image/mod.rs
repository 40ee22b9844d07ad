//! What a process has loaded, on the host and on its GPUs, and where each load's counters are.
//! Nothing here holds a thread or writes a file.

mod code_objects;
mod continuous;
mod exec;
mod host;
mod host_module;
mod launch;
mod linked_name;
mod linker;
mod listed;
mod loads;
mod moved;
mod unsupported;
mod view;

pub(crate) use exec::{Change, Image};
pub(crate) use host::HostModules;
pub(crate) use host_module::HostModule;
pub(crate) use linker::{Touched, Unmapping};
pub(crate) use listed::ListedObject;
pub(crate) use unsupported::{HOW_TO_INSTRUMENT, Unsupported, not_instrumented};
pub(crate) use view::{View, ViewedLoad};
