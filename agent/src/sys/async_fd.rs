//! Descriptors that the agent's loop waits on.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::maps::{MapData, RingBuf};
use nix::sys::signalfd::SignalFd;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// # Safety
/// The type must own its descriptor, and never change it.
pub(crate) unsafe trait OwnsDescriptor: AsRawFd {}

// SAFETY: it closes its one descriptor only when it is dropped.
unsafe impl OwnsDescriptor for OwnedFd {}
// SAFETY: as above.
unsafe impl OwnsDescriptor for SignalFd {}
// SAFETY: as above.
unsafe impl OwnsDescriptor for RingBuf<MapData> {}

pub(crate) fn when_readable<T: OwnsDescriptor>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: the trait promises what the call asks for.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}
