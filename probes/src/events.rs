//! The probe that reports the starts and ends of calls, and never waits.
//!
//! An end is an ordinary probe on a `ret` instruction. There the stack pointer is what it was at
//! the function's first instruction, which tells whose end it is.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, pt_regs};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{
    bpf_copy_from_user, bpf_get_attach_cookie, bpf_probe_read_user_str,
};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{Array, LruHashMap, RingBuf};
use aya_ebpf::programs::ProbeContext;
use collector_common::events::{CallCookie, MAX_NAME_BYTES, Passage};

use crate::hold::{FOLLOWED, now, tid_in};

const MAX_OPEN_CALLS: u32 = 1 << 14;
/// The agent looks at the ring by a timer, which spares each call the cost of waking it.
const NO_WAKEUP: u64 = BPF_RB_NO_WAKEUP as u64;

/// By thread and stack pointer. Calls that never return are pushed out in time.
#[map]
static EVENT_CALLS: LruHashMap<[u64; 2], Passage> = LruHashMap::with_max_entries(MAX_OPEN_CALLS, 0);
/// The stack pointer of each thread's latest call that hides inner ones.
#[map]
static EVENT_OUTER: LruHashMap<u64, u64> = LruHashMap::with_max_entries(MAX_OPEN_CALLS, 0);
#[map]
static EVENT_RING: RingBuf = RingBuf::with_byte_size(1 << 23, 0);
/// The records that found no room in the ring.
#[map]
static EVENT_LOST: Array<u64> = Array::with_max_entries(1, 0);

#[repr(C)]
struct NamedPassage {
    passage: Passage,
    name: [u8; MAX_NAME_BYTES],
}

#[uprobe(sleepable)]
fn event(context: ProbeContext) -> u32 {
    crate::stack::keep_own();
    // SAFETY: the context is this program's own.
    let cookie = CallCookie(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    // SAFETY: a uprobe's context is the thread's registers.
    let registers = unsafe { &*context.regs };
    if cookie.has(CallCookie::END) {
        report_end(cookie, registers);
    } else {
        report_start(cookie, registers);
    }
    0
}

#[inline(always)]
fn report_start(cookie: CallCookie, registers: &pt_regs) -> Option<()> {
    // SAFETY: a map's value stays allocated while a program runs.
    let own_tid = tid_in(unsafe { &*FOLLOWED.get_ptr(cookie.process())? })?;
    let thread = bpf_get_current_pid_tgid();
    if cookie.has(CallCookie::HIDES_INNER) {
        if is_inner(cookie, thread, registers.rsp) == Some(true) {
            return None;
        }
        let _ = EVENT_OUTER.insert(thread, registers.rsp, 0);
    }
    let mut passage = Passage {
        cookie,
        thread,
        own_tid: own_tid.into(),
        started: now(),
        ended: 0,
        registers: [
            registers.rdi,
            registers.rsi,
            registers.rdx,
            registers.rcx,
            registers.r8,
            registers.r9,
        ],
        stack: read(registers.rsp),
        result: 0,
        output: 0,
    };
    if cookie.has(CallCookie::HAS_KINDS) {
        passage.output = read::<1>(registers.r8)[0];
    }
    let _ = EVENT_CALLS.insert([thread, registers.rsp], passage, 0);
    if !cookie.has(CallCookie::QUIET_START) {
        post(&passage);
    }
    Some(())
}

/// A call that an exception or `longjmp` has left stays in the map, but its return address does
/// not stay on the stack. Another function at the same depth was jumped to by the outer one.
#[inline(always)]
fn is_inner(cookie: CallCookie, thread: u64, stack: u64) -> Option<bool> {
    // SAFETY: a map's value stays allocated while a program runs.
    let outer_stack = unsafe { *EVENT_OUTER.get_ptr(thread)? };
    // SAFETY: as above.
    let outer = unsafe { &*EVENT_CALLS.get_ptr([thread, outer_stack])? };
    let is_deeper = stack < outer_stack || stack == outer_stack && outer.cookie.0 != cookie.0;
    Some(
        is_deeper
            && outer.cookie.has(CallCookie::HIDES_INNER)
            && outer.stack[0] == read::<1>(outer_stack)[0],
    )
}

#[inline(always)]
fn report_end(cookie: CallCookie, registers: &pt_regs) -> Option<()> {
    let key = [bpf_get_current_pid_tgid(), registers.rsp];
    // SAFETY: a map's value stays allocated while a program runs.
    let mut passage = unsafe { *EVENT_CALLS.get_ptr(key)? };
    if passage.cookie.process() != cookie.process() {
        return None;
    }
    let _ = EVENT_CALLS.remove(key);
    passage.ended = now();
    passage.result = registers.rax;
    if passage.cookie.has(CallCookie::HAS_OUTPUT) {
        passage.output = read::<1>(passage.registers[0])[0];
    }
    if passage.cookie.has(CallCookie::HAS_NAME) {
        post_with_name(&passage)
    } else {
        post(&passage)
    }
}

#[inline(always)]
fn post(passage: &Passage) -> Option<()> {
    let posted = EVENT_RING.output::<Passage>(passage, NO_WAKEUP);
    posted.ok().or_else(count_loss)
}

/// The function has just read the name, so its pages are in memory.
#[inline(always)]
fn post_with_name(passage: &Passage) -> Option<()> {
    let mut entry = EVENT_RING.reserve::<NamedPassage>(0)?;
    let record = entry.as_mut_ptr();
    // SAFETY: the record is reserved, and the helper writes at most the size given.
    unsafe {
        (*record).passage = *passage;
        bpf_probe_read_user_str(
            (&raw mut (*record).name).cast(),
            MAX_NAME_BYTES as u32,
            passage.registers[2] as *const c_void,
        );
    }
    entry.submit(NO_WAKEUP);
    Some(())
}

#[inline(always)]
fn count_loss() -> Option<()> {
    // SAFETY: an array's element is always there, aligned, and only ever added to.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(EVENT_LOST.get_ptr_mut(0)?, 1) };
    None
}

/// Zeros if the words cannot be read.
#[inline(always)]
fn read<const WORDS: usize>(address: u64) -> [u64; WORDS] {
    let mut words = [0; WORDS];
    let size = size_of_val(&words) as u32;
    // SAFETY: the helper writes at most the size given, and checks the source.
    unsafe { bpf_copy_from_user((&raw mut words).cast(), size, address as *const c_void) };
    words
}
