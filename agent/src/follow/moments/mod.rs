//! What is done at each moment of a process's life.

mod attach;
mod birth;
mod calls;
mod exec;
mod exit;
mod hsa;
mod linker;
mod pools;
mod running;
mod window;

pub(crate) use attach::Admission;
pub(super) use attach::{admit, attach};
pub(super) use birth::on_birth;
pub(super) use calls::on_call;
pub(super) use exec::{await_exec, on_ended_by_sibling, on_exec};
pub(super) use exit::{on_ending, on_leak_check};
pub(super) use linker::after_removal;
pub(super) use running::read;
pub(super) use window::{close_window, open_window};
