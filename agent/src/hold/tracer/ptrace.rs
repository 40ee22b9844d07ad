//! What the tracer can ask of one thread, and what a thread's stop means.

use std::mem;

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::process::Thread;
use crate::sys::ptrace::{self as sys, Request};

/// The `si_code` of a signal that a perf event sends. No other process can send it.
const POLL_IN: i32 = 1;
const SYSTEM_CALL_STOP: i32 = libc::SIGTRAP | 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// A signal is about to be delivered.
    Signal(i32),
    /// The SIGCONT of a breakpoint, which has been taken away.
    Breakpoint,
    /// The entry or the exit of a system call.
    SystemCall,
    /// The thread takes part in a stop of its process, for this signal.
    GroupStop(i32),
    /// A new thread's first stop, an interrupt, or the end of a group stop.
    Trap,
    Cloned,
    /// The same, and it will wait for the new task.
    Vforked,
    Exec,
    Exiting,
    /// With its status as `wait` gives it.
    Gone(i32),
}

impl Change {
    /// What the thread is about to be delivered, or 0.
    pub(super) fn signal(self) -> i32 {
        match self {
            Self::Signal(signal) => signal,
            _ => 0,
        }
    }
}

pub(super) fn seize(thread: Thread) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT;
    ptrace::seize(thread.0, options)
}

pub(in crate::hold) fn seize_without_events(thread: Thread) -> nix::Result<()> {
    ptrace::seize(thread.0, Options::empty())
}

/// The next change of any child or tracee.
///
/// A signal's stop is left unconsumed. Consuming it would take the signal away from the thread,
/// and it would be lost if the agent were killed before passing it on.
pub(super) fn next_change() -> Option<(Thread, Change)> {
    loop {
        let (thread, change) = wait(
            libc::P_ALL,
            0,
            libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT,
        )?;
        let consumed = match change {
            Change::Signal(libc::SIGCONT)
                if ptrace::getsiginfo(thread.0).is_ok_and(|info| is_from_breakpoint(&info)) =>
            {
                match consume_stop(thread) {
                    Some(now) if now == change => return Some((thread, Change::Breakpoint)),
                    Some(other) => return Some((thread, other)),
                    None => continue,
                }
            }
            Change::Signal(_) => return Some((thread, change)),
            Change::Gone(_) => libc::WEXITED,
            _ => libc::WSTOPPED,
        };
        // A SIGKILL meanwhile can only have turned it into another event, never into a signal.
        if let Some(changed) = wait(libc::P_PID, thread.0.as_raw() as u32, consumed) {
            return Some(changed);
        }
    }
}

/// Keeps a signal's stop from being reported again. SIGKILL may have turned it into another.
pub(super) fn consume_stop(thread: Thread) -> Option<Change> {
    wait(libc::P_PID, thread.0.as_raw() as u32, libc::WSTOPPED).map(|(_, change)| change)
}

/// Whether a thread whose stop was consumed has come to another, as SIGKILL makes it.
pub(super) fn has_moved(thread: Thread) -> bool {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT;
    wait(libc::P_PID, thread.0.as_raw() as u32, flags).is_some()
}

/// Lets a thread go on if it is at an exit stop that does not end its process, and tells whether it was.
pub(super) fn pass_end_of_thread(thread: Thread) -> bool {
    let id = thread.0.as_raw() as u32;
    let is_ending = wait(libc::P_PID, id, libc::WSTOPPED | libc::WNOWAIT)
        .is_some_and(|(_, change)| change == Change::Exiting)
        && !is_killed(thread)
        && !ends_process(thread);
    if is_ending {
        resume(thread, 0);
    }
    is_ending
}

/// Returns false unless the thread has ended.
pub(super) fn reap(thread: Thread) -> bool {
    // A tracee's stops are reported whatever the flags.
    let wait = |flags| wait(libc::P_PID, thread.0.as_raw() as u32, libc::WEXITED | flags);
    matches!(wait(libc::WNOWAIT), Some((_, Change::Gone(_)))) && wait(0).is_some()
}

