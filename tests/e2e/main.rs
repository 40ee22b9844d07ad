//! Every end-to-end test, one module a topic.

mod harness;
mod softgpu;
mod symbolize;
