//! Holds at a target's own calls, through sleepable uprobes.

mod btf;
mod error;
pub(super) mod events;
mod holds;
mod keeper;
mod kernel_types;
mod links;
mod maps;
mod movable;
mod object;
mod priority;
mod security_hooks;
mod skips;
pub(super) mod stalls;
pub(super) mod starts;
mod task_works;
mod trial;
mod truce;
mod untraced;
mod uprobe;
mod wait;
pub(super) mod watch;
mod watch_links;

pub(crate) use error::ProbesError;
pub(crate) use holds::Probes;
pub(crate) use keeper::keep_links;
use maps::lock;
pub(crate) use trial::try_probes;
pub(crate) use wait::{is_leader_in_probe, thread_in_probe};
