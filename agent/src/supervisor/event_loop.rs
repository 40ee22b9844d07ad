//! Taking processes on, and handing what happens to each to its worker.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpid};
use tokio::time::Instant;
use tracing::warn;

use super::job_control::{JobControl, Targets};
use super::readings::{Readings, Requests, Token};
use super::schedule::{Due, Queue, Schedule};
use super::signals::Signals;
use super::worker::{Outcome, Report, Worker};
use super::workers::Workers;
use crate::follow::{Admission, Context, Followed, Job, Request, Tracing, Window};
use crate::format::End;
use crate::hold::{
    FlushRequests, Flusher, GpuFlush, Hold, HoldOptions, Mechanism, Mechanisms, ProcessKey,
    SiteKind, Stalls, SyscallTracing, Traced, Tracer, Trapped, thread_in_probe,
    tracing_drops_privileges,
};
use crate::process::{AccessError, Process, Thread};

/// Setting a probe makes the kernel visit every process that maps the file. From this many followed
/// processes on, a further one gets patches, and a daemon reads it only once its turn has come.
const CROWD: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) holds: HoldOptions,
    pub(crate) interval: Option<Duration>,
    pub(crate) gpu_flush: GpuFlush,
}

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

pub(crate) struct Supervisor {
    context: Arc<Context>,
    signals: Signals,
    tracer: Tracer,
    mechanisms: Mechanisms,
    stalls: Stalls,
    flushes: FlushRequests,
    workers: Workers,
    schedule: Schedule,
    requests: Requests,
    job_control: JobControl,
    /// Whether the tracer may have more to report.
    is_tracer_ready: bool,
    is_leaving: bool,
}

