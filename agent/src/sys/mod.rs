//! Every `unsafe` line of the agent, behind safe types. A call that a crate offers safely is made
//! where it is needed, and is not here.

mod async_fd;
pub(crate) mod backtraces;
pub(crate) mod bpf;
mod bpf_data;
pub(crate) mod buffers;
mod companion;
pub(crate) mod descriptors;
pub(crate) mod heap;
mod launch;
pub(crate) mod mapping_query;
pub(crate) mod offered;
pub(crate) mod pages;
pub(crate) mod patch_trial;
pub(crate) mod perf;
pub(crate) mod pidfd;
pub(crate) mod ptrace;
pub(crate) mod seize_timer;
pub(crate) mod stub;
pub(crate) mod tasks;

pub(crate) use async_fd::when_readable;
pub(crate) use bpf_data::{Plain, read_record};
pub(crate) use companion::companion;
pub(crate) use launch::{Inherited, Suspended};
