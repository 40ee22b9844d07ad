//! Taking threads on and letting them go, as the supervisor asks.

use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::Instant;

use super::group::{Group, SyscallTracing};
use super::ptrace;
use super::seizing::{seize_one, seize_threads};
use super::state::Tracer;
use crate::hold::Traps;
use crate::hold::breakpoints::{Armed, Breakpoints};
use crate::process::{AccessError, Process, Thread};

/// How long the seizing of a process may wait for its exec. All other targets wait meanwhile.
const LONGEST_SEIZING: Duration = Duration::from_secs(5);

impl Tracer {
    /// Traces every thread of `process`, and stops none.
    pub(crate) fn seize(&mut self, process: &Process) -> Result<(), AccessError> {
        let pid = process.pid();
        // Its pid may be another's by now.
        if process.has_ended() {
            return Err(AccessError::NoProcess(pid));
        }
        if let Some(group) = self.groups.get_mut(&pid) {
            group.stay();
            group.reach.keep_all();
        }
        let began = Instant::now();
        let seized = loop {
            let seized = seize_threads(process, |thread| _ = self.add(thread, pid));
            let is_in_exec = matches!(seized, Err(AccessError::InExec(_)));
            self.drop_ended_threads(pid, is_in_exec);
            if !is_in_exec || began.elapsed() > LONGEST_SEIZING {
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

    /// From now on each other thread is detached when it stops for nothing. Probes must then lead to
    /// [`Self::keep_for_call`].
    pub(crate) fn keep_leader_alone(&mut self, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&pid).filter(|it| it.has(Thread(pid))) {
            group.keep_leader_alone();
        }
    }

    /// Traces a thread that waits in a probe, and is about to make a process, call exec or exit.
    pub(crate) fn keep_for_call(&mut self, process: &Process, thread: Thread) {
        let pid = process.pid();
        if !self.process_of.contains_key(&thread) && seize_one(process, thread) {
            self.add(thread, pid);
        }
        if let Some(group) = self.groups.get_mut(&pid).filter(|it| it.has(thread)) {
            group.reach.keep_for_call(thread);
        }
    }

    /// Undoes [`Self::keep_leader_alone`]. It fails only in an exec or for a thread that a debugger has,
    /// and what such a thread does unseen is reported.
    pub(crate) fn keep_all_threads(&mut self, process: &Process) {
        let pid = process.pid();
        let Some(group) = self.groups.get_mut(&pid).filter(|it| !it.is_leaving()) else {
            return;
        };
        let was_alone = group.reach.is_leader_alone();
        group.reach.keep_all();
        if was_alone && !process.has_ended() {
            let _ = seize_threads(process, |thread| {
                // One that is past its exit stop is still on the list.
                if !self.process_of.contains_key(&thread) {
                    self.add(thread, pid);
                }
            });
        }
    }

    pub(super) fn keep_all_threads_of(&mut self, pid: Pid) {
        if self.keeps_leader_alone(pid)
            && let Ok(process) = Process::open(pid)
        {
            self.keep_all_threads(&process);
        }
    }

    /// Stops tracing a process. Each thread is interrupted, since only a stopped one can be detached.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&pid) {
            group.leave();
            group.running().for_each(ptrace::interrupt);
            // An exec in an untraced thread takes the leader's place, and nothing tells of that.
            if group.reach.has_untraced() && !group.has(Thread(pid)) {
                self.process_of.remove(&Thread(pid));
            }
        }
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
}
