//! Counting how often the second copy of a program has stood in for the first. The kernel counts how
//! often it skips each, but not whether it has skipped both for one call.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use collector_common::watch::{FIRST_TURN, OWN_TURN, PLACES};

/// The kernel's limit on the ids of threads.
const MAX_THREADS: u32 = 1 << 22;

/// A bit for each thread, which is set between the two copies.
#[map]
static WATCH_BETWEEN: Array<u64> = Array::with_max_entries(MAX_THREADS / u64::BITS, 0);
#[map]
static WATCH_STAND_INS: Array<u64> = Array::with_max_entries(PLACES, 0);

/// Call it before anything can end the program.
#[inline(always)]
pub(crate) fn take() {
    let turn = u64::from(OWN_TURN);
    // SAFETY: it is a local. The compiler must leave the number for the agent to replace.
    let turn = unsafe { (&raw const turn).read_volatile() };
    if turn > u64::from(FIRST_TURN) {
        return;
    }
    let thread = bpf_get_current_pid_tgid() as u32;
    let Some(word) = WATCH_BETWEEN.get_ptr_mut(thread / u64::BITS) else {
        return;
    };
    let bit = 1_u64 << (thread % u64::BITS);
    // SAFETY: an array's element is always there.
    let is_between = unsafe { word.read_volatile() } & bit != 0;
    match (turn == u64::from(FIRST_TURN), is_between) {
        (true, true) => {}
        (true, false) => add(word, bit),
        (false, true) => add(word, bit.wrapping_neg()),
        (false, false) => {
            if let Some(stand_ins) = WATCH_STAND_INS.get_ptr_mut(turn as u32) {
                add(stand_ins, 1);
            }
        }
    }
}

#[inline(always)]
fn add(element: *mut u64, amount: u64) {
    // SAFETY: an array's element is always there, and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(element, amount) };
}
