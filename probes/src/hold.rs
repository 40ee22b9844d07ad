//! The probe that keeps a thread waiting at the start of a function until the agent has read.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    BPF_F_NO_PREALLOC, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, bpf_pidns_info,
};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{
    bpf_copy_from_user, bpf_copy_from_user_task, bpf_get_attach_cookie, bpf_get_current_task_btf,
    bpf_get_ns_current_pid_tgid, bpf_ktime_get_ns, bpf_loop,
};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use aya_ebpf::programs::ProbeContext;
use collector_common::linker::{LinkerSteps, MAX_LINKERS, Step};
use collector_common::{
    Arrival, Cookie, Followed, MAX_FOLLOWED, MAX_WAITING, POOL_MODE, SiteKind, Ticket,
    WAIT_HAS_BEGUN,
};

/// The most rounds that `bpf_loop` takes. One loop lasts under a second, so there are two levels.
const ROUNDS: u32 = 1 << 23;
const CLONE_THREAD: u64 = 0x1_0000;
const KEEP_WAITING: i64 = 0;
const STOP_WAITING: i64 = 1;

/// How long a thread may wait, in nanoseconds. 0 lets every thread go.
#[map]
static PATIENCE: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub(crate) static FOLLOWED: HashMap<u64, Followed> =
    HashMap::with_max_entries(MAX_FOLLOWED, BPF_F_NO_PREALLOC);
/// By the same key. The linker's own lock keeps two threads from changing an entry at once.
#[map]
static LINKERS: HashMap<u64, LinkerSteps> =
    HashMap::with_max_entries(MAX_LINKERS, BPF_F_NO_PREALLOC);
#[map]
pub(crate) static WAITING: HashMap<Ticket, u8> = HashMap::with_max_entries(MAX_WAITING, 0);
#[map]
static ARRIVALS: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

#[repr(C)]
struct Wait {
    ticket: Ticket,
    stack: u64,
}

#[uprobe(sleepable)]
fn hold(context: ProbeContext) -> u32 {
    crate::stack::keep_own();
    report_and_wait(&context);
    0
}

fn report_and_wait(context: &ProbeContext) -> Option<()> {
    // SAFETY: the context is this program's own.
    let cookie = Cookie(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    let followed = FOLLOWED.get_ptr_mut(cookie.process())?;
    // SAFETY: a map's value stays allocated while a program runs.
    let tid = tid_in(unsafe { &*followed })?;
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.regs };
    if cookie.is_at(SiteKind::PoolOpen)
        && word_at(registers.rsi) != Some(u32::from_ne_bytes(POOL_MODE))
        || cookie.is_at(SiteKind::Clone) && registers.rdx & CLONE_THREAD != 0
    {
        return None;
    }
    let report = |ticket, wakeup: u32| {
        let arrival = Arrival {
            cookie,
            ticket,
            tid: tid.into(),
            address: registers.rip,
            stack: registers.rsp,
            frame_pointer: registers.rbp,
            arguments: [registers.rdi, registers.rsi],
        };
        ARRIVALS.output::<Arrival>(&arrival, wakeup.into()).is_ok()
    };
    let has_room = match step_at(cookie, registers.rip) {
        Step::Pass => true,
        Step::EndOfRemoval => patience() == 0 || report(Ticket::NONE, BPF_RB_NO_WAKEUP),
        // Left to itself, the ring wakes nobody while it has a record that is unread.
        Step::Hold => {
            wait_after(|ticket| report(ticket, BPF_RB_FORCE_WAKEUP), registers.rsp)
                != Waited::NoRoom
        }
    };
    if !has_room {
        // SAFETY: as above.
        unsafe { (*followed).overflowed = 1 };
    }
    Some(())
}

#[inline(always)]
fn step_at(cookie: Cookie, address: u64) -> Step {
    // SAFETY: a map's value stays allocated while a program runs.
    let linker = || (LINKERS.get_ptr_mut(cookie.process())).map(|it| unsafe { &mut *it });
    match linker() {
        Some(found) if cookie.is_at(SiteKind::HostLoader) && address == found.notifier => {
            // The copy can sleep, and the agent may replace the entry meanwhile.
            match (word_at(found.state), linker()) {
                (Some(state), Some(linker)) => linker.take(state),
                _ => Step::Hold,
            }
        }
        Some(linker) if cookie.is_at(SiteKind::Unmap) => {
            linker.note_unmap();
            Step::Hold
        }
        _ => Step::Hold,
    }
}

