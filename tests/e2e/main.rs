//! Every end-to-end test, one module a topic.

mod clusters;
mod collection;
mod container_ends;
mod containers;
mod coverage;
mod daemon;
mod devices;
mod events;
mod fleet;
mod formats;
mod harness;
mod life;
mod old_kernel;
mod pressure;
mod safety;
mod sample;
mod softgpu;
mod symbolize;
mod tools;
mod upload;
mod window;