impl Supervisor {
    pub(crate) fn new(
        context: Arc<Context>,
        signals: Signals,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        // Each followed process takes a few descriptors.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let mechanisms = Mechanisms::choose(settings.holds)?;
        let mut schedule = Schedule::default();
        schedule.set_interval(settings.interval);
        let (flusher, flushes) = Flusher::new(settings.gpu_flush, settings.holds.hold_timeout);
        context.flush_with(flusher);
        Ok(Self {
            workers: Workers::new(context.clone()),
            context,
            signals,
            tracer: Tracer::new(settings.holds.hold_timeout, mechanisms.has_patches()),
            mechanisms,
            stalls: Stalls::new(settings.holds.hold_timeout),
            flushes,
            schedule,
            requests: Requests::new(),
            job_control: JobControl::default(),
            is_tracer_ready: true,
            is_leaving: false,
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn mechanisms(&self) -> &Mechanisms {
        &self.mechanisms
    }

    pub(crate) fn readings(&self) -> Readings {
        self.requests.readings()
    }

    pub(crate) fn set_interval(&mut self, period: Option<Duration>) {
        self.schedule.set_interval(period);
    }

    /// Only what runs from now on is counted. Call this before any process is followed.
    pub(crate) fn open_window(&self) -> Arc<Window> {
        let window = Arc::new(Window::new(self.tracer.pauser()));
        self.context.count_only(window.clone());
        window
    }

    /// Follows a running process, and what it starts from now on. [`Notification::Attached`] follows.
    pub(crate) fn attach(&mut self, process: Process) -> Result<(), AccessError> {
        self.follow(process, self.mechanisms.options().trace, Job::Attach)
    }

    /// Follows a child of the agent from its exec of one of `candidates` on. It may start once
    /// [`Notification::Attached`] has come.
    pub(crate) fn adopt(
        &mut self,
        child: Process,
        candidates: Vec<PathBuf>,
    ) -> Result<(), AccessError> {
        let pid = child.pid();
        self.follow(
            child,
            self.mechanisms.options().trace,
            Job::AwaitExec(candidates),
        )?;
        self.job_control.set_command(pid);
        self.guard_exec(pid);
        Ok(())
    }

    fn follow(&mut self, process: Process, trace: bool, first: Job) -> Result<(), AccessError> {
        if trace {
            self.tracer.seize(&process)?;
        }
        let tracing = if trace { Tracing::On } else { Tracing::Off };
        (self.start_worker(process, tracing, false)).give_and_report(first, Some(Report::Attached));
        Ok(())
    }

    /// Like [`Self::attach`], for the daemon. A process that a debugger holds is followed with
    /// probes alone.
    pub(crate) fn admit(
        &mut self,
        process: Process,
        wanted: Tracing,
        mut admission: Admission,
    ) -> Result<(), AccessError> {
        // Probes that are slow to link would hold up every other process meanwhile.
        let traces_now = match wanted {
            Tracing::OnceInstrumented => self.mechanisms.main() != Mechanism::Probes,
            wanted => wanted == Tracing::On,
        };
        let tracing = match wanted {
            _ if traces_now => self.try_tracing(&process)?,
            wanted => wanted,
        };
        let is_young = admission.inode.is_some();
        let mut pause = None;
        // No patch can be written while a thread waits in the kernel, so the tracer takes over.
        if tracing == Tracing::On && is_young && self.mechanisms.has_patches() {
            let deadline = Instant::now() + self.mechanisms.options().hold_timeout;
            pause = Some(self.tracer.hold_all(process.pid(), deadline));
            let has_waited = admission.hold.take().is_some_and(Hold::release);
            admission.hold = pause.clone().filter(|_| has_waited);
            admission.is_starting &= has_waited;
        }
        let is_read_later = tracing == Tracing::On && !is_young && self.is_crowded();
        admission.is_read_later = is_read_later;
        let worker = self.start_worker(process, tracing, is_young);
        if is_read_later {
            self.schedule.add(Queue::ReadingToEvict, worker.key());
        }
        if let Some(hold) = &admission.hold {
            self.stalls.watch(hold, worker.process());
        }
        worker.give_and_report(Job::Admit(admission, pause), Some(Report::Attached));
        Ok(())
    }

    fn try_tracing(&mut self, process: &Process) -> Result<Tracing, AccessError> {
        let is_own_thread = |tid| Thread(getpid()).path(&format!("task/{tid}")).exists();
        match self.tracer.seize(process) {
            // A stalled thread of it is held for a moment, so its follower is to ask again.
            Err(AccessError::Traced { tracer, .. }) if is_own_thread(tracer) => {
                Ok(Tracing::OnceInstrumented)
            }
            Err(AccessError::Traced { pid, name, .. }) => {
                let consequence = match self.mechanisms.has_probes() {
                    true => "it is followed with probes alone",
                    false => "it is read only at intervals, and its end is lost",
                };
                warn!("{name} traces pid {pid}, so {consequence}");
                Ok(Tracing::Off)
            }
            seized => seized.map(|()| Tracing::On),
        }
    }

    /// A process that `is_young` has just started, and may well be about to end.
    fn start_worker(&mut self, process: Process, tracing: Tracing, is_young: bool) -> Arc<Worker> {
        // Linking a probe takes the kernel longer than a young process may live.
        let prefers_patches = is_young || self.is_crowded();
        let tracer = (tracing == Tracing::On).then_some(&mut self.tracer);
        let worker = self.workers.start(process, tracing, |key, process| {
            (self.mechanisms).traps(key, process, prefers_patches, tracer, self.context.files())
        });
        if tracing != Tracing::On {
            self.workers.await_end(&worker);
        }
        worker
    }

    fn is_crowded(&self) -> bool {
        self.workers.count() >= CROWD
    }

    /// For a process in which no site is armed.
    fn guard_exec(&mut self, pid: Pid) {
        if tracing_drops_privileges() {
            self.tracer.trace_system_calls(pid, SyscallTracing::Briefly);
        }
    }

    pub(crate) fn is_following(&self, pid: Pid) -> bool {
        self.workers.of(pid).is_some()
    }

    /// Each comes with its description once its follower has looked at it.
    pub(crate) fn followed(&self) -> impl Iterator<Item = (Pid, Option<Followed>)> {
        (self.workers.live()).map(|worker| (worker.process().pid(), worker.description()))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.workers.is_empty() && (self.is_leaving || !self.tracer.expects_birth())
    }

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
            Traced::Born(hold) => return self.on_birth(pid, false, hold),
            Traced::BornBorrowing(hold) => return self.on_birth(pid, true, hold),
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

    fn on_birth(&mut self, pid: Pid, borrows_memory: bool, hold: Hold) -> Option<Notification> {
        let process = match Process::open(pid) {
            Ok(process) => process,
            Err(cause) => {
                let message = format!("cannot follow a new process: {cause}");
                warn!("{message}");
                self.context.note_gap(|| message);
                self.tracer.let_go(pid);
                return None;
            }
        };
        if self.is_leaving && (borrows_memory || !self.may_have_inherited_patches(&process)) {
            return None;
        }
        let worker = self.start_worker(process, Tracing::On, true);
        match borrows_memory {
            true => worker.give_with_next(Job::Borrow),
            false => worker.give(Job::Born(hold.clone())),
        }
        if self.is_leaving {
            worker.finish_during(hold);
        } else if borrows_memory || self.mechanisms.main() == Mechanism::Tracer {
            self.guard_exec(pid);
        }
        None
    }

    fn may_have_inherited_patches(&self, child: &Process) -> bool {
        let parent = child.leader().stat().map(|stat| Pid::from_raw(stat.ppid));
        self.mechanisms.has_patches() && parent.is_ok_and(|parent| self.is_following(parent))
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
