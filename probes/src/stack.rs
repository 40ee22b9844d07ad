//! Keeping a uprobe's program on its thread's stack.
//!
//! From Linux 6.13 a program gets one stack for each CPU instead, though nothing keeps a second thread
//! from entering a uprobe's program while the first sleeps in it. They would then wait on each other's
//! tickets. A program that has a tail call anywhere gets no such stack.

use core::ptr::null_mut;

use aya_ebpf::helpers::generated::bpf_tail_call;

/// Call it from the program's own function.
#[inline(always)]
pub(crate) fn keep_own() {
    let never = 0_u64;
    // SAFETY: the compiler cannot tell that the call is never made. The verifier can, and removes it.
    unsafe {
        if (&raw const never).read_volatile() != 0 {
            bpf_tail_call(null_mut(), null_mut(), 0);
        }
    }
}
