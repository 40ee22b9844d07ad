//! One execute breakpoint of one thread, as a perf event. Unlike an int3 or a debug register set
//! through ptrace, it goes with its descriptor, however the agent ends.

use std::fs::{self, File};
use std::io::Read;

use nix::errno::Errno;
use perf_event_open_sys::bindings;

use crate::process::Thread;
use crate::process::{Address, Place};
use crate::sys::perf;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum BreakpointError {
    #[error(
        "kernel.perf_event_paranoid is {0}, which forbids breakpoints; {advice}",
        advice = Place::here().to_get_or_set(&["SYS_ADMIN"], "kernel.perf_event_paranoid=2")
    )]
    Paranoid(i32),
    #[error("a security policy or the process itself forbids breakpoints; {}", Place::here().to_get(&["SYS_ADMIN"]))]
    Forbidden,
    #[error("the processor's four breakpoints are all in use")]
    NoSlot,
    #[error("cannot set a breakpoint: {0}")]
    Other(Errno),
}

impl From<Errno> for BreakpointError {
    fn from(cause: Errno) -> Self {
        let paranoia = || {
            let text = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?;
            text.trim().parse().ok().filter(|&level| level > 2)
        };
        match cause {
            Errno::EACCES | Errno::EPERM => paranoia().map_or(Self::Forbidden, Self::Paranoid),
            Errno::ENOSPC => Self::NoSlot,
            _ => Self::Other(cause),
        }
    }
}

pub(super) struct Breakpoint {
    pub(super) address: Address,
    event: File,
    hits: u64,
}

impl Breakpoint {
    /// A hit sends the thread SIGCONT: the one signal that stops a seized thread whatever its mask,
    /// and that does nothing if the agent is gone.
    pub(super) fn set(thread: Thread, address: Address) -> Result<Self, BreakpointError> {
        let mut attributes = bindings::perf_event_attr::default();
        attributes.type_ = bindings::PERF_TYPE_BREAKPOINT;
        attributes.bp_type = bindings::HW_BREAKPOINT_X;
        attributes.bp_addr = address.get();
        attributes.bp_len = size_of::<libc::c_long>() as u64;
        attributes.sample_period = 1;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        let event = perf::open(attributes, Some(thread.0), None)?;
        perf::enable_with_signal(&event, thread.0, libc::SIGCONT)?;
        Ok(Self {
            address,
            event,
            hits: 0,
        })
    }

    /// The hits since the last call.
    pub(super) fn take_hits(&mut self) -> u64 {
        let mut count = [0; 8];
        if self.event.read_exact(&mut count).is_err() {
            return 0;
        }
        let count = u64::from_ne_bytes(count);
        count - std::mem::replace(&mut self.hits, count)
    }
}
