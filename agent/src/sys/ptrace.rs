//! The ptrace and wait calls that nix lacks. Its own cannot pass on a real-time signal.

use std::mem;

use nix::unistd::Pid;

/// The requests that take a signal and no pointer.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Request {
    Continue = libc::PTRACE_CONT as _,
    ContinueToSystemCall = libc::PTRACE_SYSCALL as _,
    Listen = libc::PTRACE_LISTEN as _,
    Interrupt = libc::PTRACE_INTERRUPT as _,
    Detach = libc::PTRACE_DETACH as _,
}

/// A request fails only for a thread that has been killed, whose end is reported anyway.
pub(crate) fn request(request: Request, thread: Pid, signal: i32) {
    try_request(request, thread, signal);
}

pub(crate) fn try_request(request: Request, thread: Pid, signal: i32) -> bool {
    // SAFETY: these requests take no pointer.
    unsafe { libc::ptrace(request as _, thread.as_raw(), 0_usize, signal as usize) == 0 }
}

/// A stopped thread's signal mask, or every signal if it has been killed.
pub(crate) fn blocked_signals(thread: Pid) -> u64 {
    let mut blocked = u64::MAX;
    // SAFETY: the request writes the eight bytes that it is told of.
    unsafe {
        libc::ptrace(
            libc::PTRACE_GETSIGMASK,
            thread.as_raw(),
            8_usize,
            &raw mut blocked,
        )
    };
    blocked
}

/// The signal that is queued for a stopped thread, if there is exactly one.
pub(crate) fn only_queued_signal(thread: Pid) -> Option<libc::siginfo_t> {
    let range = libc::ptrace_peeksiginfo_args {
        off: 0,
        flags: 0,
        nr: 2,
    };
    // SAFETY: zero is a valid `siginfo_t`, and the request writes no more of them than it is told.
    unsafe {
        let mut queued: [libc::siginfo_t; 2] = mem::zeroed();
        let request = libc::PTRACE_PEEKSIGINFO;
        let count = libc::ptrace(
            request,
            thread.as_raw(),
            &raw const range,
            queued.as_mut_ptr(),
        );
        (count == 1).then_some(queued[0])
    }
}

/// `waitid` for threads too, without blocking. Gives the thread, `si_code` and `si_status`.
pub(crate) fn try_wait(kind: libc::idtype_t, id: u32, flags: i32) -> Option<(Pid, i32, i32)> {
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
    (pid != 0).then(|| (Pid::from_raw(pid), code, status))
}
