//! What the tracer does at each stop of a thread.

use collector_common::linker::Step;
use libc::user_regs_struct as Registers;
use nix::unistd::Pid;

use super::calls::{call, call_in_stub, is_at_patch, restricts_system_calls, step_at};
use super::group::{Group, SyscallTracing};
use super::pauses::Parked;
use super::ptrace::{self, Change};
use super::standstill::Gathering;
use super::state::Tracer;
use super::traced::{Ending, Traced};
use super::waits::ignores;
use crate::hold::{Call, SiteKind, Trapped};
use crate::process::{Address, Thread};
use crate::sys::tasks;

impl Tracer {
    /// Whether [`Self::poll`] has anything to deal with.
    pub(crate) fn has_news(&self) -> bool {
        ptrace::has_any_change()
    }

    /// Deals with one change, if there is one, and tells what the supervisor must know of it.
    pub(crate) fn poll(&mut self) -> Option<Option<(Pid, Traced)>> {
        let (thread, change) = ptrace::next_change()?;
        let traced = self.handle(thread, change);
        if !self.stops.holds(thread) {
            self.births.note_free(thread);
        }
        self.answer_pauses();
        Some(traced)
    }

    fn handle(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        self.stops.forget(thread);
        self.pauses.forget(thread);
        self.births.note_reported(thread);
        if let Change::Gone(status) = change {
            return self.bury(thread, status);
        }
        let Some(&pid) = self.process_of.get(&thread) else {
            return self.welcome(thread, change);
        };
        // A thread that stayed behind when its process was let go.
        let group = self.groups.entry(pid).or_insert_with(|| {
            let mut group = Group::default();
            group.leave();
            group
        });
        group.note_moved(thread);
        match change {
            Change::Signal(_) | Change::Breakpoint | Change::Trap => {
                return self.interrupted(thread, pid, change);
            }
            Change::SystemCall => return self.at_system_call(thread, pid),
            Change::GroupStop(signal) if !group.is_leaving() => {
                if !self.pauses.park(thread, pid, Parked::InGroupStop) {
                    ptrace::listen(thread);
                }
                self.waits.note_group_stop(thread);
                // The agent may stop too, so no thread must be able to go on without it.
                self.keep_all_threads_of(pid);
                return (self.group(pid).note_stopped(thread))
                    .then_some((pid, Traced::Stopped(signal)));
            }
            Change::Cloned => {
                if !self.expect_child_of(thread, pid) {
                    return self.resume_from_idle_stop(thread, pid, 0);
                }
                return self.forked(thread, pid);
            }
            Change::Vforked => return self.vforked(thread, pid),
            Change::Exec => return self.exec(thread, pid),
            Change::Exiting => return self.exiting(thread, pid),
            _ => self.resume(thread, 0),
        }
        None
    }

    fn forked(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        if self.holds_at_patches
            && self.group(pid).note_copy()
            && ptrace::borrows_memory(thread) == Ok(false)
            && let Some(stillness) = self.pause_if_alone(thread, pid)
        {
            let hold = self.stops.hold_still(thread, 0, Some(stillness));
            return Some((pid, Traced::ForksOften(hold)));
        }
        if !self.births.hold_back(pid, || self.stops.hold(thread, 0)) {
            self.resume(thread, 0);
        }
        None
    }

    /// Known before its parent goes on, a new thread keeps its process from seeming to end, and a
    /// new process its family. Returns whether it is a process.
    fn expect_child_of(&mut self, thread: Thread, parent: Pid) -> bool {
        let child = ptrace::event_message(thread).map(Pid::from_raw).map(Thread);
        let Some(child) = child.filter(|_| !self.groups[&parent].is_leaving()) else {
            return false;
        };
        match self.process_of.get(&child) {
            Some(&pid) if pid == parent => return false,
            Some(_) if self.stops.holds(child) => self.births.note_unread(child, parent),
            Some(_) => {}
            None if tasks::is_thread_of(child.0, parent) => {
                // It may have had its first stop, and been detached there.
                if ptrace::is_awaited(child) {
                    self.add(child, parent);
                }
                return false;
            }
            None if ptrace::is_awaited(child) => self.births.expect(child, parent),
            // It has come and gone.
            None if ptrace::has_made_thread(thread) => return false,
            None => {}
        }
        self.group(parent).note_fork(thread);
        true
    }

