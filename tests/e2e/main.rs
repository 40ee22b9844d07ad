//! Every end-to-end test, one module a topic.

mod collection;
mod harness;
mod life;
mod sample;
mod softgpu;
mod symbolize;
