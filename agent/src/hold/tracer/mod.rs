//! Holds at births and deaths, through ptrace. Every signal is passed on, and in the steady state
//! no system call is stepped through. All of it runs on one thread, as ptrace demands.

mod calls;
mod one_thread;
mod pauses;
mod ptrace;
mod seizing;
mod stops;
mod waits;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Pid, gettid};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::calls::Watch;
pub(super) use self::calls::call_in_stub;
use self::calls::is_at_patch;
pub(super) use self::one_thread::stop_one_thread;
use self::pauses::{Parked, Pauses};
pub(super) use self::pauses::{Pauser, Position, SignalPlaces};
use self::ptrace::Change;
use self::stops::{Stop, Stops};
use self::waits::Waits;
use super::breakpoints::Breakpoints;
use super::{Call, Hold};
use crate::process::Thread;

/// What happened to a process.
pub(crate) enum Traced {
    /// A followed process made this one, which has not run yet.
    Born { borrows_memory: bool, hold: Hold },
    /// It has a new image, which has not run yet.
    Exec { by_leader: bool, hold: Hold },
    /// A thread is at a patch, at a breakpoint, or at a watched system call.
    Call(Call, Hold),
    /// It is about to trace itself, so it is being let go.
    LeakCheck(Hold),
    /// Every thread has stopped for this signal. Children of the agent are reported even if not
    /// traced.
    Stopped(i32),
    /// Its first thread is ending, and others go on.
    LeaderEnding,
    /// No thread will run again, but the memory is still there.
    Ending { by_signal: bool, hold: Hold },
    /// It is gone, with this status. Children of the agent are reported even if not traced.
    Ended(i32),
}

#[derive(Default)]
struct Group {
    /// The threads that have not reached their exit stop.
    running: HashSet<Thread>,
    end_was_held: bool,
    /// Each thread is detached at its next stop.
    leaving: bool,
    /// A thread that is detached only after the others.
    leaves_last: Option<Thread>,
    last_is_ready: bool,
    /// The threads that are in a group stop.
    stopped: HashSet<Thread>,
    /// How many more stops at system calls there are to be.
    watched_stops: u64,
    signalled_at: SignalPlaces,
}

