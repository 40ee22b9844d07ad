//! What the tracer does at each stop of a thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::unistd::Pid;
use tokio::time::{Instant, sleep_until};

use super::births::Births;
use super::calls::{call, call_in_stub, is_at_patch, restricts_system_calls};
use super::group::{Group, SyscallTracing};
use super::pauses::{Message, Parked, Pauser, Pauses, Threads, Unparked};
use super::ptrace::{self, Change};
use super::seizing::seize_threads;
use super::standstill::Gathering;
use super::stops::{Stop, Stops};
use super::traced::{Ending, Traced};
use super::waits::Waits;
use crate::hold::breakpoints::{Armed, Breakpoints};
use crate::hold::{Call, Hold, SiteKind, Traps};
use crate::process::{AccessError, Address, Process, Thread};
use crate::sys::tasks;

/// How long the seizing of a process may wait for its exec. All other targets wait meanwhile.
const LONGEST_EXEC: Duration = Duration::from_secs(5);

pub(crate) struct Tracer {
    groups: HashMap<Pid, Group>,
    process_of: HashMap<Thread, Pid>,
    births: Births,
    stops: Stops,
    waits: Waits,
    pauses: Pauses,
    /// Otherwise a patch that another agent has left is passed by.
    holds_at_patches: bool,
    /// They outlast a process's group, to be set again if it is seized again.
    breakpoints: HashMap<Pid, Arc<Breakpoints>>,
    /// Hits whose threads are on their way to the next stop, to be held there.
    deferred: HashMap<Thread, Call>,
}

impl Tracer {
    pub(crate) fn new(hold_timeout: Duration, holds_at_patches: bool) -> Self {
        Self {
            groups: HashMap::new(),
            process_of: HashMap::new(),
            births: Births::default(),
            stops: Stops::new(hold_timeout),
            waits: Waits::new(holds_at_patches),
            pauses: Pauses::new(hold_timeout),
            holds_at_patches,
            breakpoints: HashMap::new(),
            deferred: HashMap::new(),
        }
    }

    /// Traces every thread of `process`, and stops none.
    pub(crate) fn seize(&mut self, process: &Process) -> Result<(), AccessError> {
        let pid = process.pid();
        // Its pid may be another's by now.
        if process.has_ended() {
            return Err(AccessError::NoProcess(pid));
        }
        if let Some(group) = self.groups.get_mut(&pid) {
            group.stay();
        }
        let began = Instant::now();
        let seized = loop {
            let seized = seize_threads(process, |thread| _ = self.add(thread, pid));
            let is_in_exec = matches!(seized, Err(AccessError::InExec(_)));
            self.drop_ended_threads(pid, is_in_exec);
            if !is_in_exec || began.elapsed() > LONGEST_EXEC {
                break seized;
            }
        };
        if seized.is_ok() && self.groups.contains_key(&pid) && !process.has_ended() {
            return Ok(());
        }
        self.let_go(pid);
        Err(seized.err().unwrap_or(AccessError::NoProcess(pid)))
    }

    /// Forgets the id that a thread had before its exec. While that `is_in_exec`, it waits until the
    /// other threads have been let through their ends.
    fn drop_ended_threads(&mut self, pid: Pid, is_in_exec: bool) {
        let threads: Vec<_> = match is_in_exec {
            true => (self
                .process_of
                .iter()
                .filter(|it| *it.1 == pid)
                .map(|it| *it.0))
            .collect(),
            false => self
                .groups
                .get(&pid)
                .into_iter()
                .flat_map(Group::running)
                .collect(),
        };
        for thread in threads {
            if is_in_exec && ptrace::pass_end_of_thread(thread) {
                self.retire(thread, pid);
            }
            if thread.0 != pid
                && (is_in_exec && ptrace::reap(thread) || !ptrace::is_awaited(thread))
            {
                self.process_of.remove(&thread);
                self.retire(thread, pid);
            }
        }
    }

