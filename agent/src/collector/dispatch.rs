//! The loop that takes holds from the probes and the tracer, and hands each to its process's
//! worker. It touches no disk and no target's memory, so it is always free to release a thread.

use std::collections::HashMap;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signalfd::siginfo;
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tracing::warn;

use super::chores::{Chore, Turn, Turns};
use super::follower::Job;
use super::suspension::{Suspension, next_look};
use super::worker::{Order, Report, Worker};
use super::{Context, Signals};
use crate::hold::{
    Call, Choice, Hold, Mechanism, Probes, ProcessKey, SiteKind, Stalls, Traced, Tracer, Watch,
    Wishes, tracing_drops_privileges,
};
use crate::process::{AccessError, Process};
use crate::store::{End, Manifest};

/// How long the file of an unloaded module may wait for those of others.
const PUBLISH_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) holds: Wishes,
    pub(crate) interval: Option<Duration>,
}

/// What a front end must know of.
pub(crate) enum Happening {
    /// A signal to the agent.
    Signal(siginfo),
    /// Nothing of this process, which was attached or adopted, can be missed any more.
    Met(Pid),
    /// The answer to [`Collector::check_in`].
    CheckedIn(Pid),
    /// A followed process or a child of the agent is gone.
    Ended(Pid, End),
    /// A process is followed no more, and its files have gone to the store.
    Finished(Pid, anyhow::Result<Option<Box<Manifest>>>),
}

pub(crate) struct Collector {
    pub(super) context: Arc<Context>,
    signals: Signals,
    pub(super) settings: Settings,
    pub(super) tracer: Tracer,
    /// Whether the tracer may have more to report.
    pub(super) is_tracer_ready: bool,
    /// The child that the agent started, until it ends.
    pub(super) command: Option<Pid>,
    pub(super) suspension: Option<Suspension>,
    pub(super) waker_pid: Option<u32>,
    pub(super) choice: Choice,
    pub(super) stalls: Stalls,
    ticks: Option<Interval>,
    /// Those whose followers have postponed publishing.
    postponed: Turns,
    /// Those that have yet to be read for the last tick.
    unread: Turns,
    /// The same, where a reading leaves the memory once it is written.
    unread_parked: Turns,
    pub(super) workers: HashMap<ProcessKey, Arc<Worker>>,
    /// The processes that have not ended.
    pub(super) key_of: HashMap<Pid, ProcessKey>,
    pub(super) end_watchers: HashMap<ProcessKey, AbortHandle>,
    next_key: u64,
    pub(super) report: UnboundedSender<Report>,
    reports: UnboundedReceiver<Report>,
    is_leaving: bool,
}

impl Collector {
    pub(crate) fn new(
        context: Arc<Context>,
        signals: Signals,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        // Each followed process takes a few descriptors.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let choice = Choice::make(settings.holds)?;
        let (report, reports) = unbounded_channel();
        let mut collector = Self {
            context,
            signals,
            tracer: Tracer::new(settings.holds.hold_timeout, choice.has_patches()),
            is_tracer_ready: true,
            command: None,
            suspension: None,
            waker_pid: None,
            settings,
            choice,
            end_watchers: HashMap::new(),
            stalls: Stalls::new(settings.holds.hold_timeout),
            ticks: None,
            postponed: Turns::default(),
            unread: Turns::default(),
            unread_parked: Turns::default(),
            workers: HashMap::new(),
            key_of: HashMap::new(),
            next_key: 0,
            report,
            reports,
            is_leaving: false,
        };
        collector.set_interval(settings.interval);
        Ok(collector)
    }

