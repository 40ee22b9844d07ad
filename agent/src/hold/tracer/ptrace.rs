//! The raw calls. nix's cannot pass on a real-time signal, or wait without consuming one.

use std::mem;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use crate::process::Thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// A signal is about to be delivered.
    Signal(i32),
    /// The thread takes part in a stop of its process.
    GroupStop,
    /// A new thread's first stop, an interrupt, or the end of a group stop.
    Trap,
    Cloned,
    Exec,
    Exiting,
    /// With its status as `wait` gives it.
    Gone(i32),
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

fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> Option<(Thread, Change)> {
    // SAFETY: zero is a valid `siginfo_t`, the call writes only to it, and it fills these fields.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(
            kind,
            id,
            &raw mut info,
            flags | libc::WNOHANG | libc::__WALL,
        );
        (info.si_pid(), info.si_code, info.si_status())
    };
    if pid == 0 {
        return None;
    }
    let change = match (code, status >> 8, status & 0xff) {
        (libc::CLD_EXITED, ..) => Change::Gone(status << 8),
        (libc::CLD_KILLED, ..) => Change::Gone(status),
        (libc::CLD_DUMPED, ..) => Change::Gone(status | 0x80),
        (libc::CLD_STOPPED, ..) => Change::GroupStop,
        (_, 0, signal) => Change::Signal(signal),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Change::Trap,
        (_, libc::PTRACE_EVENT_STOP, _) => Change::GroupStop,
        (_, libc::PTRACE_EVENT_EXEC, _) => Change::Exec,
        (_, libc::PTRACE_EVENT_EXIT, _) => Change::Exiting,
        _ => Change::Cloned,
    };
    Some((Thread(Pid::from_raw(pid)), change))
}

/// A request fails only for a thread that has been killed, whose end is reported anyway.
fn request(request: u32, thread: Thread, signal: i32) {
    // SAFETY: these requests take no pointer.
    unsafe { libc::ptrace(request as _, thread.0.as_raw(), 0_usize, signal as usize) };
}

/// Lets a stopped thread go on, with `signal` unless that is 0.
pub(super) fn resume(thread: Thread, signal: i32) {
    request(libc::PTRACE_CONT as _, thread, signal);
}

/// Leaves a thread in its group stop, where SIGCONT reaches it.
pub(super) fn listen(thread: Thread) {
    request(libc::PTRACE_LISTEN as _, thread, 0);
}

pub(super) fn interrupt(thread: Thread) {
    request(libc::PTRACE_INTERRUPT as _, thread, 0);
}

pub(super) fn detach(thread: Thread, signal: i32) {
    request(libc::PTRACE_DETACH as _, thread, signal);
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

/// At a new process's first stop: whether it runs in its parent's memory, as after `vfork`.
pub(super) fn borrows_memory(child: Thread) -> nix::Result<bool> {
    let registers = ptrace::getregs(child.0)?;
    let flags = match registers.orig_rax as i64 {
        libc::SYS_fork => 0,
        libc::SYS_vfork => libc::CLONE_VM.into(),
        libc::SYS_clone => registers.rdi as i64,
        libc::SYS_clone3 => ptrace::read(child.0, registers.rdi as ptrace::AddressType)?,
        _ => return Err(Errno::EINVAL),
    };
    Ok(flags & i64::from(libc::CLONE_VM) != 0)
}
