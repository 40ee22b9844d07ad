//! The loop that `run`, `attach` and `daemon` are front ends to. It takes holds from the probes and
//! the tracer, keeps their deadlines, and hands each to its process's worker.
//!
//! It touches no disk and no target's memory, so it is always free to release a thread.

mod admission;
mod event_loop;
mod job_control;
mod readings;
mod schedule;
mod signals;
mod state;
mod turns;
mod urgency;
mod worker;
mod workers;

pub(crate) use event_loop::Notification;
pub(crate) use readings::Readings;
pub(crate) use signals::Signals;
pub(crate) use state::{Settings, Supervisor};
pub(crate) use urgency::{make_urgent, spawn_at_leisure};