    pub(crate) fn set_interval(&mut self, period: Option<Duration>) {
        self.ticks = period.map(|period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
    }

    /// Follows a running process, and what it starts from now on. [`Happening::Met`] follows.
    pub(crate) fn attach(&mut self, process: Process) -> Result<(), AccessError> {
        self.attach_with(process, self.settings.holds.trace)
    }

    /// The same, with or without the tracer whatever the settings say. Without, it needs probes.
    pub(crate) fn attach_with(&mut self, process: Process, trace: bool) -> Result<(), AccessError> {
        self.follow(process, trace, Order::Meet)
    }

    /// Follows a child of the agent from its exec of one of `candidates` on. It may start once
    /// [`Happening::Met`] has come.
    pub(crate) fn adopt(
        &mut self,
        child: Process,
        candidates: Vec<PathBuf>,
    ) -> Result<(), AccessError> {
        let pid = child.pid();
        self.follow(
            child,
            self.settings.holds.trace,
            Order::AwaitExec(candidates),
        )?;
        self.command = Some(pid);
        self.guard_exec(pid);
        Ok(())
    }

    fn follow(&mut self, process: Process, trace: bool, first: Order) -> Result<(), AccessError> {
        let pid = process.pid();
        if trace {
            self.tracer.seize(&process)?;
        }
        self.hire(process, trace, false).post(first);
        if !trace {
            self.watch_for_end(self.key_of[&pid]);
        }
        Ok(())
    }

    /// For a process in which no site is armed.
    fn guard_exec(&mut self, pid: Pid) {
        if tracing_drops_privileges() {
            self.tracer.watch_system_calls(pid, Watch::Briefly);
        }
    }

    /// A process that `is_young` has just started, and may well be about to end.
    pub(super) fn hire(
        &mut self,
        process: Process,
        is_traced: bool,
        is_young: bool,
    ) -> &Arc<Worker> {
        let (key, process) = (ProcessKey(self.next_key), Arc::new(process));
        self.next_key += 1;
        self.key_of.insert(process.pid(), key);
        let tracer = is_traced.then_some(&mut self.tracer);
        let traps = (self.choice).traps(key, &process, is_young, tracer, &self.context.files);
        let worker = Worker::new(
            key,
            process,
            traps,
            is_traced,
            self.context.clone(),
            self.report.clone(),
        );
        self.workers.entry(key).or_insert(worker)
    }

    pub(crate) fn is_following(&self, pid: Pid) -> bool {
        self.key_of.contains_key(&pid)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.workers.is_empty() && (self.is_leaving || !self.tracer.expects_birth())
    }

    /// Takes a last reading of every process, and follows no new one.
    pub(crate) fn leave_all(&mut self) {
        self.is_leaving = true;
        self.workers
            .values()
            .for_each(|worker| worker.post(Order::Finish(None)));
    }

    /// Works until there is something to tell. Nothing is lost if the future is dropped.
    pub(crate) async fn next(&mut self) -> Happening {
        loop {
            let happening = tokio::select! {
                biased;
                arrived = next_arrival(&mut self.choice.probes) => self.on_call(arrived),
                signal = self.signals.next() => self.on_signal(signal),
                () = next_look(&self.suspension) => self.advance_suspension(),
                Some(report) = self.reports.recv() => self.on_report(report),
                () = next_tick(&mut self.ticks) => self.on_tick(),
                turn = self.postponed.next(|| true) => self.give(turn, Chore::Publish),
                turn = self.unread.next(|| true) => self.give(turn, Chore::Read),
                // These would pile up in memory if they came faster than they are written.
                turn = self.unread_parked.next(|| self.context.store.keeps_up()) => self.give(turn, Chore::ReadParked),
                stall = self.stalls.next() => stall.resolve(&mut self.tracer).and(None),
                pid = self.tracer.resume_in_time() => self.on_pausing(pid),
                () = tokio::task::consume_budget(), if self.is_tracer_ready => self.poll_tracer(),
            };
            if let Some(happening) = happening {
                return happening;
            }
        }
    }

    fn on_call(&mut self, (key, call, hold): (ProcessKey, Call, Hold)) -> Option<Happening> {
        let worker = self.workers.get(&key)?;
        if call.kind == SiteKind::LeakCheck {
            self.tracer
                .watch_system_calls(worker.process.pid(), Watch::ForGood);
        }
        self.stalls.watch(&hold, &worker.process);
        worker.post(Order::Do(Job::Call(call, hold)));
        None
    }

    fn give(&mut self, turn: Turn, chore: Chore) -> Option<Happening> {
        match self.workers.get(&turn.key) {
            Some(worker) => worker.post(Order::Chore(chore, turn)),
            None => self.turns_at(chore).end(turn.key),
        }
        None
    }

    fn turns_at(&mut self, chore: Chore) -> &mut Turns {
        match chore {
            Chore::Publish => &mut self.postponed,
            Chore::Read => &mut self.unread,
            Chore::ReadParked => &mut self.unread_parked,
        }
    }

    fn on_tick(&mut self) -> Option<Happening> {
        for (&key, _) in self.workers.iter().filter(|(_, it)| !it.is_behind()) {
            let is_traced = !self.end_watchers.contains_key(&key);
            match self.context.parks_readings(is_traced) {
                true => self.unread_parked.add(key, Duration::ZERO),
                false => self.unread.add(key, Duration::ZERO),
            }
        }
        None
    }

    fn on_report(&mut self, report: Report) -> Option<Happening> {
        match report {
            Report::Met(key) => Some(Happening::Met(self.workers.get(&key)?.process.pid())),
            Report::CheckedIn(key) => {
                Some(Happening::CheckedIn(self.workers.get(&key)?.process.pid()))
            }
            Report::Request(key, request) => {
                self.on_request(key, request);
                None
            }
            Report::Postponed(key) => {
                self.postponed.add(key, PUBLISH_WITHIN);
                None
            }
            Report::Done(key, chore) => {
                self.turns_at(chore).end(key);
                None
            }
            Report::Gone(key) => self.on_gone(key),
            Report::Finished(key, result) => {
                for chore in Chore::ALL {
                    self.turns_at(chore).end(key);
                }
                if let Some(watcher) = self.end_watchers.remove(&key) {
                    watcher.abort();
                }
                let pid = self.workers.remove(&key)?.process.pid();
                if self.key_of.get(&pid) == Some(&key) {
                    self.key_of.remove(&pid);
                    self.tracer.forget(pid);
                    // The agent's own end detaches every thread without interrupting any.
                    if !self.is_leaving {
                        self.tracer.let_go(pid);
                    }
                }
                Some(Happening::Finished(pid, result))
            }
        }
    }

    fn poll_tracer(&mut self) -> Option<Happening> {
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
                return self.on_birth(pid, borrows_memory, hold);
            }
            Traced::Exec { by_leader, hold } => Job::Exec { by_leader, hold },
            Traced::Call(call, hold) => return self.on_call((*self.key_of.get(&pid)?, call, hold)),
            Traced::LeakCheck(hold) => {
                self.watch_for_end(*self.key_of.get(&pid)?);
                let has_probes = self.has_probes();
                Job::LeakCheck { has_probes, hold }
            }
            Traced::Stopped(signal) => {
                if self.command == Some(pid) {
                    self.suspend(signal);
                }
                return None;
            }
            Traced::LeaderEnding => Job::LeaderEnding,
            Traced::Ending { by_signal, hold } => Job::Ending { by_signal, hold },
            Traced::Ended(status) => return Some(self.on_end(pid, End::of_status(status))),
        };
        self.workers
            .get(self.key_of.get(&pid)?)?
            .post(Order::Do(job));
        None
    }

    fn on_birth(&mut self, pid: Pid, borrows_memory: bool, hold: Hold) -> Option<Happening> {
        let process = match Process::open(pid) {
            Ok(process) => process,
            Err(cause) => {
                warn!("cannot follow a new process: {cause}");
                self.tracer.let_go(pid);
                return None;
            }
        };
        let is_leaving = self.is_leaving;
        if is_leaving && (borrows_memory || !self.may_have_inherited_patches(&process)) {
            return None;
        }
        let worker = self.hire(process, true, true);
        worker.post(Order::Do(Job::Born {
            borrows_memory,
            hold: hold.clone(),
        }));
        if is_leaving {
            worker.post(Order::Leave(hold));
        } else if borrows_memory || self.choice.main == Mechanism::Tracer {
            self.guard_exec(pid);
        }
        None
    }

    fn may_have_inherited_patches(&self, child: &Process) -> bool {
        let parent = child.leader().stat().map(|stat| Pid::from_raw(stat.ppid));
        self.choice.has_patches() && parent.is_ok_and(|parent| self.is_following(parent))
    }

    /// A probe that gave up has let its thread go on, and must be heard of before what came next.
    pub(super) fn hear_probes(&mut self) {
        while let Some(arrived) = self.choice.probes.as_mut().and_then(Probes::try_next) {
            self.on_call(arrived);
        }
    }

    pub(super) fn on_end(&mut self, pid: Pid, end: End) -> Happening {
        if self.command.take_if(|command| *command == pid).is_some() {
            self.take_up_again(None);
        }
        let key = self.key_of.remove(&pid);
        if let Some(worker) = key.and_then(|key| self.workers.get(&key)) {
            worker.post(Order::Finish(Some(end)));
        }
        Happening::Ended(pid, end)
    }
}

async fn next_arrival(probes: &mut Option<Probes>) -> (ProcessKey, Call, Hold) {
    match probes {
        Some(probes) => probes.next().await.expect("the runtime outlives its loop"),
        None => pending().await,
    }
}

async fn next_tick(ticks: &mut Option<Interval>) {
    match ticks {
        Some(ticks) => drop(ticks.tick().await),
        None => pending().await,
    }
}
