//! Handing what happens to each process to its worker.

use std::sync::Arc;

use nix::sys::signalfd::siginfo;
use nix::unistd::Pid;

use super::job_control::{JobControl, Targets};
use super::readings::Token;
use super::schedule::{Due, Queue};
use super::state::Supervisor;
use super::worker::{Outcome, Report, Worker};
use crate::follow::{Job, Request, Tracing};
use crate::format::End;
use crate::hold::{Hold, ProcessKey, SiteKind, SyscallTracing, Traced, Trapped, thread_in_probe};
use crate::process::Process;

/// What a front end must know of.
pub(crate) enum Notification {
    /// A signal to the agent.
    Signal(siginfo),
    /// Nothing of this process, which the front end has named, can be missed any more.
    Attached(Pid),
    /// The answer to [`Supervisor::check_in`].
    CheckedIn(Pid),
    /// A followed process or a child of the agent is gone.
    Ended(Pid, End),
    /// A process is followed no more, and its files have gone to the store.
    Finished(Pid, Outcome),
}

impl Supervisor {
    /// Asks a process's follower to answer, with `CheckedIn` or else `Finished`, once it has done
    /// what it was doing. `hold` waits for that. Returns false if the process is not followed.
    pub(crate) fn check_in(&mut self, pid: Pid, hold: Option<&Hold>) -> bool {
        let Some(worker) = self.workers.of(pid) else {
            return false;
        };
        if let Some(hold) = hold {
            self.stalls.watch(hold, worker.process());
        }
        worker.check_in();
        if self.tracer.is_pausing(pid) {
            self.on_pausing(pid);
        }
        true
    }

