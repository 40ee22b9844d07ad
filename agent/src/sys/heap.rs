//! The agent's allocator, which knows how much it has handed out.

use std::alloc::System;

use cap::Cap;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

pub(crate) fn bytes_in_use() -> u64 {
    HEAP.allocated() as u64
}

/// glibc otherwise gives each thread an arena, up to eight for each core. Each reserves 64 MiB of
/// addresses, and keeps the pages that its threads have freed. Call this before any thread is started.
pub(crate) fn limit_arenas(most: u8) {
    // SAFETY: the call only sets a limit of the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, most.into()) };
}