#[derive(PartialEq, Eq)]
pub(crate) enum Waited {
    Released,
    TimedOut,
    /// With these two, nothing has been reported.
    NoRoom,
    NoPatience,
}

/// Reports a ticket and waits until the agent takes it away.
/// `stack` must be mapped: a copy from anywhere else fails before it yields the CPU.
#[inline(always)]
pub(crate) fn wait_after(report: impl FnOnce(Ticket) -> bool, stack: u64) -> Waited {
    if patience() == 0 {
        return Waited::NoPatience;
    }
    let ticket = new_ticket();
    if file(ticket, WAIT_HAS_BEGUN, report) {
        wait_on(ticket, stack)
    } else {
        Waited::NoRoom
    }
}

#[inline(always)]
pub(crate) fn new_ticket() -> Ticket {
    Ticket {
        thread: bpf_get_current_pid_tgid(),
        since: now(),
    }
}

/// Enters a ticket and reports it, or does neither.
#[inline(always)]
pub(crate) fn file(ticket: Ticket, stage: u8, report: impl FnOnce(Ticket) -> bool) -> bool {
    let is_reported = WAITING.insert(ticket, stage, 0).is_ok() && report(ticket);
    if !is_reported {
        let _ = WAITING.remove(ticket);
    }
    is_reported
}

/// The patience counts from when the ticket was filed.
#[inline(always)]
pub(crate) fn wait_on(ticket: Ticket, stack: u64) -> Waited {
    repeat(long_round, &mut Wait { ticket, stack });
    match WAITING.remove(ticket) {
        Ok(()) => Waited::TimedOut,
        Err(_) => Waited::Released,
    }
}

/// The current thread's id, if it belongs to this process.
pub(crate) fn tid_in(process: &Followed) -> Option<u32> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the helper writes at most the size given.
    let failed = unsafe {
        bpf_get_ns_current_pid_tgid(
            process.namespace_device,
            process.namespace_inode,
            &raw mut ids,
            size_of::<bpf_pidns_info>() as u32,
        )
    };
    (failed == 0 && ids.tgid == process.pid).then_some(ids.pid)
}

#[inline(always)]
fn word_at(address: u64) -> Option<u32> {
    let mut word = 0_u32;
    // SAFETY: the helper writes at most the size given, and checks the source.
    let failed = unsafe { bpf_copy_from_user((&raw mut word).cast(), 4, address as *const c_void) };
    (failed == 0).then_some(word)
}

fn patience() -> u64 {
    // SAFETY: an array's element is always there; the agent changes it meanwhile.
    PATIENCE
        .get_ptr(0)
        .map_or(0, |value| unsafe { value.read_volatile() })
}

pub(crate) fn now() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn repeat(round: extern "C" fn(u32, &mut Wait) -> i64, wait: &mut Wait) {
    // SAFETY: `round` has the signature that the helper calls, and `wait` outlives the loop.
    unsafe { bpf_loop(ROUNDS, round as *mut c_void, (&raw mut *wait).cast(), 0) };
}

#[inline(always)]
fn verdict(wait: &Wait) -> i64 {
    if WAITING.get_ptr(wait.ticket).is_some() && now() - wait.ticket.since < patience() {
        KEEP_WAITING
    } else {
        STOP_WAITING
    }
}

extern "C" fn long_round(_: u32, wait: &mut Wait) -> i64 {
    repeat(short_round, wait);
    verdict(wait)
}

extern "C" fn short_round(_: u32, wait: &mut Wait) -> i64 {
    let mut byte = 0_u8;
    // eBPF cannot sleep, but this helper yields the CPU, so the agent runs even on the same core.
    // SAFETY: it writes at most the size given, and checks the source.
    unsafe {
        let source = wait.stack as *const c_void;
        bpf_copy_from_user_task(
            (&raw mut byte).cast(),
            1,
            source,
            bpf_get_current_task_btf(),
            0,
        );
    }
    verdict(wait)
}
