//! The loop that takes holds from the probes and the tracer, and hands each to its process's
//! worker. It touches no disk and no target's memory, so it is always free to release a thread.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signalfd::siginfo;
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tracing::{debug, warn};

use super::follower::Job;
use super::worker::{Order, Report, Worker};
use super::{Context, Signals};
use crate::hold::{Call, Hold, Probes, ProcessKey, Traced, Tracer};
use crate::process::{AccessError, Process};
use crate::store::{End, Manifest, Reason};

/// How threads are made to wait at a program's own calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mechanism {
    /// The best that the agent's rights and the kernel allow
    #[default]
    Auto,
    /// eBPF uprobes
    Probes,
    /// None: collect only what the tracer sees
    Tracer,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mechanism: Mechanism,
    pub(crate) hold_timeout: Duration,
    pub(crate) interval: Option<Duration>,
}

/// What a front end must know of.
pub(crate) enum Happening {
    /// A signal to the agent.
    Signal(siginfo),
    /// Nothing of this process, which was running before the agent came, can be missed any more.
    Met(Pid),
    /// A followed process or a child of the agent is gone.
    Ended(Pid, End),
    /// A process is followed no more, and its files have gone to the store.
    Finished(Pid, anyhow::Result<Option<Box<Manifest>>>),
}

pub(crate) struct Collector {
    context: Arc<Context>,
    signals: Signals,
    tracer: Tracer,
    /// Whether the tracer may have more to report.
    is_tracer_ready: bool,
    probes: Option<Probes>,
    ticks: Option<Interval>,
    workers: HashMap<ProcessKey, Arc<Worker>>,
    /// The processes that have not ended.
    key_of: HashMap<Pid, ProcessKey>,
    next_key: u64,
    report: UnboundedSender<Report>,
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
        let probes = match settings.mechanism {
            Mechanism::Probes => Some(Probes::load(settings.hold_timeout)?),
            Mechanism::Tracer => None,
            Mechanism::Auto => Probes::load(settings.hold_timeout)
                .inspect_err(|cause| warn!("{cause}; collecting only at the end of each process, which misses what it unloads before"))
                .ok(),
        };
        debug!(
            "holding with {}",
            if probes.is_some() {
                "probes and the tracer"
            } else {
                "the tracer alone"
            }
        );
        let (report, reports) = unbounded_channel();
        let mut collector = Self {
            context,
            signals,
            tracer: Tracer::new(settings.hold_timeout),
            is_tracer_ready: true,
            probes,
            ticks: None,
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
        self.follow(process, Order::Meet)
    }

    /// Follows a child of the agent from its exec on.
    pub(crate) fn adopt(&mut self, child: Process) -> Result<(), AccessError> {
        self.follow(child, Order::AwaitExec)
    }

    fn follow(&mut self, process: Process, first: Order) -> Result<(), AccessError> {
        self.tracer.seize(&process)?;
        self.hire(process).post(first);
        Ok(())
    }

    fn hire(&mut self, process: Process) -> &Arc<Worker> {
        let (key, process) = (ProcessKey(self.next_key), Arc::new(process));
        self.next_key += 1;
        self.key_of.insert(process.pid(), key);
        let traps = self
            .probes
            .as_ref()
            .map(|probes| probes.traps(key, process.clone()));
        let worker = Worker::new(
            key,
            process,
            traps,
            self.context.clone(),
            self.report.clone(),
        );
        self.workers.entry(key).or_insert(worker)
    }

    pub(crate) fn is_following(&self, pid: Pid) -> bool {
        self.key_of.contains_key(&pid)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.workers.is_empty()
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
                signal = self.signals.next() => {
                    let is_for_tracer = signal.ssi_signo == libc::SIGCHLD as u32;
                    self.is_tracer_ready |= is_for_tracer;
                    (!is_for_tracer).then_some(Happening::Signal(signal))
                }
                Some(report) = self.reports.recv() => self.on_report(report),
                () = next_tick(&mut self.ticks) => self.on_tick(),
                never = self.tracer.resume_in_time() => match never {},
                () = tokio::task::consume_budget(), if self.is_tracer_ready => self.poll_tracer(),
            };
            if let Some(happening) = happening {
                return happening;
            }
        }
    }

    fn on_call(&self, (key, call, hold): (ProcessKey, Call, Hold)) -> Option<Happening> {
        self.workers
            .get(&key)?
            .post(Order::Do(Job::Call(call, hold)));
        None
    }

    fn on_tick(&self) -> Option<Happening> {
        for worker in self.workers.values().filter(|worker| !worker.is_behind()) {
            worker.post(Order::Do(Job::Read(Reason::Interval)));
        }
        None
    }

    fn on_report(&mut self, report: Report) -> Option<Happening> {
        match report {
            Report::Met(key) => Some(Happening::Met(self.workers.get(&key)?.process.pid())),
            Report::Finished(key, result) => {
                let pid = self.workers.remove(&key)?.process.pid();
                if self.key_of.get(&pid) == Some(&key) {
                    self.key_of.remove(&pid);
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
        // A probe that gave up has let its thread go on to this, and must be heard of first.
        while let Some(arrived) = self.probes.as_mut().and_then(Probes::try_next) {
            self.on_call(arrived);
        }
        let job = match traced {
            Traced::Born {
                borrows_memory,
                hold,
            } => {
                match Process::open(pid) {
                    Ok(_) if self.is_leaving => return None,
                    Ok(process) => self.hire(process),
                    Err(cause) => {
                        warn!("cannot follow a new process: {cause}");
                        self.tracer.let_go(pid);
                        return None;
                    }
                };
                Job::Born {
                    borrows_memory,
                    hold,
                }
            }
            Traced::Exec { by_leader, hold } => Job::Exec { by_leader, hold },
            Traced::LeaderEnding => Job::LeaderEnding,
            Traced::Ending { by_signal, hold } => Job::Ending { by_signal, hold },
            Traced::Ended(status) => {
                let end = End::of_status(status);
                if let Some(worker) = self
                    .key_of
                    .remove(&pid)
                    .and_then(|key| self.workers.get(&key))
                {
                    worker.post(Order::Finish(Some(end)));
                }
                return Some(Happening::Ended(pid, end));
            }
        };
        self.workers
            .get(self.key_of.get(&pid)?)?
            .post(Order::Do(job));
        None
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