/// Whether a change of it is yet to come, because it is the agent's tracee or child.
pub(super) fn is_awaited(thread: Thread) -> bool {
    let flags =
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(Id::Pid(thread.0), flags) != Err(Errno::ECHILD)
}

pub(super) fn has_any_change() -> bool {
    wait(
        libc::P_ALL,
        0,
        libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT,
    )
    .is_some()
}

/// At a signal's stop: whether a thread has sent it to this one in particular.
pub(super) fn is_aimed_at(thread: Thread) -> bool {
    ptrace::getsiginfo(thread.0).is_ok_and(|info| info.si_code == libc::SI_TKILL)
}

/// At the stop for `signal`: whether the thread's own instruction has caused it.
pub(super) fn has_faulted(thread: Thread, signal: i32) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL].contains(&signal)
        && ptrace::getsiginfo(thread.0).is_ok_and(|info| info.si_code > 0)
}

fn is_from_breakpoint(info: &libc::siginfo_t) -> bool {
    info.si_signo == libc::SIGCONT && info.si_code == POLL_IN
}

/// Whether a breakpoint's SIGCONT is all that is queued for this stopped thread, and not blocked.
pub(super) fn takes_breakpoint_signal_next(thread: Thread) -> bool {
    sys::only_queued_signal(thread.0).is_some_and(|info| is_from_breakpoint(&info))
        && sys::blocked_signals(thread.0) >> (libc::SIGCONT - 1) & 1 == 0
}

fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> Option<(Thread, Change)> {
    let (pid, code, status) = sys::try_wait(kind, id, flags)?;
    let change = match (code, status >> 8, status & 0xff) {
        (libc::CLD_EXITED, ..) => Change::Gone(status << 8),
        (libc::CLD_KILLED, ..) => Change::Gone(status),
        (libc::CLD_DUMPED, ..) => Change::Gone(status | 0x80),
        (libc::CLD_STOPPED, ..) => Change::GroupStop(status),
        (_, 0, SYSTEM_CALL_STOP) => Change::SystemCall,
        (_, 0, signal) => Change::Signal(signal),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Change::Trap,
        (_, libc::PTRACE_EVENT_STOP, signal) => Change::GroupStop(signal),
        (_, libc::PTRACE_EVENT_EXEC, _) => Change::Exec,
        (_, libc::PTRACE_EVENT_EXIT, _) => Change::Exiting,
        (_, libc::PTRACE_EVENT_VFORK, _) => Change::Vforked,
        _ => Change::Cloned,
    };
    Some((Thread(pid), change))
}

/// Lets a stopped thread go on, with `signal` unless that is 0.
pub(super) fn resume(thread: Thread, signal: i32) {
    sys::request(Request::Continue, thread.0, signal);
}

/// The same, but it stops again before it runs any of the process's code.
pub(super) fn resume_briefly(thread: Thread, signal: i32) {
    interrupt(thread);
    resume(thread, signal);
}

/// The same, but it stops again at its next entry to a system call or exit from one.
pub(super) fn resume_to_call(thread: Thread, signal: i32) {
    sys::request(Request::ContinueToSystemCall, thread.0, signal);
}

/// `None` for a thread that has been killed.
pub(super) fn registers(thread: Thread) -> Option<Registers> {
    ptrace::getregs(thread.0).ok()
}

/// The system call that a thread is in, or -1. 32-bit code numbers them differently, and has none.
pub(super) fn call_number(registers: &Registers) -> Option<i64> {
    const CODE_SEGMENT_64: u64 = 0x33;
    (registers.cs == CODE_SEGMENT_64).then_some(registers.orig_rax as i64)
}

/// The kernel starts every system call with this result.
pub(super) fn is_at_entry(registers: &Registers) -> bool {
    registers.rax as i64 == -i64::from(libc::ENOSYS)
}