    /// Takes a last reading of a process, and leaves it running. [`Notification::Finished`] follows.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        self.hear_probes();
        if let Some(worker) = self.workers.of(pid) {
            worker.finish(None);
        }
    }

    /// Takes a last reading of every process, and follows no new one.
    pub(crate) fn leave_all(&mut self) {
        self.is_leaving = true;
        self.hear_probes();
        self.workers.all().for_each(|worker| worker.finish(None));
    }

    /// Works until there is something to tell. Nothing is lost if the future is dropped.
    pub(crate) async fn next(&mut self) -> Notification {
        loop {
            let notification = tokio::select! {
                biased;
                (key, trapped) = self.mechanisms.next_probe() => self.on_trapped(key, trapped),
                signal = self.signals.next() => self.on_signal(signal),
                () = self.job_control.next_look() => self.advance_suspension(),
                (key, report) = self.workers.next_report() => self.on_report(key, report),
                due = self.schedule.next(|| self.context.store().keeps_up()) => self.on_due(due),
                token = self.requests.next() => self.read_all(Some(&token)),
                stall = self.stalls.next() => {
                    stall.resolve(&mut self.tracer);
                    None
                }
                () = self.flushes.serve_next() => None,
                pid = self.tracer.resume_in_time() => self.on_pausing(pid),
                () = tokio::task::consume_budget(), if self.is_tracer_ready => self.poll_tracer(),
            };
            if let Some(notification) = notification {
                return notification;
            }
        }
    }

    fn on_trapped(&mut self, key: ProcessKey, trapped: Trapped) -> Option<Notification> {
        let worker = self.workers.get(key)?;
        let Trapped::Held(call, hold) = trapped else {
            worker.give(Job::AfterRemoval);
            return None;
        };
        if call.kind == SiteKind::LeakCheck {
            (self.tracer).trace_system_calls(worker.process().pid(), SyscallTracing::ForGood);
        }
        if call.kind.needs_tracer()
            && self.tracer.may_have_untraced(worker.process().pid())
            && let Some(thread) = thread_in_probe(&hold, worker.process())
        {
            self.tracer.keep_for_call(worker.process(), thread);
        }
        if matches!(call.kind, SiteKind::Spawn | SiteKind::Clone) {
            return None;
        }
        self.stalls.watch(&hold, worker.process());
        worker.give(Job::Call(call, hold));
        None
    }

    /// A probe that gave up has let its thread go on, and must be heard of before what came next.
    fn hear_probes(&mut self) {
        while let Some((key, trapped)) = self.mechanisms.try_next_probe() {
            self.on_trapped(key, trapped);
        }
    }

    /// A thread that waits in the kernel for the follower's answer would never stop for its pause.
    fn on_pausing(&self, pid: Pid) -> Option<Notification> {
        self.workers.of(pid)?.check_in_now();
        None
    }

    fn job_control(&mut self) -> (&mut JobControl, Targets<'_>) {
        let targets = Targets {
            workers: &mut self.workers,
            tracer: &mut self.tracer,
            mechanisms: &mut self.mechanisms,
            flushes: &self.flushes,
        };
        (&mut self.job_control, targets)
    }

    fn on_signal(&mut self, signal: siginfo) -> Option<Notification> {
        if signal.ssi_signo as i32 == libc::SIGCHLD {
            self.is_tracer_ready = true;
            return None;
        }
        let (job_control, targets) = self.job_control();
        (job_control.on_signal(&signal, targets)).then_some(Notification::Signal(signal))
    }

    fn advance_suspension(&mut self) -> Option<Notification> {
        let store = self.context.store().clone();
        let (job_control, targets) = self.job_control();
        let mut born = job_control.advance(targets, &store);
        while let Some(pid) = born.pop() {
            if Process::open(pid)
                .and_then(|child| self.follow(child, true, Job::Attach))
                .is_ok()
            {
                born.extend(self.workers.of(pid)?.process().children());
            }
        }
        None
    }

    /// Unless somebody waits for the readings, a process that is behind is passed over.
    fn read_all(&mut self, token: Option<&Token>) -> Option<Notification> {
        for worker in (self.workers.all()).filter(|worker| token.is_some() || !worker.is_behind()) {
            let queue = match self.context.evicts_readings(self.workers.is_traced(worker)) {
                true => Queue::ReadingToEvict,
                false => Queue::Reading,
            };
            self.schedule.add(queue, worker.key());
            (self.requests.tokens).extend(token.map(|token| (worker.key(), token.clone())));
        }
        None
    }

    fn on_due(&mut self, due: Due) -> Option<Notification> {
        let Due::Turn(queue, turn) = due else {
            return self.read_all(None);
        };
        self.hear_probes();
        let token = match queue {
            Queue::Publishing | Queue::PublishingSoon => None,
            Queue::Reading | Queue::ReadingToEvict => self.requests.tokens.remove(&turn.key),
        };
        match self.workers.get(turn.key) {
            Some(worker) => {
                let is_awaited = turn.is_awaited || token.is_some();
                let when_done = is_awaited.then_some(Report::TurnOver(queue, token));
                worker.give_and_report(queue.job(), when_done);
            }
            None => self.schedule.end_turn(queue, turn.key),
        }
        None
    }

    fn on_report(&mut self, key: ProcessKey, report: Report) -> Option<Notification> {
        let worker = self.workers.get(key)?.clone();
        let (pid, is_live) = (worker.process().pid(), self.workers.is_live(&worker));
        match report {
            Report::Attached => return Some(Notification::Attached(pid)),
            Report::CheckedIn => return Some(Notification::CheckedIn(pid)),
            Report::TurnOver(queue, _token) => self.schedule.end_turn(queue, key),
            Report::Postponed(queue) => self.schedule.add(queue, key),
            Report::Request(request) if is_live => self.on_request(&worker, request),
            // The tracer reports the agent's children and its own tracees.
            Report::Gone if is_live && !worker.process().is_awaited() => {
                self.hear_probes();
                self.tracer.forget(pid);
                let status = worker.process().exit_status();
                return Some(self.on_end(pid, status.map_or(End::Unknown, End::of_status)));
            }
            Report::Request(_) | Report::Gone => {}
            Report::Finished(outcome) => {
                self.schedule.end_all_turns(key);
                self.workers.remove(&worker);
                if is_live {
                    self.tracer.forget(pid);
                    // The agent's own end detaches every thread without interrupting any.
                    if !self.is_leaving {
                        self.tracer.let_go(pid);
                    }
                }
                return Some(Notification::Finished(pid, outcome));
            }
        }
        None
    }

    fn on_request(&mut self, worker: &Arc<Worker>, request: Request) {
        let pid = worker.process().pid();
        match request {
            Request::LetGo(_hold) => {
                self.tracer.let_go(pid);
                self.workers.await_end(worker);
            }
            Request::Trace => {
                let tracing = self.try_tracing(worker.process()).unwrap_or(Tracing::Off);
                worker.give(Job::SetTracing(tracing));
                if tracing == Tracing::On {
                    self.workers.stop_awaiting_end(worker);
                }
            }
            Request::KeepLeaderAlone => self.tracer.keep_leader_alone(pid),
            Request::KeepAllThreads(_hold) => self.tracer.keep_all_threads(worker.process()),
            Request::TraceSystemCalls(_hold) => {
                self.tracer.keep_all_threads(worker.process());
                self.tracer.trace_system_calls(pid, SyscallTracing::ForGood);
            }
        }
    }

    fn poll_tracer(&mut self) -> Option<Notification> {
        let Some(traced) = self.tracer.poll() else {
            self.is_tracer_ready = false;
            return None;
        };
        let (pid, traced) = traced?;
        self.hear_probes();
        let job = match traced {
            Traced::Born {
                borrows_memory,
                hold,
            } => {
                self.on_birth(pid, borrows_memory, hold);
                return None;
            }
            Traced::Exec { by_leader, hold } => Job::Exec { by_leader, hold },
            Traced::Trapped(trapped) => {
                return self.on_trapped(self.workers.of(pid)?.key(), trapped);
            }
            Traced::LeakCheck(hold) => {
                self.workers.await_end(&self.workers.of(pid)?.clone());
                let has_probes = self.mechanisms.has_probes();
                Job::LeakCheck { has_probes, hold }
            }
            Traced::Stopped(signal) => {
                self.job_control.on_stopped(pid, signal, &self.workers);
                return None;
            }
            Traced::StopsOften if self.mechanisms.prepare_for_untraced_threads() => Job::StopsOften,
            Traced::StopsOften => return None,
            Traced::ForksOften(hold) => Job::ForksOften(hold),
            Traced::LeaderEnding => Job::LeaderEnding,
            Traced::EndedBySibling(hold) => Job::EndedBySibling(hold),
            Traced::Ending(ending) => Job::Ending(ending),
            Traced::LeaderKilled(hold) => Job::Release(hold),
            Traced::Ended(status) => return Some(self.on_end(pid, End::of_status(status))),
        };
        self.workers.of(pid)?.give(job);
        None
    }

    fn on_end(&mut self, pid: Pid, end: End) -> Notification {
        let (job_control, targets) = self.job_control();
        job_control.on_end(pid, targets);
        if let Some(worker) = self.workers.note_end(pid) {
            worker.finish(Some(end));
        }
        Notification::Ended(pid, end)
    }
}
