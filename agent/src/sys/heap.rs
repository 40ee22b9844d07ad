//! The agent's allocator, which knows how much it has handed out.

use std::alloc::System;

use cap::Cap;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

pub(crate) fn bytes_in_use() -> u64 {
    HEAP.allocated() as u64
}

/// glibc otherwise reserves 64 MiB of addresses for each thread's arena. Call this before any
/// thread is started.
pub(crate) fn use_one_arena() {
    // SAFETY: the call only sets a limit of the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}
