//! Ctrl-Z. A stopped tracer would freeze its targets, so the agent reads them and lets them go
//! before it stops, and takes them up again when it is continued.
//!
//! An agent that started a command stops when that does, and only then, so that its parent sees
//! what it would have seen. The processes that have stopped stay traced, and so miss nothing.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpid};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::dispatch::{Collector, Happening};
use super::follower::Job;
use super::worker::Order;
use crate::hold::ProcessKey;
use crate::process::{Inherited, Process, Thread, Waker};
use crate::store::Reason;

/// For the readings and their files, and again for the threads to be detached.
const PATIENCE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub(super) struct Suspension {
    signal: Signal,
    deadline: Instant,
    next_look: Instant,
    /// `None` while the readings are under way.
    released: Option<HashSet<ProcessKey>>,
}

/// Becomes ready when it is time to look at a suspension again.
pub(super) async fn next_look(suspension: &Option<Suspension>) {
    match suspension {
        Some(suspension) => sleep_until(suspension.next_look).await,
        None => pending().await,
    }
}

impl Collector {
    pub(super) fn on_signal(&mut self, signal: siginfo) -> Option<Happening> {
        match signal.ssi_signo as i32 {
            libc::SIGCHLD => self.is_tracer_ready = true,
            libc::SIGCONT
                if self
                    .waker_pid
                    .take_if(|pid| *pid == signal.ssi_pid)
                    .is_some() => {}
            number @ (libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) if self.command.is_none() => {
                if !Inherited::get().ignores(number) {
                    self.suspend(number);
                }
            }
            number => {
                if number == libc::SIGCONT {
                    self.take_up_again(None);
                }
                return Some(Happening::Signal(signal));
            }
        }
        None
    }

    pub(super) fn suspend(&mut self, signal: i32) {
        if self.suspension.is_none() {
            for worker in self.workers.values() {
                worker.post(Order::Do(Job::Read(Reason::Detach)));
            }
            self.suspension = Some(Suspension {
                signal: Signal::try_from(signal).unwrap_or(Signal::SIGSTOP),
                deadline: Instant::now() + PATIENCE,
                next_look: Instant::now(),
                released: None,
            });
        }
    }

    pub(super) fn advance_suspension(&mut self) -> Option<Happening> {
        if self.command.is_some_and(|pid| !self.is_stopped(pid)) {
            self.take_up_again(None);
        }
        let suspension = self.suspension.as_mut()?;
        suspension.next_look = Instant::now() + LOOK_EVERY;
        if suspension.released.is_none() {
            let is_read = self.workers.values().all(|worker| worker.is_idle());
            if !(is_read && self.context.store.is_idle()) && Instant::now() < suspension.deadline {
                return None;
            }
            suspension.deadline = Instant::now() + PATIENCE;
            if let Some(probes) = &mut self.choice.probes {
                probes.set_patience(Duration::ZERO);
            }
        }
        let released = suspension.released.get_or_insert_default();
        let is_in_time = Instant::now() < suspension.deadline;
        let mut is_disarming = false;
        for (&pid, &key) in &self.key_of {
            let may_stay = self.command.is_some() && self.tracer.is_stopped(pid);
            if !self.tracer.is_keeping(pid) || may_stay {
                continue;
            }
            let worker = &self.workers[&key];
            if released.insert(key) {
                worker.post(Order::Do(Job::Disarm));
            }
            match is_in_time && !worker.is_idle() {
                true => is_disarming = true,
                false => self.tracer.let_go(pid),
            }
        }
        if is_in_time && (is_disarming || self.tracer.is_letting_go()) {
            return None;
        }
        let signal = suspension.signal;
        self.stop(signal);
        None
    }

    fn is_stopped(&self, pid: Pid) -> bool {
        self.tracer.is_stopped(pid) || Thread(pid).stat().is_ok_and(|stat| stat.state == 'T')
    }

    fn stop(&mut self, signal: Signal) {
        let children: HashSet<_> = self
            .workers
            .values()
            .flat_map(|worker| worker.process.children())
            .collect();
        // One that was born just now is traced, and has yet to be heard of.
        let is_traced = |child: &Thread| {
            child
                .status()
                .is_ok_and(|status| status.tracerpid == getpid().as_raw())
        };
        let mut watched = self.tracer.threads_to_watch();
        watched.extend(children.iter().copied().map(Thread).filter(is_traced));
        watched.extend(self.command.map(Thread));
        let waker = (!watched.is_empty()).then(|| Waker::start(&watched));
        if self.tracer.has_news() {
            return;
        }
        match waker.transpose() {
            Ok(waker) if self.command.is_none_or(|pid| self.is_stopped(pid)) => {
                self.waker_pid = waker.as_ref().map(Waker::pid);
                stop_until_continued(signal);
            }
            Ok(_) => {}
            Err(cause) => warn!("not stopping, since nothing could continue the agent: {cause}"),
        }
        self.take_up_again(Some(children));
    }

    /// Children that are not among `known_children` were born meanwhile, and are followed too.
    pub(super) fn take_up_again(&mut self, known_children: Option<HashSet<Pid>>) {
        let Some(released) = self.suspension.take().and_then(|it| it.released) else {
            return;
        };
        if let Some(probes) = &mut self.choice.probes {
            probes.set_patience(self.settings.holds.hold_timeout);
        }
        let mut born = Vec::new();
        for (pid, key) in self.key_of.clone() {
            let process = self.workers[&key].process.clone();
            if released.contains(&key) {
                match self.tracer.seize(&process) {
                    Ok(()) => born.extend(process.children()),
                    Err(_) if process.has_ended() => self.watch_for_end(key),
                    Err(cause) => {
                        warn!("cannot go on following: {cause}");
                        self.let_go(pid);
                    }
                }
            }
            if released.contains(&key)
                || self.end_watchers.contains_key(&key) && !self.is_stopped(pid)
            {
                self.workers[&key].post(Order::Do(Job::Unfollowed));
            }
            self.workers[&key].post(Order::Do(Job::Read(Reason::Attach)));
        }
        born.retain(|pid| {
            known_children
                .as_ref()
                .is_some_and(|known| !known.contains(pid))
        });
        while let Some(pid) = born.pop() {
            let attached = Process::open(pid).and_then(|child| self.attach_with(child, true));
            if attached.is_ok() {
                born.extend(self.workers[&self.key_of[&pid]].process.children());
            }
        }
    }
}

fn stop_until_continued(stop: Signal) {
    // SAFETY: this installs no handler. It fails for SIGSTOP, which needs none of it.
    let _ = unsafe { signal(stop, SigHandler::SigDfl) };
    let set = SigSet::from(stop);
    raise(stop)
        .and_then(|()| set.thread_unblock())
        .and_then(|()| set.thread_block())
        .expect("a thread can always signal itself");
}
