//! Holds at births and deaths, through ptrace. Every signal is passed on, and in the steady state
//! no system call is stepped through. All of it runs on one thread, as ptrace demands.

mod births;
mod calls;
mod control;
mod dispatch;
mod group;
mod one_thread;
mod pauses;
mod ptrace;
mod reach;
mod resuming;
mod seizing;
mod signal_places;
mod standstill;
mod state;
mod stops;
#[cfg(test)]
mod tests;
mod traced;
mod uring;
mod waits;

pub(super) use calls::call_in_stub;
pub(crate) use group::SyscallTracing;
pub(super) use one_thread::stop_one_thread;
pub(crate) use pauses::Pauser;
pub(super) use pauses::{Position, Stillness};
pub(super) use ptrace::seize_without_events;
pub(super) use signal_places::SignalPlaces;
pub(crate) use state::Tracer;
pub(super) use stops::{only_thread, with_stillness};
pub(crate) use traced::{Ending, Traced, tracing_drops_privileges};
