//! Having a sighted thread wait on its way back to its own code, as a task work of the kernel's.
//!
//! It must not wait in a tracepoint's program, even in one that may sleep: Linux skips that program
//! for every other thread on the CPU meanwhile.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use collector_common::MAX_WAITING;
use collector_common::watch::SCHEDULE_TASK_WORK;

use crate::start::{settle, take_due};
use crate::watch::{SYS_EXECVE, SYS_EXECVEAT, SYS_MMAP, registers};

const SLOTS: u32 = 2 * MAX_WAITING;
const SLOTS_TRIED: u32 = 4;

/// The agent tells the kernel that each is a `struct bpf_task_work`. None is ever deleted, since
/// that is where the kernel's early code for them had races.
#[map]
static WATCH_WORKS: Array<u64> = Array::with_max_entries(SLOTS, 0);

type Callback = extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> i32;
type Schedule = unsafe extern "C" fn(*mut c_void, *mut u64, *const c_void, Callback) -> i32;

/// For a thread that has been sighted. If this fails, its ticket is withdrawn.
#[inline(always)]
pub(crate) fn wait_on_return() {
    // SAFETY: the agent puts the kernel's function, which has this signature, in that number's place.
    let schedule: Schedule = unsafe { core::mem::transmute(SCHEDULE_TASK_WORK as usize) };
    let first = (bpf_get_current_pid_tgid() as u32).wrapping_mul(SLOTS_TRIED);
    for offset in 0..SLOTS_TRIED {
        if let Some(work) = WATCH_WORKS.get_ptr_mut(first.wrapping_add(offset) % SLOTS) {
            let works = (&raw const WATCH_WORKS).cast();
            // SAFETY: the work is in that map, and the kernel refuses one that is in use.
            if unsafe { schedule(bpf_get_current_task_btf().cast(), work, works, on_return) } == 0 {
                return;
            }
        }
    }
    if let Some(due) = take_due() {
        settle(due.ticket, false, 0);
    }
}

extern "C" fn on_return(_: *mut c_void, _: *mut c_void, _: *mut c_void) -> i32 {
    if let Some(due) = take_due() {
        let registers = registers();
        // The work is added from an interrupt, which a real-time kernel can put off until the
        // thread has run on.
        let is_in_time = matches!(registers.orig_rax, SYS_MMAP | SYS_EXECVE | SYS_EXECVEAT);
        settle(due.ticket, is_in_time, registers.rsp);
    }
    0
}
