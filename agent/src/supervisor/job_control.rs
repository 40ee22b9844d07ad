//! Ctrl-Z. A stopped tracer would freeze its targets, so the agent reads them and lets them go
//! before it stops, and takes them up again when it is continued.
//!
//! An agent that started a command stops when that does, and only then, so that its parent sees
//! what it would have seen. The processes that have stopped stay traced, and so miss nothing.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpid};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::workers::Workers;
use crate::follow::Job;
use crate::format::Reason;
use crate::hold::{FlushRequests, Mechanisms, ProcessKey, Tracer};
use crate::process::{Thread, Waker};
use crate::store::Store;
use crate::sys::{Inherited, tasks};

/// For the readings and their files, and again for the threads to be detached.
const PATIENCE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(2);

struct Suspension {
    signal: Signal,
    deadline: Instant,
    next_look: Instant,
    /// `None` while the readings are under way.
    released: Option<HashSet<ProcessKey>>,
}

/// What a suspension acts on.
pub(super) struct Targets<'a> {
    pub(super) workers: &'a mut Workers,
    pub(super) tracer: &'a mut Tracer,
    pub(super) mechanisms: &'a mut Mechanisms,
    pub(super) flushes: &'a FlushRequests,
}

#[derive(Default)]
pub(super) struct JobControl {
    /// The child that the agent started, until it ends.
    command: Option<Pid>,
    suspension: Option<Suspension>,
    /// The helper that last continued the agent, whose SIGCONT is nobody else's.
    waker: Option<u32>,
}

impl JobControl {
    pub(super) fn set_command(&mut self, pid: Pid) {
        self.command = Some(pid);
    }

    /// Becomes ready when it is time for [`Self::advance`].
    pub(super) async fn next_look(&self) {
        match &self.suspension {
            Some(suspension) => sleep_until(suspension.next_look).await,
            None => pending().await,
        }
    }

    /// Returns whether the front end is to hear of the signal.
    pub(super) fn on_signal(&mut self, signal: &siginfo, targets: Targets<'_>) -> bool {
        match signal.ssi_signo as i32 {
            libc::SIGCONT if self.waker.take_if(|pid| *pid == signal.ssi_pid).is_some() => false,
            libc::SIGCONT => {
                self.resume(targets);
                true
            }
            number @ (libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) if self.command.is_none() => {
                if !Inherited::get().ignores(number) {
                    self.suspend(number, targets.workers);
                }
                false
            }
            _ => true,
        }
    }

    pub(super) fn on_stopped(&mut self, pid: Pid, signal: i32, workers: &Workers) {
        if self.command == Some(pid) {
            self.suspend(signal, workers);
        }
    }

    pub(super) fn on_end(&mut self, pid: Pid, targets: Targets<'_>) {
        if self.command.take_if(|command| *command == pid).is_some() {
            self.resume(targets);
        }
    }

    fn suspend(&mut self, signal: i32, workers: &Workers) {
        self.suspension.get_or_insert_with(|| {
            (workers.all()).for_each(|worker| worker.give(Job::Read(Reason::Detach)));
            Suspension {
                signal: Signal::try_from(signal).unwrap_or(Signal::SIGSTOP),
                deadline: Instant::now() + PATIENCE,
                next_look: Instant::now(),
                released: None,
            }
        });
    }

