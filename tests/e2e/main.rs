//! Every end-to-end test, one module a topic.

mod harness;
mod sample;
mod softgpu;
mod symbolize;
