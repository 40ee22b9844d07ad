//! RUNTIME_ENABLE: the HSA runtime tells the driver that it starts or shuts down.

use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};

use crate::bit;
use crate::shared::{NAP, RUNTIME_CHANGED, Shared};

#[repr(C)]
pub struct Change {
    r_debug: u64,
    mode: u32,
}

/// In a debugger's session this waits for an answer. As in the real driver, the end of the session
/// does not end the wait: only a signal does, after which the runtime asks again.
pub fn change(shared: &Shared, change: &Change) -> nix::Result<()> {
    let enables = bit(change.mode, 0);
    shared.r_debug.store(change.r_debug, SeqCst);
    shared
        .has_trap_temporaries
        .store(bit(change.mode, 1), SeqCst);
    shared.is_runtime_enabled.store(enables, SeqCst);
    if !shared.is_in_session() {
        return Ok(());
    }
    if !enables {
        (shared.queues.iter()).for_each(|queue| queue.is_suspended.store(false, SeqCst));
    }
    shared.exceptions.fetch_or(RUNTIME_CHANGED, SeqCst);
    while (shared
        .answers
        .fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)))
    .is_err()
    {
        let (clock, relative) = (ClockId::CLOCK_MONOTONIC, ClockNanosleepFlags::empty());
        clock_nanosleep(clock, relative, &TimeSpec::from(NAP)).map_err(|_| Errno::EINTR)?;
    }
    Ok(())
}
