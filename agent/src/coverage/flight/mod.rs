//! Correcting the functions that were in flight. docs/in-flight.md explains the method.
//!
//! A mapping counts some regions, and derives the rest on the assumption that whatever enters a region
//! leaves it. So a call that was under way at a reading is credited with code that it has not run, and
//! a forked child lacks that much of each call that it was born in.

mod corrector;
mod credit;
mod matching;
mod outline;
mod walk;

pub(crate) use corrector::{Clamping, Corrector};
