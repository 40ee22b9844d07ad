//! Following one process through its life: which sites to arm, and what to do at each hold.
//!
//! A [`Follower`] does one [`Job`] at a time. It does not know what made a hold, and it runs on a
//! thread of its own, so that no process waits for another.

mod armed;
mod arming;
mod children;
mod claim;
mod collector;
mod context;
mod description;
mod flights;
mod flushing;
mod follower;
mod gaps;
mod job;
mod life;
mod moments;
mod offers;
mod publication;
mod recorder;
mod searches;
mod shared;
mod sites;
mod snapshot;
mod untraced;
mod window;

pub(crate) use context::Context;
pub(crate) use description::Followed;
pub(crate) use follower::{Follower, Request};
pub(crate) use job::Job;
pub(crate) use life::Tracing;
pub(crate) use moments::Admission;
pub(crate) use publication::Postponed;
pub(crate) use snapshot::snapshot;
pub(crate) use window::Window;
