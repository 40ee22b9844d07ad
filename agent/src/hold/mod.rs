//! When to read. Probes, patches or breakpoints catch what a program does, and the tracer what is
//! done to it. Each gives a follower a [`Hold`].

mod breakpoints;
mod filters;
mod gpu;
mod mechanism;
mod patches;
mod probes;
mod tracer;
mod traps;
mod waiting;

pub(crate) use breakpoints::check_breakpoints;
pub(crate) use collector_common::SiteKind;
pub(crate) use collector_common::linker::LinkerSteps;
pub(crate) use gpu::{FlushError, FlushRequests, Flusher, GpuFlush};
pub(crate) use mechanism::{HoldOptions, Mechanism, Mechanisms};
pub(crate) use patches::{TrialError, try_patches};
pub(crate) use probes::events::{EventLinks, EventProbes, Passages};
pub(crate) use probes::stalls::Stalls;
pub(crate) use probes::starts::{StartFile, StartProbes, Unprobed};
pub(crate) use probes::watch::{Holding, Obstacle, Sighted, StartHold, Watch};
pub(crate) use probes::{
    Probes, ProbesError, is_leader_in_probe, keep_links, thread_in_probe, try_probes,
};
pub(crate) use tracer::{Ending, Pauser, SyscallTracing, Traced, Tracer, tracing_drops_privileges};
pub(crate) use traps::{Call, ProcessKey, Site, SiteFiles, Trapped, Traps, UntracedThreads};
pub(crate) use waiting::{Hold, WeakHold};
