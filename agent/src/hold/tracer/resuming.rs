//! Beginning pauses, and letting threads go on when their holds and pauses are over.

use std::collections::HashMap;

use nix::unistd::Pid;
use tokio::time::{Instant, sleep_until};

use super::group::Group;
use super::pauses::{Message, Parked, Pauser, Pauses, Position, Stillness, Threads, Unparked};
use super::ptrace;
use super::state::Tracer;
use super::stops::{Stop, Stops};
use crate::hold::Hold;
use crate::process::Thread;

impl Tracer {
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

    pub(crate) fn pauser(&self) -> Pauser {
        self.pauses.pauser()
    }

    /// Holds every thread of a traced process. One that is in the kernel now runs none of the
    /// process's code any more, and the others stop within microseconds.
    pub(crate) fn hold_all(&mut self, pid: Pid, deadline: Instant) -> Hold {
        self.pauses
            .hold_all(pid, unheld(&self.groups, &self.stops, pid), deadline)
    }

    /// For a hold of `thread` in which patches are likely to be written. If there is no other thread,
    /// the worker need not come back to ask for a pause.
    pub(super) fn pause_if_alone(&mut self, thread: Thread, pid: Pid) -> Option<Stillness> {
        let group = self.groups.get(&pid).filter(|it| it.has_only(thread))?;
        let position = Position::of(thread, &ptrace::registers(thread)?);
        Some(self.pauses.of_only_thread(pid, group, position))
    }

    /// Whether a worker waits for the threads of this process to stop.
    pub(crate) fn is_pausing(&self, pid: Pid) -> bool {
        self.pauses.is_awaited(pid)
    }

    /// Returns the process, if a worker now waits for its threads to stop.
    fn on_pause_message(&mut self, message: Message) -> Option<Pid> {
        match message {
            Message::Begin(pid, spared, reply) if self.is_keeping(pid) => {
                self.keep_all_threads_of(pid);
                self.pauses
                    .begin(pid, unheld(&self.groups, &self.stops, pid), spared, reply);
                self.answer_pauses();
                return self.is_pausing(pid).then_some(pid);
            }
            Message::Begin(..) => {}
            Message::PassLinkerSteps(pid, steps) => {
                if let Some(group) = self.groups.get_mut(&pid).filter(|it| !it.is_leaving()) {
                    group.linker_steps = Some(steps);
                }
            }
            Message::End(pid, lasts) => self.end_pauses(|it| it.end_one(pid, &lasts)),
        }
        None
    }

    pub(super) fn answer_pauses(&mut self) {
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
}

/// The threads of a process that no hold keeps stopped.
fn unheld(groups: &HashMap<Pid, Group>, stops: &Stops, pid: Pid) -> impl Threads {
    let threads = groups.get(&pid).into_iter().flat_map(Group::running);
    threads.filter(|&thread| !stops.holds(thread))
}
