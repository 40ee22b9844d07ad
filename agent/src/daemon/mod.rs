//! The service that follows every matching process on the machine.

mod config;
mod control;
mod endpoints;
mod filter;
mod folder_size;
mod judge;
mod metrics;
mod misses;
mod roster;
mod service;
mod status;
mod survey;

pub(crate) use config::Config;
pub(crate) use control::{DEFAULT_SOCKET, Request, ask};
pub(crate) use filter::Filter;
pub(crate) use service::{Sources, serve};
pub(crate) use status::Status;
