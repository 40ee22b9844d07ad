//! Stops at a target's own calls: at a patch, at a breakpoint, and at a system call while those are
//! watched.

use std::sync::Arc;

use libc::user_regs_struct as Registers;
use nix::unistd::Pid;

use super::ptrace::{self, Change};
use super::{Traced, Tracer};
use crate::hold::breakpoints::{Armed, Breakpoints};
use crate::hold::{Call, SiteKind, Traps};
use crate::module::{STUB_MARK, StubFrame};
use crate::process::Thread;

/// For how long a process's system calls are watched. An exec ends either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// Long enough to see the exec that follows a fork.
    Briefly,
    ForGood,
}

/// Two stops a call.
const BRIEF_STOPS: u64 = 2 * 1000;

impl Tracer {
    pub(in crate::hold) fn breakpoints(&mut self, pid: Pid) -> Box<dyn Traps> {
        let breakpoints = Arc::<Breakpoints>::default();
        let threads = self.groups.get(&pid).map(|group| &group.running);
        for &thread in threads.into_iter().flatten() {
            breakpoints.add_thread(thread);
        }
        self.breakpoints.insert(pid, breakpoints.clone());
        Box::new(Armed(breakpoints))
    }

    /// Reports an exec before the kernel decides on its privileges, and a leak check before it
    /// begins, with no need of a site.
    pub(crate) fn watch_system_calls(&mut self, pid: Pid, watch: Watch) {
        let Some(group) = self.groups.get_mut(&pid) else {
            return;
        };
        if group.watched_stops == 0 {
            group.running.iter().copied().for_each(ptrace::interrupt);
        }
        group.watched_stops = group.watched_stops.max(match watch {
            Watch::Briefly => BRIEF_STOPS,
            Watch::ForGood => u64::MAX,
        });
    }

    /// A stop on the way to a signal's delivery. A breakpoint's SIGCONT first makes every thread
    /// of the process trap, and is then delivered to the one that hit, unless that blocks it.
    pub(super) fn interrupted(
        &mut self,
        thread: Thread,
        pid: Pid,
        change: Change,
    ) -> Option<(Pid, Traced)> {
        let signal = match change {
            Change::Signal(signal) => signal,
            _ => 0,
        };
        let registers = ptrace::registers(thread)?;
        if signal == libc::SIGURG && is_at_patch(&registers) && ptrace::is_aimed_at(thread) {
            // The signal is the stub's own, so it is taken away.
            return match ptrace::consume_stop(thread) {
                Some(other) if other != change => self.handle(thread, other),
                _ => self.at_patch(thread, pid, &registers),
            };
        }
        if signal != 0 {
            self.group(pid).signalled_at.note(registers.rip);
        }
        self.waits.hide_interruption(thread, pid, &registers);
        let deferred = self.deferred.remove(&thread);
        let call = self.breakpoints.get(&pid).and_then(|breakpoints| {
            if deferred.is_some_and(|call| call.address != registers.rip) {
                breakpoints.note_miss();
            }
            let kind = (change == Change::Trap)
                .then(|| breakpoints.take_hit(thread, registers.rip))
                .flatten();
            let hit = kind.map(|kind| call(kind, &registers));
            hit.or(deferred.filter(|call| call.address == registers.rip))
        });
        let Some(call) = call else {
            self.resume(thread, signal);
            return None;
        };
        // Held once its SIGCONT is taken away, the thread gets none even if the agent is killed.
        if change == Change::Trap && ptrace::takes_breakpoint_signal_next(thread) {
            self.deferred.insert(thread, call);
            self.resume(thread, 0);
            return None;
        }
        if signal != 0
            && let Some(other) = ptrace::consume_stop(thread).filter(|&now| now != change)
        {
            return self.handle(thread, other);
        }
        Some((pid, Traced::Call(call, self.stops.hold(thread, signal))))
    }

    pub(super) fn vforked(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let registers = ptrace::registers(thread)?;
        if is_at_patch(&registers) {
            return self.at_patch(thread, pid, &registers);
        }
        self.expect_child_of(thread, pid);
        // Its child runs the same code, so it counts as paused only once that has left the memory.
        match self.pauses.has(pid) {
            true => ptrace::resume_briefly(thread, 0),
            false => self.resume(thread, 0),
        }
        None
    }

    fn at_patch(
        &mut self,
        thread: Thread,
        pid: Pid,
        registers: &Registers,
    ) -> Option<(Pid, Traced)> {
        // A process that has hidden its memory could install a filter unseen.
        let call = call_in_stub(thread, registers)
            .map_or(Some(call(SiteKind::Sandbox, registers)), |call| {
                (call.kind != SiteKind::Sandbox || restricts_system_calls(call)).then_some(call)
            });
        let Some(call) = call.filter(|_| self.holds_at_patches) else {
            self.resume(thread, 0);
            return None;
        };
        Some((pid, Traced::Call(call, self.stops.hold(thread, 0))))
    }

    pub(super) fn at_system_call(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let registers = ptrace::registers(thread)?;
        self.waits.note_call(thread, &registers);
        let group = self.group(pid);
        let is_watched = group.watched_stops > 0 && ptrace::is_at_entry(&registers);
        group.watched_stops = group.watched_stops.saturating_sub(1);
        let kind = match ptrace::call_number(&registers).filter(|_| is_watched && !group.leaving) {
            Some(libc::SYS_execve) => SiteKind::Exec,
            Some(libc::SYS_execveat) => SiteKind::ExecDescriptor,
            // This is how LeakSanitizer starts the task that will trace every thread.
            Some(libc::SYS_clone) if registers.rdi & libc::CLONE_UNTRACED as u64 != 0 => {
                group.leaves_last = Some(thread);
                self.let_go(pid);
                return Some((pid, Traced::LeakCheck(self.stops.hold(thread, 0))));
            }
            _ => {
                self.resume(thread, 0);
                return None;
            }
        };
        let hold = self.stops.hold(thread, 0);
        Some((pid, Traced::Call(call(kind, &registers), hold)))
    }
}

/// The stub cannot tell `prctl` from `syscall`, whose first arguments overlap.
fn restricts_system_calls(call: Call) -> bool {
    let [first, second] = call.arguments.map(|it| it as u32);
    match first {
        _ if first == libc::SYS_seccomp as u32 => second <= libc::SECCOMP_SET_MODE_FILTER,
        _ => (libc::SECCOMP_MODE_STRICT..=libc::SECCOMP_MODE_FILTER).contains(&second),
    }
}

/// Whether a thread is at one of the two stops of a patch's stub, or is the one that it starts.
pub(super) fn is_at_patch(registers: &Registers) -> bool {
    let stops = [libc::SYS_rt_sigprocmask, libc::SYS_clone].map(Some);
    registers.r8 == STUB_MARK && stops.contains(&ptrace::call_number(registers))
}

/// The call that a stopped thread is in a patch's stub for. It has just written to that stack.
pub(in crate::hold) fn call_in_stub(thread: Thread, registers: &Registers) -> Option<Call> {
    is_at_patch(registers).then_some(())?;
    let frame = StubFrame::read(registers.rsp, |address| ptrace::word(thread, address))?;
    Some(Call {
        kind: frame.kind,
        address: frame.function,
        stack: frame.stack,
        arguments: frame.arguments,
    })
}

fn call(kind: SiteKind, registers: &Registers) -> Call {
    Call {
        kind,
        address: registers.rip,
        stack: registers.rsp,
        arguments: [registers.rdi, registers.rsi],
    }
}
