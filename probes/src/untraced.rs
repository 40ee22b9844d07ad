//! What the tracer would have heard from the threads that it has let go: where they were when their
//! process ended, and that one has made a process. Nothing here waits.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_get_current_task;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use collector_common::MAX_FOLLOWED;
use collector_common::untraced::{CutShort, Listed};
use collector_common::watch::Watching;

use crate::watch::{WATCHING, field, pid_in, registers};

const SYS_EXIT: u64 = 60;
/// The kernel's mark of the thread that has taken a signal which dumps core.
const PF_DUMPCORE: u32 = 0x200;
/// The processor sets it in the flags that it saves at a fault.
const RESUME_FLAG: u64 = 1 << 16;

#[map]
static UNTRACED_LISTED: HashMap<u32, Listed> =
    HashMap::with_max_entries(MAX_FOLLOWED, BPF_F_NO_PREALLOC);
#[map]
static UNTRACED_CUT_SHORT: RingBuf = RingBuf::with_byte_size(1 << 19, 0);

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn untraced_fork(context: RawTracePointContext) -> i32 {
    // SAFETY: the context is the tracepoint's two arguments, the parent and the child.
    let [parent, child] = unsafe { *context.as_ptr().cast::<[u64; 2]>() };
    if let Some(watching) = WATCHING.get(0)
        && field::<u64>(child, watching.offsets.task_leader) == child
        && !is_traced(child, watching)
        && let Some(listed) = listing_of(parent, watching)
    {
        // SAFETY: a map's value stays allocated while a program runs.
        unsafe { (*listed).has_unseen_child = 1 };
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn untraced_exit(_: RawTracePointContext) -> i32 {
    report_if_cut_short();
    0
}

#[inline(always)]
fn report_if_cut_short() -> Option<()> {
    let registers = registers();
    (registers.orig_rax != SYS_EXIT).then_some(())?;
    // SAFETY: the helper takes nothing.
    let task = unsafe { bpf_get_current_task() };
    let watching = WATCHING.get(0).filter(|it| !is_traced(task, it))?;
    let listed = listing_of(task, watching)?;
    let has_dumped = field::<u32>(task, watching.offsets.task_flags) & PF_DUMPCORE != 0;
    let thread = CutShort {
        // SAFETY: a map's value stays allocated while a program runs.
        serial: unsafe { (*listed).serial },
        instruction: registers.rip,
        stack: registers.rsp,
        frame_pointer: registers.rbp,
        call: registers.orig_rax.cast_signed(),
        has_faulted: (has_dumped && registers.eflags & RESUME_FLAG != 0).into(),
    };
    let sent = UNTRACED_CUT_SHORT.output::<CutShort>(&thread, BPF_RB_NO_WAKEUP.into());
    if sent.is_err() {
        // SAFETY: as above.
        unsafe { (*listed).overflowed = 1 };
    }
    Some(())
}

#[inline(always)]
fn is_traced(task: u64, watching: &Watching) -> bool {
    field::<u32>(task, watching.offsets.task_tracing) != 0
}

#[inline(always)]
fn listing_of(task: u64, watching: &Watching) -> Option<*mut Listed> {
    UNTRACED_LISTED.get_ptr_mut(pid_in(watching.namespace, task, &watching.offsets)?)
}
