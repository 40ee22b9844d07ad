//! Every end-to-end test, one module a topic.

mod clusters;
mod collection;
mod daemon;
mod devices;
mod events;
mod formats;
mod harness;
mod life;
mod safety;
mod sample;
mod softgpu;
mod symbolize;
mod tools;