    /// The first sight of a thread or a process, which may come before its parent's report of it.
    fn welcome(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        // One that has been killed meanwhile is reported again.
        let Some(registers) = ptrace::registers(thread) else {
            let Change::GroupStop(signal) = change else {
                return None;
            };
            return Some((thread.0, Traced::Stopped(signal)));
        };
        let Some(pid) = self.process_of_new(thread) else {
            self.resume(thread, change.signal());
            return None;
        };
        // A stub's thread only ends. In a pause it would keep the one that waits for it from stopping.
        if pid != thread.0 && is_at_patch(&registers) {
            ptrace::detach(thread, 0);
            return None;
        }
        let is_new_process = pid == thread.0 && !self.groups.contains_key(&pid);
        let is_orphaned = !is_new_process && !self.groups.contains_key(&pid);
        let group = self.add(thread, pid);
        if is_orphaned {
            group.leave();
        }
        match ptrace::borrows_memory(thread) {
            Ok(borrows_memory)
                if is_new_process && matches!(change, Change::Trap | Change::GroupStop(_)) =>
            {
                let stillness = (!borrows_memory).then(|| self.pause_if_alone(thread, pid));
                let threads = Gathering::of_one(&registers);
                let hold = self.stops.hold_birth(thread, threads, stillness.flatten());
                if change != Change::Trap {
                    // When it is resumed, it reports the stop again.
                    ptrace::interrupt(thread);
                }
                Some((
                    pid,
                    Traced::Born {
                        borrows_memory,
                        hold,
                    },
                ))
            }
            _ => {
                if is_new_process && change != Change::Exiting {
                    self.group(pid).leave();
                }
                self.handle(thread, change)
            }
        }
    }

    /// This needs no descriptor, since a thread that cannot be placed is lost to the agent.
    fn process_of_new(&self, thread: Thread) -> Option<Pid> {
        let is_in = |&pid: &Pid| tasks::is_thread_of(thread.0, pid);
        (Some(thread.0).filter(is_in))
            .or_else(|| Some(Pid::from_raw(thread.status().ok()?.tgid)))
            .or_else(|| self.groups.keys().copied().find(is_in))
    }

