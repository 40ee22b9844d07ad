//! Holding a process's GPU queues, through the driver's debugger interface. Taking a queue off the
//! GPU writes the GPU's cache back, so that memory has every count.

mod error;
mod flusher;
mod session;

pub(crate) use error::FlushError;
pub(crate) use flusher::{FlushRequests, Flusher, GpuFlush};
