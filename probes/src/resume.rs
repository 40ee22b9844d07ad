//! Reporting a sighted thread, and having it wait, on its way back to its own code. That is done in a
//! task work of the kernel's.
//!
//! While a thread is in a tracepoint's program, Linux skips that program for the CPU's other threads.
//! So the thread must not wait there, and had better not wake the daemon, which would preempt it. And at
//! a security hook the file is not mapped yet.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use collector_common::watch::{OVERFLOWED, SCHEDULE_TASK_WORK, Sighting, UNANSWERED};
use collector_common::{MAX_WAITING, Ticket};

use crate::hold::{self, Waited};
use crate::watch::{
    SYS_EXECVE, SYS_EXECVEAT, SYS_MMAP, is_spared, raise, registers, report_only, send,
};

const SLOTS: u32 = 2 * MAX_WAITING;
const SLOTS_TRIED: u32 = 4;
/// In nanoseconds. An older one is that of an earlier thread with the same id.
const NOTE_LASTS: u64 = 10_000_000_000;
/// `-ENOSYS`. The works of a traced thread run before its stop at the end of an exec, still within the call.
const NO_RESULT_YET: u64 = (-38_i64).cast_unsigned();

/// The agent tells the kernel that each is a `struct bpf_task_work`. None is ever deleted, since
/// that is where the kernel's early code for them had races.
#[map]
static WATCH_WORKS: Array<u64> = Array::with_max_entries(SLOTS, 0);
/// By thread, what its work is to report. The ticket has only the thread and the time of the note.
#[map]
static WATCH_NOTES: LruHashMap<u64, Sighting> = LruHashMap::with_max_entries(2 * SLOTS, 0);

type Callback = extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> i32;
type Schedule = unsafe extern "C" fn(*mut c_void, *mut u64, *const c_void, Callback) -> i32;

/// Two copies of a program may both call this for one system call.
#[inline(always)]
pub(crate) fn report_on_return(mut sighting: Sighting) -> i32 {
    sighting.ticket = hold::new_ticket();
    let thread = sighting.ticket.thread;
    let is_due =
        is_noted(&sighting) || WATCH_NOTES.insert(thread, sighting, 0).is_ok() && schedule();
    if !is_due {
        let _ = WATCH_NOTES.remove(thread);
        sighting.ticket = Ticket::NONE;
        report_only(&sighting);
        // After a security hook, the daemon may look before the file is mapped.
        raise(OVERFLOWED);
    }
    0
}

#[inline(always)]
fn is_noted(sighting: &Sighting) -> bool {
    // SAFETY: a map's value stays allocated while a program runs.
    let note = (WATCH_NOTES.get_ptr(sighting.ticket.thread)).map(|note| unsafe { &*note });
    note.is_some_and(|note| {
        note.file == sighting.file
            && sighting.ticket.since.saturating_sub(note.ticket.since) < NOTE_LASTS
    })
}

#[inline(always)]
fn schedule() -> bool {
    // SAFETY: the agent puts the kernel's function, which has this signature, in that number's place.
    let schedule: Schedule = unsafe { core::mem::transmute(SCHEDULE_TASK_WORK as usize) };
    let first = (bpf_get_current_pid_tgid() as u32).wrapping_mul(SLOTS_TRIED);
    for offset in 0..SLOTS_TRIED {
        if let Some(work) = WATCH_WORKS.get_ptr_mut(first.wrapping_add(offset) % SLOTS) {
            let works = (&raw const WATCH_WORKS).cast();
            // SAFETY: the work is in that map, and the kernel refuses one that is in use.
            if unsafe { schedule(bpf_get_current_task_btf().cast(), work, works, on_return) } == 0 {
                return true;
            }
        }
    }
    false
}

extern "C" fn on_return(_: *mut c_void, _: *mut c_void, _: *mut c_void) -> i32 {
    let Some(mut sighting) = take_note() else {
        // It was pushed out, or replaced by a later one that an earlier work has reported.
        raise(OVERFLOWED);
        return 0;
    };
    let registers = registers();
    // The work is added from an interrupt, which a real-time kernel can put off until the
    // thread has run on.
    let is_in_time = matches!(registers.orig_rax, SYS_MMAP | SYS_EXECVE | SYS_EXECVEAT);
    // Nothing is mapped then. After an exec that has failed so late, not even the stack is.
    if is_in_time && registers.rax.cast_signed() < 0 && registers.rax != NO_RESULT_YET {
        return 0;
    }
    let may_wait = is_in_time && !is_spared(&sighting);
    let report = |ticket| {
        sighting.ticket = ticket;
        send(&sighting)
    };
    match may_wait.then(|| hold::wait_after(report, registers.rsp)) {
        Some(Waited::Released) => {}
        Some(Waited::TimedOut) => raise(UNANSWERED),
        Some(Waited::NoRoom | Waited::NoPatience) | None => {
            sighting.ticket = Ticket::NONE;
            report_only(&sighting);
        }
    }
    0
}

#[inline(always)]
fn take_note() -> Option<Sighting> {
    let thread = bpf_get_current_pid_tgid();
    // SAFETY: a map's value stays allocated while a program runs.
    let note = unsafe { *WATCH_NOTES.get_ptr(thread)? };
    // Otherwise it has been pushed out, and may have been given to another thread as it was read.
    WATCH_NOTES.remove(thread).is_ok().then_some(note)
}
