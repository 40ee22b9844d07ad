//! The traced threads of one process.

use std::collections::HashSet;
use std::sync::Arc;

use libc::user_regs_struct as Registers;

use super::reach::Reach;
use super::signal_places::SignalPlaces;
use super::standstill::{Gathering, position};
use crate::hold::LinkerSteps;
use crate::process::{Address, Thread};

/// For how long a process stops at its system calls. An exec ends either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyscallTracing {
    /// Long enough to see the exec that a [`RawExec`](crate::hold::SiteKind::RawExec) site leads to.
    Momentarily,
    /// Long enough to see the exec that follows a fork.
    Briefly,
    ForGood,
}

/// Two stops a call.
const BRIEF_STOPS: u64 = 2 * 1000;
/// Two stubs may lie on the way, each with a dozen calls of its own.
const MOMENTARY_STOPS: u64 = 2 * 32;
/// Patching a parent costs what patching one child does, and changes its code. Most fork only a few times.
const MANY_COPIES: u64 = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Departure {
    #[default]
    Staying,
    /// Each thread is detached at its next stop.
    Leaving,
    /// The same, but this thread is detached only after the others.
    LeavingWith { last: Thread, is_ready: bool },
}

#[derive(Default)]
pub(super) struct Group {
    /// The threads that have not reached their exit stop.
    running: HashSet<Thread>,
    /// Those of them that are in a group stop.
    stopped: HashSet<Thread>,
    departure: Departure,
    end_was_held: bool,
    /// A thread that another one has ended was held, in case that was for an exec.
    exec_was_held: bool,
    has_forked: bool,
    /// How many children have got a copy of this image.
    copies: u64,
    /// How many more stops at system calls there are to be.
    syscall_stops: u64,
    signalled_at: SignalPlaces,
    /// The last instruction that has faulted.
    fault: Option<(Thread, u64)>,
    cut_short: Arc<Gathering>,
    pub(super) reach: Reach,
    /// For patches.
    pub(super) linker_steps: Option<LinkerSteps>,
}

impl Group {
    pub(super) fn running(&self) -> impl Iterator<Item = Thread> + Clone {
        self.running.iter().copied()
    }