    fn exec(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let former = ptrace::event_message(thread).map_or(thread, |tid| Thread(Pid::from_raw(tid)));
        if former != thread {
            self.process_of.remove(&former);
        }
        self.retire(former, pid);
        self.retire(thread, pid);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.start_over(thread);
        }
        let group = self.group(pid);
        group.start_over(thread);
        if group.is_leaving() {
            self.resume(thread, 0);
            return None;
        }
        let stillness = self.pause_if_alone(thread, pid);
        let hold = self.stops.hold_still(thread, 0, stillness);
        Some((
            pid,
            Traced::Exec {
                by_leader: former == thread,
                hold,
            },
        ))
    }

    /// When a process ends as a whole, its other threads have been stopped from running before any
    /// reaches this stop. So the first is held: a later one may be killed without stopping at all.
    fn exiting(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        if thread.0 == pid && self.keeps_leader_alone(pid) && ptrace::ends_itself(thread) {
            self.keep_all_threads_of(pid);
        }
        (self.group(pid)).note_last_position(thread, ptrace::registers(thread));
        self.retire(thread, pid);
        let group = self.group(pid);
        if thread.0 == pid && group.has_held_end() && ptrace::is_killed(thread) {
            // The hold that came first has the threads' positions.
            let hold = self.stops.hold_end(thread, Default::default());
            return Some((pid, Traced::LeaderKilled(hold)));
        }
        if !group.may_hold_end() {
            self.resume(thread, 0);
            return None;
        }
        let by_signal = ptrace::is_killed(thread);
        if by_signal || group.is_empty() || ptrace::ends_process(thread) {
            let threads = group.note_end_held();
            let ending = Ending {
                by_signal,
                has_forked: group.has_forked(),
                has_untraced: group.reach.has_untraced(),
                hold: self.stops.hold_end(thread, threads),
            };
            return Some((pid, Traced::Ending(ending)));
        }
        if ptrace::is_ended_by_sibling(thread) && group.note_ended_by_sibling() {
            return Some((pid, Traced::EndedBySibling(self.stops.hold(thread, 0))));
        }
        self.resume(thread, 0);
        (thread.0 == pid).then_some((pid, Traced::LeaderEnding))
    }

    fn bury(&mut self, thread: Thread, status: i32) -> Option<(Pid, Traced)> {
        let pid = self.process_of.remove(&thread).unwrap_or(thread.0);
        if let Some(group) = self.groups.get_mut(&pid) {
            group.note_last_position(thread, None);
        }
        self.retire(thread, pid);
        if let Some(group) = self.groups.get_mut(&pid) {
            // A leader is reported last, unless it had ended before the agent came.
            let is_last = group.is_empty() && !self.process_of.contains_key(&Thread(pid));
            if thread.0 != pid && !is_last {
                return None;
            }
            self.groups.remove(&pid);
        } else if thread.0 != pid {
            return None;
        }
        self.forget(pid);
        Some((pid, Traced::Ended(status)))
    }

    /// A stop on the way to a signal's delivery. A breakpoint's SIGCONT first makes every thread
    /// of the process trap, and is then delivered to the one that hit, unless that blocks it.
    fn interrupted(&mut self, thread: Thread, pid: Pid, change: Change) -> Option<(Pid, Traced)> {
        let signal = change.signal();
        let registers = ptrace::registers(thread)?;
        if signal == libc::SIGURG && is_at_patch(&registers) && ptrace::is_aimed_at(thread) {
            // The signal is the stub's own, so it is taken away.
            return match ptrace::consume_stop(thread) {
                Some(other) if other != change => self.handle(thread, other),
                _ => self.at_patch(thread, pid, &registers),
            };
        }
        if signal != 0 {
            self.group(pid).note_signal_at(Address::new(registers.rip));
        }
        // Linux keeps such a signal for the traced leader, and may wake any thread for the next one.
        if thread.0 == pid
            && ![0, libc::SIGPIPE].contains(&signal)
            && self.keeps_leader_alone(pid)
            && !ptrace::is_aimed_at(thread)
            && ignores(thread, signal)
        {
            self.keep_all_threads_of(pid);
            self.group(pid).reach.keep_all_for_good();
        }
        if ptrace::has_faulted(thread, signal) {
            self.group(pid).note_fault(thread, &registers);
        }
        self.waits.hide_interruption(thread, pid, signal, registers);
        let deferred = self.deferred.remove(&thread);
        let call = self.breakpoints.get(&pid).and_then(|breakpoints| {
            if deferred.is_some_and(|call| call.address != Address::new(registers.rip)) {
                breakpoints.note_miss();
            }
            let kind = (change == Change::Trap)
                .then(|| breakpoints.take_hit(thread, Address::new(registers.rip)))
                .flatten();
            let hit = kind.map(|kind| call(kind, &registers));
            hit.or(deferred.filter(|call| call.address == Address::new(registers.rip)))
        });
        let Some(call) = call else {
            return self.resume_from_idle_stop(thread, pid, signal);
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
        self.at_site(thread, pid, call, signal)
    }

    fn at_site(
        &mut self,
        thread: Thread,
        pid: Pid,
        call: Call,
        signal: i32,
    ) -> Option<(Pid, Traced)> {
        if call.kind != SiteKind::RawExec {
            let may_patch = call.kind == SiteKind::HostLoader && self.holds_at_patches;
            let stillness = may_patch.then(|| self.pause_if_alone(thread, pid));
            let hold = self.stops.hold_still(thread, signal, stillness.flatten());
            return Some((pid, Traced::Trapped(Trapped::Held(call, hold))));
        }
        // More code may run before the system call, if that comes at all.
        self.group(pid)
            .trace_system_calls(SyscallTracing::Momentarily);
        self.resume(thread, signal);
        None
    }

    fn vforked(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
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
        let steps = self.group(pid).linker_steps.as_mut();
        match steps.map_or(Step::Hold, |steps| step_at(steps, thread, call)) {
            Step::Hold => self.at_site(thread, pid, call, 0),
            step => {
                self.resume(thread, 0);
                (step == Step::EndOfRemoval)
                    .then_some((pid, Traced::Trapped(Trapped::AfterRemoval)))
            }
        }
    }

    fn at_system_call(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let registers = ptrace::registers(thread)?;
        self.waits.note_call(thread, &registers);
        let group = self.group(pid);
        let is_asked_for = group.take_syscall_stop() && ptrace::is_at_entry(&registers);
        let kind =
            match ptrace::call_number(&registers).filter(|_| is_asked_for && !group.is_leaving()) {
                Some(libc::SYS_execve) => SiteKind::Exec,
                Some(libc::SYS_execveat) => SiteKind::ExecDescriptor,
                // This is how LeakSanitizer starts the task that will trace every thread.
                Some(libc::SYS_clone) if registers.rdi & libc::CLONE_UNTRACED as u64 != 0 => {
                    group.leave_with(thread);
                    self.let_go(pid);
                    return Some((pid, Traced::LeakCheck(self.stops.hold(thread, 0))));
                }
                _ => {
                    self.resume(thread, 0);
                    return None;
                }
            };
        let hold = self.stops.hold(thread, 0);
        Some((
            pid,
            Traced::Trapped(Trapped::Held(call(kind, &registers), hold)),
        ))
    }
}
