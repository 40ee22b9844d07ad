//! The daemon's watch. Before any of it runs, a program is mapped by an exec and a library by an
//! `mmap` for execution, so the end of those system calls is where a process is taken on.
//!
//! The programs for `sys_exit` also fit the return of the kernel's function for `mmap`, which has the
//! same two arguments and costs other system calls nothing. Where no program may run there, those for
//! `mmap_lock_released` serve. With either, those for an exec go beside them. The kernel can skip all of
//! these, but not the two for its security hooks.

use core::ffi::c_void;
use core::mem::{MaybeUninit, offset_of};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, pt_regs};
use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_current_task, bpf_get_current_task_btf,
    bpf_probe_read_kernel, bpf_task_pt_regs,
};
use aya_ebpf::macros::{lsm, map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use aya_ebpf::programs::{LsmContext, RawTracePointContext};
use collector_common::Ticket;
use collector_common::watch::{
    FLAGS, FileKey, HOOKS_RUN, MAX_REMEMBERED, MAX_USERS, OVERFLOWED, Offsets, ProgramKey,
    Sighting, UNANSWERED, UNKNOWN, Watching,
};

use crate::resume::report_on_return;
use crate::{start, turns};

/// A security hook's verdict.
pub(crate) const ALLOW: i32 = 0;
const PROT_EXEC: u64 = 4;
const MAP_ANONYMOUS: u64 = 0x20;
pub(crate) const SYS_MMAP: u64 = 9;
pub(crate) const SYS_EXECVE: u64 = 59;
pub(crate) const SYS_EXECVEAT: u64 = 322;
/// In place of a descriptor, for the file of an exec.
const EXECUTABLE: i64 = -1;
const PAGE: u64 = 4096;
/// The kernel's limit on nested pid namespaces.
const MAX_LEVEL: u32 = 32;
/// `struct upid` is a number and, after padding, its namespace.
const UPID_BYTES: u64 = 16;
const UPID_NAMESPACE: u32 = 8;

#[map]
pub(crate) static WATCHING: Array<Watching> = Array::with_max_entries(1, 0);
#[map]
static WATCH_FLAGS: Array<u32> = Array::with_max_entries(FLAGS, 0);
#[map]
static WATCH_FILES: HashMap<FileKey, u32> =
    HashMap::with_max_entries(MAX_REMEMBERED, BPF_F_NO_PREALLOC);
#[map]
static WATCH_USERS: HashMap<u32, u8> = HashMap::with_max_entries(MAX_USERS, BPF_F_NO_PREALLOC);
/// The programs and the cgroups that the filters keep out.
#[map]
static WATCH_PROGRAMS: HashMap<ProgramKey, u8> =
    HashMap::with_max_entries(MAX_REMEMBERED, BPF_F_NO_PREALLOC);
#[map]
static WATCH_CGROUPS: HashMap<u64, u8> =
    HashMap::with_max_entries(MAX_REMEMBERED, BPF_F_NO_PREALLOC);
#[map]
static WATCH_SIGHTINGS: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

/// These have the thread report and wait on its way back from the call.
#[lsm(hook = "bprm_committed_creds", sleepable)]
fn exec_at_hook(_: LsmContext) -> i32 {
    sight_file(EXECUTABLE).map(report_on_return);
    ALLOW
}

#[lsm(hook = "mmap_file", sleepable)]
fn mmap_at_hook(_: LsmContext) -> i32 {
    note_that_hooks_run();
    sight_in_mmap().map(report_on_return);
    ALLOW
}

/// So do these, each of which is attached twice in case the kernel skips one.
#[raw_tracepoint(tracepoint = "sys_exit")]
fn watch_and_hold(context: RawTracePointContext) -> i32 {
    turns::take();
    sight(&context, &Typed).map_or(0, report_on_return)
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn exec_and_hold(_: RawTracePointContext) -> i32 {
    turns::take();
    sight_file(EXECUTABLE).map_or(0, report_on_return)
}

#[raw_tracepoint(tracepoint = "mmap_lock_released")]
fn unlock_and_hold(context: RawTracePointContext) -> i32 {
    turns::take();
    sight_at_unlock(&context).map_or(0, report_on_return)
}

/// These have it wait in one of the programs of `start.rs`.
#[raw_tracepoint(tracepoint = "sys_exit")]
fn watch_and_defer(context: RawTracePointContext) -> i32 {
    sight(&context, &Typed).map_or(0, report_and_defer)
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn exec_and_defer(_: RawTracePointContext) -> i32 {
    sight_file(EXECUTABLE).map_or(0, report_and_defer)
}

#[raw_tracepoint(tracepoint = "mmap_lock_released")]
fn unlock_and_defer(context: RawTracePointContext) -> i32 {
    sight_at_unlock(&context).map_or(0, report_and_defer)
}

/// These only report.
#[raw_tracepoint(tracepoint = "mmap_lock_released")]
fn unlock(context: RawTracePointContext) -> i32 {
    sight_at_unlock(&context).map_or(0, |sighting| report_only(&sighting))
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn exec(_: RawTracePointContext) -> i32 {
    sight_file(EXECUTABLE).map_or(0, |sighting| report_only(&sighting))
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn watch(context: RawTracePointContext) -> i32 {
    sight(&context, &Typed).map_or(0, |sighting| report_only(&sighting))
}

/// For a kernel without `bpf_task_pt_regs`.
#[raw_tracepoint(tracepoint = "sys_exit")]
fn watch_by_copy(context: RawTracePointContext) -> i32 {
    // SAFETY: the context is the tracepoint's two arguments, of which the registers are the first.
    let registers = Copied(unsafe { *context.as_ptr().cast::<u64>() });
    sight(&context, &registers).map_or(0, |sighting| report_only(&sighting))
}

#[inline(always)]
fn report_and_defer(mut sighting: Sighting) -> i32 {
    let descriptor = sighting.descriptor;
    let may_wait = !is_spared(&sighting);
    let report = |ticket| {
        sighting.ticket = ticket;
        send(&sighting)
    };
    if !(may_wait && start::defer(descriptor, report)) {
        sighting.ticket = Ticket::NONE;
        report_only(&sighting);
    }
    0
}

/// A daemon that has stopped must not slow down every program that it has yet to see.
#[inline(always)]
pub(crate) fn is_spared(sighting: &Sighting) -> bool {
    is_raised(UNANSWERED)
        && (WATCHING.get(0)).is_some_and(|watching| sighting.kind & watching.spared != 0)
}

#[inline(always)]
pub(crate) fn report_only(sighting: &Sighting) -> i32 {
    if !send(sighting) {
        raise(OVERFLOWED);
    }
    0
}

#[inline(always)]
pub(crate) fn send(sighting: &Sighting) -> bool {
    WATCH_SIGHTINGS.output::<Sighting>(sighting, 0).is_ok()
}

#[inline(always)]
pub(crate) fn note_that_hooks_run() {
    if !is_raised(HOOKS_RUN) {
        raise(HOOKS_RUN);
    }
}

#[inline(always)]
fn is_raised(flag: u32) -> bool {
    WATCH_FLAGS.get(flag).is_some_and(|&flag| flag != 0)
}

#[inline(always)]
pub(crate) fn raise(flag: u32) {
    if let Some(flag) = WATCH_FLAGS.get_ptr_mut(flag) {
        // SAFETY: an array's element is always there.
        unsafe { *flag = 1 };
    }
}

/// The tracepoint gives them too, but with no type, so that each would take a helper's call to read.
#[inline(always)]
pub(crate) fn registers() -> &'static pt_regs {
    // SAFETY: the current thread's registers stay where they are, and the verifier checks each read.
    unsafe { &*(bpf_task_pt_regs(bpf_get_current_task_btf()) as *const pt_regs) }
}

/// A way to read the current thread's registers, by their offset in `pt_regs`.
trait Registers {
    fn get(&self, offset: usize) -> u64;
}

struct Typed;

impl Registers for Typed {
    #[inline(always)]
    fn get(&self, offset: usize) -> u64 {
        // SAFETY: the offset is a register's, and the verifier checks the read.
        unsafe {
            *core::ptr::from_ref(registers())
                .cast::<u64>()
                .byte_add(offset)
        }
    }
}

/// Their address.
struct Copied(u64);

impl Registers for Copied {
    #[inline(always)]
    fn get(&self, offset: usize) -> u64 {
        field(self.0, offset as u32)
    }
}

/// The descriptor that a system call has just mapped as code, or [`EXECUTABLE`]. Every system
/// call of the machine may pass here, so most leave by their result alone.
#[inline(always)]
fn mapped_descriptor(context: &RawTracePointContext, registers: &impl Registers) -> Option<i64> {
    // SAFETY: the context is the tracepoint's two arguments, of which the result is the second.
    let result = unsafe { *context.as_ptr().cast::<u64>().add(1) };
    if !result.is_multiple_of(PAGE) {
        return None;
    }
    match registers.get(offset_of!(pt_regs, orig_rax)) {
        SYS_EXECVE | SYS_EXECVEAT => Some(EXECUTABLE),
        SYS_MMAP => code_descriptor(registers),
        _ => None,
    }
}

/// For a thread in `mmap`.
#[inline(always)]
fn code_descriptor(registers: &impl Registers) -> Option<i64> {
    (registers.get(offset_of!(pt_regs, rdx)) & PROT_EXEC != 0
        && registers.get(offset_of!(pt_regs, r10)) & MAP_ANONYMOUS == 0)
        .then(|| (registers.get(offset_of!(pt_regs, r8)) as u32).into())
}

/// `mmap` gives up the lock of the mappings once it has changed them.
#[inline(always)]
fn sight_at_unlock(context: &RawTracePointContext) -> Option<Sighting> {
    // SAFETY: the context is the tracepoint's two arguments, of which the second tells a writer.
    let was_writing = unsafe { *context.as_ptr().cast::<u64>().add(1) } != 0;
    was_writing.then(sight_in_mmap)?
}

/// For places that other system calls pass too.
#[inline(always)]
fn sight_in_mmap() -> Option<Sighting> {
    if Typed.get(offset_of!(pt_regs, orig_rax)) != SYS_MMAP {
        return None;
    }
    sight_file(code_descriptor(&Typed)?)
}

#[inline(always)]
fn sight(context: &RawTracePointContext, registers: &impl Registers) -> Option<Sighting> {
    sight_file(mapped_descriptor(context, registers)?)
}

#[inline(always)]
fn sight_file(descriptor: i64) -> Option<Sighting> {
    let watching = WATCHING.get(0)?;
    let offsets = &watching.offsets;
    // SAFETY: the helper takes nothing.
    let task = unsafe { bpf_get_current_task() };
    let file = if descriptor < 0 {
        executable_of(task, offsets)
    } else {
        let table = field(field(task, offsets.task_files), offsets.files_table);
        field(
            field::<u64>(table, offsets.table_entries) + descriptor as u64 * 8,
            0,
        )
    };
    let key = file_key(file, offsets);
    // SAFETY: a map's value stays allocated while a program runs.
    let kind = WATCH_FILES
        .get_ptr(key)
        .map_or(UNKNOWN, |kind| unsafe { *kind });
    if kind & (watching.wanted | UNKNOWN) == 0 {
        return None;
    }

    let pid = pid_in(watching.namespace, task, offsets).filter(|&pid| pid != watching.daemon)?;
    let executable = executable_of(task, offsets);
    let program = ProgramKey {
        file: file_key(executable, offsets),
        path: path_key(executable, offsets),
    };
    // SAFETY: the helper takes nothing.
    let (user, cgroup) = (bpf_get_current_uid_gid() as u32, unsafe {
        bpf_get_current_cgroup_id()
    });
    let is_kept_out = watching.filters_users != 0 && WATCH_USERS.get_ptr(user).is_none()
        || WATCH_PROGRAMS.get_ptr(program).is_some()
        || WATCH_CGROUPS.get_ptr(cgroup).is_some();
    (!is_kept_out).then_some(Sighting {
        ticket: Ticket::NONE,
        file: key,
        program,
        cgroup,
        pid,
        kind,
        descriptor,
    })
}

#[inline(always)]
fn executable_of(task: u64, offsets: &Offsets) -> u64 {
    field(field(task, offsets.task_memory), offsets.memory_program)
}

#[inline(always)]
fn file_key(file: u64, offsets: &Offsets) -> FileKey {
    let inode = field(file, offsets.file_inode);
    FileKey {
        inode: field(inode, offsets.inode_number),
        changed_seconds: field(inode, offsets.inode_changed_seconds),
        // The top bit only says whether anybody has looked at the time.
        changed_nanoseconds: field::<u32>(inode, offsets.inode_changed_nanoseconds)
            & i32::MAX as u32,
        device: field(
            field(inode, offsets.inode_super_block),
            offsets.super_block_device,
        ),
    }
}

/// Stands for the way to a file: its mount, and the names of the folders above it.
#[inline(always)]
fn path_key(file: u64, offsets: &Offsets) -> u64 {
    const FOLDERS: u32 = 24;
    const PRIME: u64 = 0x0000_0100_0000_01b3;
    let mut key: u64 = field(file, offsets.file_mount);
    let mut dentry = field(file, offsets.file_dentry);
    for _ in 0..FOLDERS {
        key = (key ^ dentry ^ field::<u64>(dentry, offsets.dentry_name_hash))
            .wrapping_mul(PRIME)
            .rotate_left(29);
        dentry = field(dentry, offsets.dentry_parent);
    }
    key
}

/// The process's pid in `namespace`, if it is in that one or in one nested in it.
#[inline(always)]
pub(crate) fn pid_in(namespace: u32, task: u64, offsets: &Offsets) -> Option<u32> {
    let pid = field(field(task, offsets.task_leader), offsets.task_pid);
    let deepest: u32 = field(pid, offsets.pid_level);
    // Older verifiers give up on the code that a chain of iterators leaves.
    let mut number = pid + u64::from(offsets.pid_numbers);
    for level in 0..MAX_LEVEL + 1 {
        if level > deepest {
            break;
        }
        if field::<u32>(field(number, UPID_NAMESPACE), offsets.namespace_inode) == namespace {
            return Some(field(number, 0));
        }
        number += UPID_BYTES;
    }
    None
}

/// An integer or a pointer in the kernel's memory; 0 where it cannot be read.
#[inline(always)]
pub(crate) fn field<T: Copy>(structure: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let source = (structure + u64::from(offset)) as *const c_void;
    // SAFETY: the helper checks the source, and fills the whole value either way.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
        value.assume_init()
    }
}
