//! A target as the kernel shows it: who it is, what it has mapped, its memory and its files.

mod activity;
mod address;
mod advice;
pub(crate) mod budget;
mod denial;
mod files;
mod handle;
mod identity;
mod lists;
mod maps;
mod memory;
mod pages;
mod pod;
mod program;
mod query;
mod reaper;
mod registers;
mod relay;
pub(crate) mod shortage;
mod stack;
mod thread;
mod uri;
mod vfork;
mod waker;
mod walk;

pub(crate) use activity::{Activity, SystemCall};
pub(crate) use address::Address;
pub(crate) use advice::{Place, to_pass_yama, to_trace_anything};
pub(crate) use denial::AccessError;
pub(crate) use denial::{may_trace_anything, ptrace_scope};
pub(crate) use files::{Root, open_regular};
pub(crate) use handle::Process;
pub(crate) use identity::{
    Description, MAX_DESCRIPTION_BYTES, boot_id, host_name, identity_of, is_known_to_be_gone,
    set_host_name,
};
pub(crate) use lists::{ListEntry, ListState, LoaderList};
pub(crate) use maps::{FileId, Mapping};
pub(crate) use memory::{HostMemory, ImageMemory, Memory};
pub(crate) use pages::Pages;
pub(crate) use pod::{container_of, expect_pods};
pub(crate) use program::gains_privileges;
pub(crate) use query::MappingQuery;
pub(crate) use reaper::{Stage, check_unreaped};
pub(crate) use registers::{Registers, Standstill};
pub(crate) use relay::{Relay, witness_signals};
pub(crate) use stack::StackReader;
pub(crate) use thread::{Thread, all_pids, is_in_first_pid_namespace};
pub(crate) use uri::{CodeObjectUri, absolute_uri, file_uri};
pub(crate) use vfork::borrows_memory;
pub(crate) use waker::{Waker, wake_agent};
