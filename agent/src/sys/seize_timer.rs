//! Giving PTRACE_SEIZE a timeout.
//!
//! The request waits for an exec that is under way. That exec waits for the other threads to end,
//! and those that are traced already wait for the tracer. Linux restarts the request after any signal,
//! so a timer's handler steps over it instead.

use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, SigmaskHow, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

/// Nothing else sends it.
const SIGNAL: Signal = Signal::SIGSTKFLT;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// While this lasts, a PTRACE_SEIZE of this thread that waits fails with EINTR.
pub(crate) struct SeizeTimer {
    timer: Option<Timer>,
    action: SigAction,
    mask: SigSet,
}

impl SeizeTimer {
    pub(crate) fn start(period: Duration) -> nix::Result<Self> {
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: gettid().as_raw(),
            si_value: 0,
        });
        let timer = Some(Timer::new(ClockId::CLOCK_MONOTONIC, event)?);
        let handler = SigHandler::SigAction(step_over_seize);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::all());
        // SAFETY: the handler makes no call.
        let action = unsafe { sigaction(SIGNAL, &action) }?;
        let mask = SigSet::from(SIGNAL).thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?;
        let mut started = Self {
            timer,
            action,
            mask,
        };
        let timer = started.timer.as_mut().expect("it was just made");
        timer.set(
            Expiration::Interval(period.into()),
            TimerSetTimeFlags::empty(),
        )?;
        Ok(started)
    }
}

impl Drop for SeizeTimer {
    fn drop(&mut self) {
        // Its last signal must find the handler.
        self.timer = None;
        let _ = self.mask.thread_set_mask();
        // SAFETY: this is the action that there was.
        let _ = unsafe { sigaction(SIGNAL, &self.action) };
    }
}

extern "C" fn step_over_seize(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let [rax, rdi, rip] = [libc::REG_RAX, libc::REG_RDI, libc::REG_RIP].map(|it| it as usize);
    // SAFETY: the kernel passes the thread's context, whose instruction is mapped. Its second byte is
    // read only after a first that needs one. A system call may always fail.
    unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let code = registers[rip] as *const u8;
        if (registers[rax], registers[rdi] as u32) == (libc::SYS_ptrace, libc::PTRACE_SEIZE as _)
            && *code == SYSCALL[0]
            && *code.add(1) == SYSCALL[1]
        {
            registers[rip] += SYSCALL.len() as i64;
            registers[rax] = -i64::from(libc::EINTR);
        }
    }
}