    pub(super) fn has(&self, thread: Thread) -> bool {
        self.running.contains(&thread)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether the process has no other thread, traced or not.
    pub(super) fn has_only(&self, thread: Thread) -> bool {
        self.running.len() == 1
            && self.has(thread)
            && !self.reach.has_untraced()
            && !self.is_leaving()
    }

    pub(super) fn add(&mut self, thread: Thread) {
        self.running.insert(thread);
    }

    /// Returns the thread that has waited to be detached last, if its turn has come.
    pub(super) fn remove(&mut self, thread: Thread) -> Option<Thread> {
        self.running.remove(&thread);
        self.stopped.remove(&thread);
        self.reach.forget(thread);
        if self.end_was_held {
            self.cut_short.await_threads(self.running.len());
        }
        match &mut self.departure {
            Departure::LeavingWith { last, is_ready } if self.running.len() == 1 => {
                std::mem::take(is_ready).then_some(*last)
            }
            _ => None,
        }
    }

    /// After an exec, `thread` is the only one.
    pub(super) fn start_over(&mut self, thread: Thread) {
        self.running = HashSet::from([thread]);
        (self.end_was_held, self.exec_was_held) = (false, false);
        (self.syscall_stops, self.copies) = (0, 0);
        (self.fault, self.cut_short, self.reach) = Default::default();
        (self.signalled_at, self.linker_steps) = (SignalPlaces::after_exec(), None);
    }

    pub(super) fn note_moved(&mut self, thread: Thread) {
        self.stopped.remove(&thread);
    }

    /// Returns whether it is the last to come to a group stop.
    pub(super) fn note_stopped(&mut self, thread: Thread) -> bool {
        self.stopped.insert(thread);
        self.stopped.len() >= self.running.len()
    }

    pub(super) fn is_stopped(&self) -> bool {
        !self.stopped.is_empty() && self.stopped == self.running
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.departure != Departure::Staying
    }

    pub(super) fn leave(&mut self) {
        self.signalled_at.note_gap();
        // It would miss steps, and could be in another image when it is seized again.
        self.linker_steps = None;
        if self.departure == Departure::Staying {
            self.departure = Departure::Leaving;
        }
    }

    pub(super) fn leave_with(&mut self, last: Thread) {
        let is_ready = false;
        self.departure = Departure::LeavingWith { last, is_ready };
    }

    /// One that leaves for another tracer's sake cannot change its mind.
    pub(super) fn stay(&mut self) {
        if self.departure == Departure::Leaving {
            self.departure = Departure::Staying;
        }
    }

    /// Whether a stopped thread must wait until the others are detached. It then comes from
    /// [`Self::remove`].
    pub(super) fn keeps_for_last(&mut self, thread: Thread) -> bool {
        match &mut self.departure {
            Departure::LeavingWith { last, is_ready }
                if *last == thread && self.running.iter().any(|&other| other != thread) =>
            {
                *is_ready = true;
                true
            }
            _ => false,
        }
    }

    /// Whether a thread at its exit stop could be held for the end of the process.
    pub(super) fn may_hold_end(&self) -> bool {
        !self.is_leaving() && !self.end_was_held
    }

    pub(super) fn has_held_end(&self) -> bool {
        !self.is_leaving() && self.end_was_held
    }

    /// Returns where its threads are, and those that have yet to stop will be.
    pub(super) fn note_end_held(&mut self) -> Arc<Gathering> {
        self.end_was_held = true;
        self.cut_short.await_threads(self.running.len());
        self.cut_short.clone()
    }

    pub(super) fn note_fault(&mut self, thread: Thread, registers: &Registers) {
        self.fault = Some((thread, registers.rip));
    }

    /// For a thread that ends, before it is removed. One that ends itself has left all its calls.
    pub(super) fn note_last_position(&mut self, thread: Thread, registers: Option<Registers>) {
        if self.has(thread) && registers.is_none_or(|it| it.orig_rax != libc::SYS_exit as u64) {
            let position = |it: Registers| position(&it, self.fault == Some((thread, it.rip)));
            self.cut_short.add(registers.map(position));
        }
    }

    /// Returns whether it is the first in this image.
    pub(super) fn note_ended_by_sibling(&mut self) -> bool {
        !std::mem::replace(&mut self.exec_was_held, true)
    }

    pub(super) fn keep_leader_alone(&mut self) {
        self.signalled_at.note_gap();
        self.reach.keep_leader_alone(self.running.iter().copied());
    }

    pub(super) fn note_fork(&mut self, thread: Thread) {
        self.reach.note_fork(thread);
        self.has_forked = true;
    }

    /// Returns whether it is time for [`Traced::ForksOften`](super::Traced::ForksOften).
    pub(super) fn note_copy(&mut self) -> bool {
        self.copies += 1;
        self.copies >= MANY_COPIES && self.copies.is_power_of_two()
    }

    pub(super) fn has_forked(&self) -> bool {
        self.has_forked
    }

    pub(super) fn stops_at_system_calls(&self) -> bool {
        self.syscall_stops > 0
    }

    pub(super) fn trace_system_calls(&mut self, tracing: SyscallTracing) {
        self.syscall_stops = self.syscall_stops.max(match tracing {
            SyscallTracing::Momentarily => MOMENTARY_STOPS,
            SyscallTracing::Briefly => BRIEF_STOPS,
            SyscallTracing::ForGood => u64::MAX,
        });
    }

    /// Returns whether this stop is one of those that were asked for.
    pub(super) fn take_syscall_stop(&mut self) -> bool {
        let was_asked = self.stops_at_system_calls();
        self.syscall_stops -= u64::from(was_asked);
        was_asked
    }

    pub(super) fn note_signal_at(&mut self, address: Address) {
        self.signalled_at.note(address);
    }

    pub(super) fn signalled_at(&self) -> &SignalPlaces {
        &self.signalled_at
    }
}
