//! Where a sighted thread waits if it cannot in a task work (`resume.rs`). Every process passes these
//! programs, and only a thread that has a ticket due waits.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{lsm, map, uprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{LsmContext, ProbeContext};
use collector_common::watch::{AT_ENTRY, UNANSWERED};
use collector_common::{MAX_WAITING, Ticket, WAIT_HAS_BEGUN, WAIT_IS_DUE};

use crate::hold::{self, WAITING, Waited};
use crate::watch::{ALLOW, SYS_MMAP, note_that_hooks_run, raise, registers};

const SYS_OPEN: u64 = 2;
const SYS_OPENAT: u64 = 257;

#[derive(Clone, Copy)]
#[repr(C)]
struct Due {
    ticket: Ticket,
    /// As in the sighting.
    descriptor: i64,
}

/// By thread. Those that never come to wait are pushed out in time.
#[map]
static WATCH_DUE: LruHashMap<u64, Due> = LruHashMap::with_max_entries(8 * MAX_WAITING, 0);

/// Files a ticket on which the current thread will wait at the next of these programs.
#[inline(always)]
pub(crate) fn defer(descriptor: i64, report: impl FnOnce(Ticket) -> bool) -> bool {
    let ticket = hold::new_ticket();
    let due = Due { ticket, descriptor };
    WATCH_DUE.insert(ticket.thread, due, 0).is_ok() && hold::file(ticket, WAIT_IS_DUE, report)
}

/// At the security hooks of `mmap` and `open`. A dynamic linker comes to one before it runs what it
/// has mapped, and a static executable at the latest when its runtime opens its profile.
#[lsm(hook = "mmap_file", sleepable)]
fn start_at_hook(_: LsmContext) -> i32 {
    note_that_hooks_run();
    if let Some(due) = take_due() {
        let registers = registers();
        // An exec passes the hooks too, with a lock that the daemon needs to trace the process.
        let may_wait = matches!(registers.orig_rax, SYS_MMAP | SYS_OPEN | SYS_OPENAT);
        settle(due.ticket, may_wait, registers.rsp);
    }
    ALLOW
}

/// At the first instruction after an exec, or at the `close` with which the dynamic linker ends the
/// mapping of a library.
#[uprobe(sleepable)]
fn start_at_probe(context: ProbeContext) -> u32 {
    crate::stack::keep_own();
    if let Some(due) = take_due() {
        // SAFETY: a uprobe's context is the thread's registers.
        let registers = unsafe { &*context.regs };
        // SAFETY: the context is this program's own.
        let is_its_probe = match unsafe { bpf_get_attach_cookie(context.as_ptr()) } {
            AT_ENTRY => due.descriptor < 0,
            _ => due.descriptor == i64::from(registers.rdi as u32),
        };
        settle(due.ticket, is_its_probe, registers.rsp);
    }
    0
}

#[inline(always)]
fn take_due() -> Option<Due> {
    let thread = bpf_get_current_pid_tgid();
    // SAFETY: a map's value stays allocated while a program runs.
    let due = unsafe { *WATCH_DUE.get_ptr(thread)? };
    let _ = WATCH_DUE.remove(thread);
    // The entry may have been pushed out, and given to another thread, as it was read.
    (due.ticket.thread == thread).then_some(due)
}

/// Waits on the ticket, or withdraws it, which tells the daemon that the thread has gone on.
#[inline(always)]
fn settle(ticket: Ticket, may_wait: bool, stack: u64) {
    if !may_wait {
        let _ = WAITING.remove(ticket);
    } else if let Some(stage) = WAITING.get_ptr_mut(ticket) {
        // SAFETY: a map's value stays allocated while a program runs.
        unsafe { stage.write_volatile(WAIT_HAS_BEGUN) };
        if hold::wait_on(ticket, stack) == Waited::TimedOut {
            raise(UNANSWERED);
        }
    }
}
