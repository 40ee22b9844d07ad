//! The loop that takes holds from the probes and the tracer, and hands each to its process's
//! worker. It touches no disk and no target's memory, so it is always free to release a thread.

use std::collections::HashMap;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signalfd::siginfo;
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tracing::{debug, warn};

use super::chores::{Chore, Turn, Turns};
use super::follower::Job;
use super::suspension::{Suspension, next_look};
use super::worker::{Order, Report, Worker};
use super::{Context, Signals};
use crate::hold::{
    BRIDGE_TIME, Bridge, Call, Choice, Hold, Mechanism, Probes, ProcessKey, SiteKind, Traced,
    Tracer, Traps, Watch, check_breakpoints, tracing_drops_privileges,
};
use crate::process::{AccessError, Process};
use crate::store::{End, Manifest};

/// How long the file of an unloaded module may wait for those of others.
const PUBLISH_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mechanism: Mechanism,
    /// Without the tracer, the probes work alone.
    pub(crate) trace: bool,
    pub(crate) hold_timeout: Duration,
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
    pub(super) probes: Option<Probes>,
    has_breakpoints: bool,
    ticks: Option<Interval>,
    /// The young processes, which are to get their probes.
    bridged: Turns,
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
        let (probes, has_breakpoints) = choose(settings)?;
        debug!(
            "holding with {}",
            match (&probes, has_breakpoints) {
                (Some(_), _) if settings.trace => "probes and the tracer",
                (Some(_), _) => "probes alone",
                (None, true) => "breakpoints and the tracer",
                (None, false) => "the tracer alone",
            }
        );
        let (report, reports) = unbounded_channel();
        let mut collector = Self {
            context,
            signals,
            tracer: Tracer::new(settings.hold_timeout),
            is_tracer_ready: true,
            command: None,
            suspension: None,
            waker_pid: None,
            settings,
            probes,
            has_breakpoints,
            end_watchers: HashMap::new(),
            ticks: None,
            bridged: Turns::default(),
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
        self.attach_with(process, self.settings.trace)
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
        self.follow(child, self.settings.trace, Order::AwaitExec(candidates))?;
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
        let traps = match &self.probes {
            Some(probes) if is_young && is_traced && self.settings.mechanism == Mechanism::Auto => {
                self.bridged.add(key, BRIDGE_TIME);
                let (breakpoints, probes) = (
                    self.tracer.traps(process.pid()),
                    probes.traps(key, process.clone()),
                );
                Some(Box::new(Bridge::new(process.clone(), breakpoints, probes)) as Box<dyn Traps>)
            }
            Some(probes) => Some(probes.traps(key, process.clone())),
            None => (self.has_breakpoints && is_traced).then(|| self.tracer.traps(process.pid())),
        };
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
                arrived = next_arrival(&mut self.probes) => self.on_call(arrived),
                signal = self.signals.next() => self.on_signal(signal),
                () = next_look(&self.suspension) => self.advance_suspension(),
                Some(report) = self.reports.recv() => self.on_report(report),
                () = next_tick(&mut self.ticks) => self.on_tick(),
                turn = self.bridged.next(|| true) => self.give(turn, Chore::EndBridge),
                turn = self.postponed.next(|| true) => self.give(turn, Chore::Publish),
                turn = self.unread.next(|| true) => self.give(turn, Chore::Read),
                // These would pile up in memory if they came faster than they are written.
                turn = self.unread_parked.next(|| self.context.store.keeps_up()) => self.give(turn, Chore::ReadParked),
                never = self.tracer.resume_in_time() => match never {},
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
            Chore::EndBridge => &mut self.bridged,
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
                match Process::open(pid) {
                    Ok(_) if self.is_leaving => return None,
                    Ok(process) => self.hire(process, true, true),
                    Err(cause) => {
                        warn!("cannot follow a new process: {cause}");
                        self.tracer.let_go(pid);
                        return None;
                    }
                };
                if borrows_memory || self.probes.is_none() && !self.has_breakpoints {
                    self.guard_exec(pid);
                }
                Job::Born {
                    borrows_memory,
                    hold,
                }
            }
            Traced::Exec { by_leader, hold } => Job::Exec { by_leader, hold },
            Traced::Call(call, hold) => return self.on_call((*self.key_of.get(&pid)?, call, hold)),
            Traced::LeakCheck(hold) => {
                self.watch_for_end(*self.key_of.get(&pid)?);
                let has_probes = self.probes.is_some();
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

    /// A probe that gave up has let its thread go on, and must be heard of before what came next.
    pub(super) fn hear_probes(&mut self) {
        while let Some(arrived) = self.probes.as_mut().and_then(Probes::try_next) {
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

/// The probes, or else whether there are breakpoints.
fn choose(settings: Settings) -> anyhow::Result<(Option<Probes>, bool)> {
    ensure!(
        settings.trace || matches!(settings.mechanism, Mechanism::Auto | Mechanism::Probes),
        "--no-trace works with the probes alone; leave out --mode"
    );
    Ok(match settings.mechanism {
        Mechanism::Breakpoints => (None, check_breakpoints().map(|()| true)?),
        Mechanism::Tracer => (None, false),
        Mechanism::Auto if settings.trace => match Choice::make(settings.hold_timeout) {
            (Choice::Probes, probes) => (probes, false),
            (Choice::Breakpoints(cause), _) => {
                debug!("no probes: {cause}");
                (None, true)
            }
            (Choice::Tracer(no_probes, no_breakpoints), _) => {
                debug!("no probes: {no_probes}");
                warn!(
                    "collecting only at the end of each process, which misses what it unloads before: {no_breakpoints}"
                );
                (None, false)
            }
        },
        Mechanism::Auto | Mechanism::Probes => (Some(Probes::load(settings.hold_timeout)?), false),
    })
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