pub(super) fn set_result(thread: Thread, result: i64) {
    let place = mem::offset_of!(Registers, rax) as ptrace::AddressType;
    // It fails only for a thread that has been killed.
    let _ = ptrace::write_user(thread.0, place, result);
}

pub(super) fn set_registers(thread: Thread, registers: Registers) -> bool {
    ptrace::setregs(thread.0, registers).is_ok()
}

/// Only for the vDSO, whose pages are never read from a disk.
pub(super) fn set_word(thread: Thread, address: u64, word: u64) -> bool {
    ptrace::write(thread.0, address as ptrace::AddressType, word.cast_signed()).is_ok()
}

/// Only for memory that the kernel has just read for the thread, since a page fault would block.
pub(super) fn word(thread: Thread, address: u64) -> Option<u64> {
    let word = ptrace::read(thread.0, address as ptrace::AddressType);
    word.ok().map(i64::cast_unsigned)
}

/// Leaves a thread in its group stop, where SIGCONT reaches it.
pub(super) fn listen(thread: Thread) {
    sys::request(Request::Listen, thread.0, 0);
}

pub(super) fn interrupt(thread: Thread) {
    sys::request(Request::Interrupt, thread.0, 0);
}

pub(super) fn detach(thread: Thread, signal: i32) {
    sys::request(Request::Detach, thread.0, signal);
}

/// False for a thread that has been killed, and so is still traced.
pub(super) fn try_detach(thread: Thread, signal: i32) -> bool {
    sys::try_request(Request::Detach, thread.0, signal)
}

/// The new thread of a clone, the former id of a thread that called exec, or an exit's status.
pub(super) fn event_message(thread: Thread) -> Option<i32> {
    ptrace::getevent(thread.0)
        .ok()
        .map(|message| message as i32)
}

/// At its exit stop: whether a signal is ending the process.
pub(super) fn is_killed(thread: Thread) -> bool {
    event_message(thread).is_some_and(|status| libc::WIFSIGNALED(status))
}

/// At its exit stop: whether it is ending the whole process, rather than itself alone.
pub(super) fn ends_process(thread: Thread) -> bool {
    ptrace::getregs(thread.0)
        .is_ok_and(|registers| registers.orig_rax == libc::SYS_exit_group as u64)
}

/// At its exit stop: whether it is ending itself alone.
pub(super) fn ends_itself(thread: Thread) -> bool {
    registers(thread).is_some_and(|it| it.orig_rax == libc::SYS_exit as u64)
}

/// At its exit stop, with no signal the cause: whether another thread has ended it, by an exec or by
/// `exit_group(0)`.
pub(super) fn is_ended_by_sibling(thread: Thread) -> bool {
    let is_own_doing = |it: Registers| it.orig_rax == libc::SYS_exit as u64;
    event_message(thread) == Some(0) && !registers(thread).is_none_or(is_own_doing)
}

/// At a new process's first stop, or at its parent's report of it: whether it runs in its parent's memory, as after `vfork`.
pub(super) fn borrows_memory(child: Thread) -> nix::Result<bool> {
    Ok(clone_flags(child)? & i64::from(libc::CLONE_VM) != 0)
}

/// At the stop that reports a clone.
pub(super) fn has_made_thread(thread: Thread) -> bool {
    clone_flags(thread).is_ok_and(|flags| flags & i64::from(libc::CLONE_THREAD) != 0)
}

fn clone_flags(thread: Thread) -> nix::Result<i64> {
    let registers = ptrace::getregs(thread.0)?;
    Ok(match registers.orig_rax as i64 {
        libc::SYS_fork => 0,
        libc::SYS_vfork => libc::CLONE_VM.into(),
        libc::SYS_clone => registers.rdi as i64,
        libc::SYS_clone3 => ptrace::read(thread.0, registers.rdi as ptrace::AddressType)?,
        _ => return Err(Errno::EINVAL),
    })
}