    /// Takes a suspension one step further, and at the last stops the agent. Returns the children
    /// that were born while it was stopped.
    pub(super) fn advance(&mut self, targets: Targets<'_>, store: &Store) -> Vec<Pid> {
        if self
            .command
            .is_some_and(|pid| !is_stopped(pid, targets.tracer))
        {
            self.resume(targets);
            return Vec::new();
        }
        let Some(suspension) = &mut self.suspension else {
            return Vec::new();
        };
        suspension.next_look = Instant::now() + LOOK_EVERY;
        if suspension.released.is_none() {
            let is_read = targets.workers.all().all(|worker| worker.is_idle()) && store.is_idle();
            if !is_read && Instant::now() < suspension.deadline {
                return Vec::new();
            }
            suspension.deadline = Instant::now() + PATIENCE;
            targets.mechanisms.let_probes_wait(false);
        }
        let released = suspension.released.get_or_insert_default();
        let is_in_time = Instant::now() < suspension.deadline;
        let mut is_disarming = false;
        for worker in targets.workers.live() {
            let pid = worker.process().pid();
            let may_stay = self.command.is_some() && targets.tracer.is_stopped(pid);
            if !targets.tracer.is_keeping(pid) || may_stay {
                continue;
            }
            if released.insert(worker.key()) {
                worker.give(Job::Disarm);
            }
            match is_in_time && !worker.is_idle() {
                true => is_disarming = true,
                false => targets.tracer.let_go(pid),
            }
        }
        if is_in_time && (is_disarming || targets.tracer.is_letting_go()) {
            return Vec::new();
        }
        let signal = suspension.signal;
        self.stop(signal, targets)
    }

    fn stop(&mut self, signal: Signal, targets: Targets<'_>) -> Vec<Pid> {
        // A GPU's queues would stay suspended for as long as the agent is stopped.
        let Some(_no_flush) = targets.flushes.keep_out() else {
            return Vec::new();
        };
        let children = targets.workers.all().flat_map(|it| it.process().children());
        let children: HashSet<_> = children.collect();
        // One that was born just now is traced, and has yet to be heard of.
        let is_traced = |child: &Thread| {
            child
                .status()
                .is_ok_and(|it| it.tracerpid == getpid().as_raw())
        };
        let mut watched = targets.tracer.threads_to_watch();
        watched.extend(children.iter().copied().map(Thread).filter(is_traced));
        watched.extend(self.command.map(Thread));
        let waker = (!watched.is_empty()).then(|| Waker::start(&watched));
        if targets.tracer.has_news() {
            return Vec::new();
        }
        match waker.transpose() {
            Ok(waker)
                if self
                    .command
                    .is_none_or(|pid| is_stopped(pid, targets.tracer)) =>
            {
                self.waker = waker.as_ref().map(Waker::pid);
                stop_until_continued(signal);
            }
            Ok(_) => {}
            Err(cause) => warn!("not stopping, since nothing could continue the agent: {cause}"),
        }
        let mut born = self.resume(targets);
        born.retain(|pid| !children.contains(pid));
        born
    }

    /// Returns the children of the processes that are traced again.
    fn resume(&mut self, targets: Targets<'_>) -> Vec<Pid> {
        let Targets {
            workers,
            tracer,
            mechanisms,
            ..
        } = targets;
        let Some(released) = self.suspension.take().and_then(|it| it.released) else {
            return Vec::new();
        };
        mechanisms.let_probes_wait(true);
        let mut children = Vec::new();
        for worker in workers.live().cloned().collect::<Vec<_>>() {
            let (process, was_released) = (worker.process(), released.contains(&worker.key()));
            if was_released {
                match tracer.seize(process) {
                    Ok(()) => children.extend(process.children()),
                    Err(_) if process.has_ended() => workers.await_end(&worker),
                    Err(cause) => {
                        warn!("cannot go on following: {cause}");
                        worker.finish(None);
                    }
                }
            }
            worker.give(Job::Resumed);
            if was_released || !workers.is_traced(&worker) && !is_stopped(process.pid(), tracer) {
                worker.give(Job::Unfollowed);
            }
            worker.give(Job::Read(Reason::Attach));
        }
        children
    }
}

fn is_stopped(pid: Pid, tracer: &Tracer) -> bool {
    tracer.is_stopped(pid) || Thread(pid).stat().is_ok_and(|stat| stat.state == 'T')
}

fn stop_until_continued(stop: Signal) {
    // It fails for SIGSTOP, which needs none of it.
    let _ = tasks::restore_default_action(stop);
    let set = SigSet::from(stop);
    raise(stop)
        .and_then(|()| set.thread_unblock())
        .and_then(|()| set.thread_block())
        .expect("a thread can always signal itself");
}
