//! The traced threads, and how a stopped one goes on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;

use super::births::Births;
use super::group::Group;
use super::pauses::{Parked, Pauses};
use super::ptrace;
use super::reach::AtIdleStop;
use super::stops::Stops;
use super::traced::Traced;
use super::waits::Waits;
use crate::hold::Call;
use crate::hold::breakpoints::Breakpoints;
use crate::process::Thread;

pub(crate) struct Tracer {
    pub(super) groups: HashMap<Pid, Group>,
    pub(super) process_of: HashMap<Thread, Pid>,
    pub(super) births: Births,
    pub(super) stops: Stops,
    pub(super) waits: Waits,
    pub(super) pauses: Pauses,
    /// Otherwise a patch that another agent has left is passed by.
    pub(super) holds_at_patches: bool,
    /// They outlast a process's group, to be set again if it is seized again.
    pub(super) breakpoints: HashMap<Pid, Arc<Breakpoints>>,
    /// Hits whose threads are on their way to the next stop, to be held there.
    pub(super) deferred: HashMap<Thread, Call>,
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

    /// Whether [`Self::keep_for_call`] has anything to do.
    pub(crate) fn may_have_untraced(&self, pid: Pid) -> bool {
        (self.groups.get(&pid)).is_some_and(|it| it.reach.may_have_untraced() && !it.is_leaving())
    }

    pub(super) fn keeps_leader_alone(&self, pid: Pid) -> bool {
        (self.groups.get(&pid)).is_some_and(|it| it.reach.is_leader_alone() && !it.is_leaving())
    }

    /// Threads of which one would move before any traced thread came to wait for the agent.
    pub(crate) fn threads_to_watch(&self) -> Vec<Thread> {
        let each = self.groups.iter().flat_map(|(&pid, group)| {
            let count = if self.is_stopped(pid) { 1 } else { usize::MAX };
            group.running().take(count)
        });
        each.collect()
    }

    /// Whether a process has been forked that has yet to be reported.
    pub(crate) fn expects_birth(&self) -> bool {
        self.births.are_expected()
    }

    /// The process is followed no more.
    pub(crate) fn forget(&mut self, pid: Pid) {
        self.breakpoints.remove(&pid);
    }

    pub(super) fn add(&mut self, thread: Thread, pid: Pid) -> &mut Group {
        self.process_of.insert(thread, pid);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.add_thread(thread);
        }
        let group = self.groups.entry(pid).or_default();
        group.add(thread);
        group
    }

    pub(super) fn group(&mut self, pid: Pid) -> &mut Group {
        self.groups.entry(pid).or_default()
    }

    /// The thread will run no more, or not under the tracer.
    pub(super) fn retire(&mut self, thread: Thread, pid: Pid) {
        self.waits.forget(thread);
        self.deferred.remove(&thread);
        if let Some(breakpoints) = self.breakpoints.get(&pid) {
            breakpoints.remove_thread(thread);
        }
        if let Some(last) = self.groups.get_mut(&pid).and_then(|it| it.remove(thread)) {
            self.resume(last, 0);
        }
    }

    /// For a stop that the agent has no use for.
    pub(super) fn resume_from_idle_stop(
        &mut self,
        thread: Thread,
        pid: Pid,
        signal: i32,
    ) -> Option<(Pid, Traced)> {
        let is_needed = thread.0 == pid || self.pauses.has(pid) || self.waits.has(thread);
        let group = self.groups.get_mut(&pid).filter(|group| {
            !is_needed
                && !group.is_leaving()
                && !group.stops_at_system_calls()
                && group.has(Thread(pid))
        });
        let step = group.map_or(AtIdleStop::Nothing, |it| it.reach.note_idle_stop(thread));
        if step == AtIdleStop::Detach && ptrace::try_detach(thread, signal) {
            self.retire(thread, pid);
            self.process_of.remove(&thread);
            return None;
        }
        self.resume(thread, signal);
        (step == AtIdleStop::Ask).then_some((pid, Traced::StopsOften))
    }

    pub(super) fn resume(&mut self, thread: Thread, signal: i32) {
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