pub(crate) struct Tracer {
    groups: HashMap<Pid, Group>,
    process_of: HashMap<Thread, Pid>,
    unborn: HashSet<Thread>,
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
            unborn: HashSet::new(),
            stops: Stops::new(hold_timeout),
            waits: Waits::default(),
            pauses: Pauses::new(hold_timeout),
            holds_at_patches,
            breakpoints: HashMap::new(),
            deferred: HashMap::new(),
        }
    }

    /// The process is followed no more.
    pub(crate) fn forget(&mut self, pid: Pid) {
        self.breakpoints.remove(&pid);
    }

    /// Deals with one change, if there is one, and tells what the collector must know of it.
    pub(crate) fn poll(&mut self) -> Option<Option<(Pid, Traced)>> {
        let (thread, change) = ptrace::next_change()?;
        let traced = self.handle(thread, change);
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
            self.end_overdue_pauses();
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
        if !ptrace::has_moved(stop.thread) {
            self.resume(stop.thread, stop.signal);
        }
    }

    fn handle(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        self.stops.forget(thread);
        self.pauses.forget(thread);
        self.unborn.remove(&thread);
        if let Change::Gone(status) = change {
            return self.bury(thread, status);
        }
        let Some(&pid) = self.process_of.get(&thread) else {
            return self.welcome(thread, change);
        };
        // A thread that stayed behind when its process was let go.
        let group = self.groups.entry(pid).or_insert_with(|| Group {
            leaving: true,
            ..Group::default()
        });
        group.stopped.remove(&thread);
        match change {
            Change::Signal(_) | Change::Breakpoint | Change::Trap => {
                return self.interrupted(thread, pid, change);
            }
            Change::SystemCall => return self.at_system_call(thread, pid),
            Change::GroupStop(signal) if !group.leaving => {
                if !self.pauses.park(thread, pid, Parked::InGroupStop) {
                    ptrace::listen(thread);
                }
                self.waits.note_group_stop(thread);
                group.stopped.insert(thread);
                let is_last = group.stopped.len() >= group.running.len();
                return is_last.then_some((pid, Traced::Stopped(signal)));
            }
            Change::Cloned => {
                self.expect_child_of(thread, pid);
                self.resume(thread, 0);
            }
            Change::Vforked => return self.vforked(thread, pid),
            Change::Exec => return self.exec(thread, pid),
            Change::Exiting => return self.exiting(thread, pid),
            _ => self.resume(thread, 0),
        }
        None
    }

    /// Known before its parent goes on, a new thread keeps its process from seeming to end, and a
    /// new process its family.
    fn expect_child_of(&mut self, thread: Thread, parent: Pid) {
        let Some(child) = ptrace::event_message(thread).map(Pid::from_raw).map(Thread) else {
            return;
        };
        if self.process_of.contains_key(&child) || self.groups[&parent].leaving {
            return;
        }
        if Thread(parent).path(&format!("task/{}", child.0)).exists() {
            self.add(child, parent);
        } else if child
            .status()
            .is_ok_and(|status| status.tracerpid == gettid().as_raw())
        {
            self.unborn.insert(child);
        }
    }

    /// Whether a process has been forked that has yet to be reported.
    pub(crate) fn expects_birth(&self) -> bool {
        !self.unborn.is_empty()
    }

    /// The first sight of a thread or a process, which may come before its parent's report of it.
    fn welcome(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        let status = thread.status().ok()?;
        if status.tracerpid != gettid().as_raw() {
            let Change::GroupStop(signal) = change else {
                return None;
            };
            return Some((thread.0, Traced::Stopped(signal)));
        }
        let pid = Pid::from_raw(status.tgid);
        // A stub's thread only ends. In a pause it would keep the one that waits for it from stopping.
        if pid != thread.0 && ptrace::registers(thread).is_some_and(|it| is_at_patch(&it)) {
            ptrace::detach(thread, 0);
            return None;
        }
        let is_new_process = pid == thread.0 && !self.groups.contains_key(&pid);
        let is_orphaned = !is_new_process && !self.groups.contains_key(&pid);
        self.add(thread, pid).leaving |= is_orphaned;
        match ptrace::borrows_memory(thread) {
            Ok(borrows_memory)
                if is_new_process && matches!(change, Change::Trap | Change::GroupStop(_)) =>
            {
                let hold = self.stops.hold(thread, 0);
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
                self.group(pid).leaving |= is_new_process && change != Change::Exiting;
                self.handle(thread, change)
            }
        }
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
        group.running = HashSet::from([thread]);
        group.end_was_held = false;
        group.watched_stops = 0;
        group.signalled_at = SignalPlaces::default();
        if group.leaving {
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
        self.retire(thread, pid);
        let group = self.group(pid);
        if group.leaving || group.end_was_held {
            self.resume(thread, 0);
            return None;
        }
        let by_signal = ptrace::is_killed(thread);
        if by_signal || group.running.is_empty() || ptrace::ends_process(thread) {
            group.end_was_held = true;
            let hold = self.stops.hold(thread, 0);
            return Some((pid, Traced::Ending { by_signal, hold }));
        }
        self.resume(thread, 0);
        (thread.0 == pid).then_some((pid, Traced::LeaderEnding))
    }

    fn bury(&mut self, thread: Thread, status: i32) -> Option<(Pid, Traced)> {
        let pid = self.process_of.remove(&thread).unwrap_or(thread.0);
        self.retire(thread, pid);
        if let Some(group) = self.groups.get_mut(&pid) {
            // A leader is reported last, unless it had ended before the agent came.
            let is_last = group.running.is_empty() && !self.process_of.contains_key(&Thread(pid));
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

    fn add(&mut self, thread: Thread, pid: Pid) -> &mut Group {
        self.process_of.insert(thread, pid);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.add_thread(thread);
        }
        let group = self.groups.entry(pid).or_default();
        group.running.insert(thread);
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
        let Some(group) = self.groups.get_mut(&pid) else {
            return;
        };
        group.running.remove(&thread);
        group.stopped.remove(&thread);
        if group.running.len() == 1
            && std::mem::take(&mut group.last_is_ready)
            && let Some(last) = group.leaves_last
        {
            self.resume(last, 0);
        }
    }

    fn resume(&mut self, thread: Thread, signal: i32) {
        let pid = self.process_of.get(&thread).copied().unwrap_or(thread.0);
        let Some(group) = self.groups.get_mut(&pid) else {
            return ptrace::detach(thread, signal);
        };
        if self.pauses.has(pid) && group.running.contains(&thread) {
            // A signal that waits with its thread would be lost if the agent were killed.
            match signal {
                0 => _ = self.pauses.park(thread, pid, Parked::Running),
                _ => ptrace::resume_briefly(thread, signal),
            }
        } else if group.leaves_last == Some(thread)
            && group.running.iter().any(|&other| other != thread)
        {
            group.last_is_ready = true;
        } else if group.leaving && !self.deferred.contains_key(&thread) {
            self.retire(thread, pid);
            self.process_of.remove(&thread);
            ptrace::detach(thread, signal);
            if self.group(pid).running.is_empty() {
                self.groups.remove(&pid);
            }
        } else if group.watched_stops > 0 || self.waits.has(thread) {
            ptrace::resume_to_call(thread, signal);
        } else {
            ptrace::resume(thread, signal);
        }
    }
}