    /// Stops tracing a process. Each thread is interrupted, since only a stopped one can be detached.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&pid) {
            group.leave();
            group.running().for_each(ptrace::interrupt);
        }
    }

    /// Whether it is traced, and is to stay so.
    pub(crate) fn is_keeping(&self, pid: Pid) -> bool {
        self.groups
            .get(&pid)
            .is_some_and(|group| !group.is_leaving())
    }

    pub(crate) fn is_letting_go(&self) -> bool {
        self.groups
            .values()
            .any(|group| group.is_leaving() && !group.is_empty())
    }

    pub(crate) fn is_stopped(&self, pid: Pid) -> bool {
        self.groups.get(&pid).is_some_and(Group::is_stopped)
    }

    /// Whether [`Self::poll`] has anything to deal with.
    pub(crate) fn has_news(&self) -> bool {
        ptrace::has_any_change()
    }

    /// Threads of which one would move before any traced thread came to wait for the agent.
    pub(crate) fn threads_to_watch(&self) -> Vec<Thread> {
        let each = self.groups.iter().flat_map(|(&pid, group)| {
            let count = if self.is_stopped(pid) { 1 } else { usize::MAX };
            group.running().take(count)
        });
        each.collect()
    }

    pub(in crate::hold) fn breakpoints(&mut self, pid: Pid) -> Box<dyn Traps> {
        let breakpoints = Arc::<Breakpoints>::default();
        for thread in self.groups.get(&pid).into_iter().flat_map(Group::running) {
            breakpoints.add_thread(thread);
        }
        self.breakpoints.insert(pid, breakpoints.clone());
        Box::new(Armed(breakpoints))
    }

    /// Reports an exec before the kernel decides on its privileges, and a leak check before it
    /// begins, with no need of a site.
    pub(crate) fn trace_system_calls(&mut self, pid: Pid, tracing: SyscallTracing) {
        let Some(group) = self.groups.get_mut(&pid) else {
            return;
        };
        if !group.stops_at_system_calls() {
            group.running().for_each(ptrace::interrupt);
        }
        group.trace_system_calls(tracing);
    }

    /// The process is followed no more.
    pub(crate) fn forget(&mut self, pid: Pid) {
        self.breakpoints.remove(&pid);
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

    /// Resumes threads as their holds are released or run out. Returns a process as soon as a worker
    /// waits for all its threads to stop.
    pub(crate) async fn resume_in_time(&mut self) -> Pid {
        loop {
            self.waits.interrupt_due();
            while let Some(stop) = self.stops.take_overdue() {
                self.end_hold(&stop);
            }
            self.end_pauses(Pauses::end_overdue);
            let deadlines = [
                self.stops.next_deadline(),
                self.waits.next_deadline(),
                self.pauses.next_deadline(),
            ];
            let deadline = deadlines.into_iter().flatten().min();
            tokio::select! {
                stop = self.stops.take_released() => self.end_hold(&stop),
                message = self.pauses.next_message() => if let Some(pid) = self.on_pause_message(message) {
                    return pid;
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    /// A thread that was killed meanwhile must not be resumed from its exit stop.
    fn end_hold(&mut self, stop: &Stop) {
        self.births.note_free(stop.thread);
        if !ptrace::has_moved(stop.thread) {
            self.resume(stop.thread, stop.signal);
        }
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
                return group
                    .note_stopped(thread)
                    .then_some((pid, Traced::Stopped(signal)));
            }
            Change::Cloned => {
                let is_fork = self.expect_child_of(thread, pid);
                if !(is_fork && self.births.hold_back(pid, || self.stops.hold(thread, 0))) {
                    self.resume(thread, 0);
                }
            }
            Change::Vforked => return self.vforked(thread, pid),
            Change::Exec => return self.exec(thread, pid),
            Change::Exiting => return self.exiting(thread, pid),
            _ => self.resume(thread, 0),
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
            None if Thread(parent).path(&format!("task/{}", child.0)).exists() => {
                self.add(child, parent);
                return false;
            }
            None if ptrace::is_awaited(child) => self.births.expect(child, parent),
            // It has come and gone.
            None if ptrace::has_made_thread(thread) => return false,
            None => {}
        }
        self.group(parent).note_fork();
        true
    }

    /// Whether a process has been forked that has yet to be reported.
    pub(crate) fn expects_birth(&self) -> bool {
        self.births.are_expected()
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
                let hold = (self.stops).hold_birth(thread, Gathering::of_one(&registers));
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
        let hold = self.stops.hold(thread, 0);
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
            return Some((pid, Traced::Call(call, self.stops.hold(thread, signal))));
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
        self.at_site(thread, pid, call, 0)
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
        Some((pid, Traced::Call(call(kind, &registers), hold)))
    }

    pub(crate) fn pauser(&self) -> Pauser {
        self.pauses.pauser()
    }

    /// Holds every thread of a traced process. One that is in the kernel now runs none of the
    /// process's code any more, and the others stop within microseconds.
    pub(crate) fn hold_all(&mut self, pid: Pid, deadline: Instant) -> Hold {
        self.pauses
            .hold_all(pid, unheld(&self.groups, &self.stops, pid), deadline)
    }

    /// Whether a worker waits for the threads of this process to stop.
    pub(crate) fn is_pausing(&self, pid: Pid) -> bool {
        self.pauses.is_awaited(pid)
    }

    /// Returns the process, if a worker now waits for its threads to stop.
    fn on_pause_message(&mut self, message: Message) -> Option<Pid> {
        match message {
            Message::Begin(pid, spared, reply) if self.is_keeping(pid) => {
                self.pauses
                    .begin(pid, unheld(&self.groups, &self.stops, pid), spared, reply);
                self.answer_pauses();
                return self.is_pausing(pid).then_some(pid);
            }
            Message::Begin(..) => {}
            Message::End(pid, lasts) => self.end_pauses(|it| it.end_one(pid, &lasts)),
        }
        None
    }

    fn answer_pauses(&mut self) {
        for pid in self.pauses.all_awaited() {
            match self.groups.get(&pid) {
                Some(group) => {
                    self.pauses
                        .answer(pid, group, unheld(&self.groups, &self.stops, pid));
                }
                None => self.end_pauses(|it| it.end_all(pid)),
            }
        }
    }

    fn end_pauses(&mut self, end: impl FnOnce(&mut Pauses) -> Unparked) {
        for (pid, thread, how) in end(&mut self.pauses) {
            match how {
                _ if ptrace::has_moved(thread) => {}
                Parked::InGroupStop if self.is_keeping(pid) => ptrace::listen(thread),
                _ => self.resume(thread, 0),
            }
        }
    }

    fn add(&mut self, thread: Thread, pid: Pid) -> &mut Group {
        self.process_of.insert(thread, pid);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.add_thread(thread);
        }
        let group = self.groups.entry(pid).or_default();
        group.add(thread);
        group
    }

    fn group(&mut self, pid: Pid) -> &mut Group {
        self.groups.entry(pid).or_default()
    }

    /// The thread will run no more, or not under the tracer.
    fn retire(&mut self, thread: Thread, pid: Pid) {
        self.waits.forget(thread);
        self.deferred.remove(&thread);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.remove_thread(thread);
        }
        if let Some(last) = self.groups.get_mut(&pid).and_then(|it| it.remove(thread)) {
            self.resume(last, 0);
        }
    }

    fn resume(&mut self, thread: Thread, signal: i32) {
        let pid = self.process_of.get(&thread).copied().unwrap_or(thread.0);
        let Some(group) = self.groups.get_mut(&pid) else {
            return ptrace::detach(thread, signal);
        };
        if self.pauses.has(pid) && group.has(thread) {
            // A signal that waits with its thread would be lost if the agent were killed.
            match signal {
                0 => _ = self.pauses.park(thread, pid, Parked::Running),
                _ => ptrace::resume_briefly(thread, signal),
            }
        } else if group.keeps_for_last(thread) {
            // It stays at its stop.
        } else if group.is_leaving() && !self.deferred.contains_key(&thread) {
            self.retire(thread, pid);
            self.process_of.remove(&thread);
            ptrace::detach(thread, signal);
            if self.group(pid).is_empty() {
                self.groups.remove(&pid);
            }
        } else if group.stops_at_system_calls() || self.waits.has(thread) {
            ptrace::resume_to_call(thread, signal);
        } else {
            ptrace::resume(thread, signal);
        }
    }
}

/// The threads of a process that no hold keeps stopped.
fn unheld(groups: &HashMap<Pid, Group>, stops: &Stops, pid: Pid) -> impl Threads {
    let threads = groups.get(&pid).into_iter().flat_map(Group::running);
    threads.filter(|&thread| !stops.holds(thread))
}
