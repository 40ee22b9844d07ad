//! Runs one follower's jobs in order, on whichever thread of a pool is free.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::anyhow;
use tokio::sync::mpsc::UnboundedSender;

use super::Context;
use super::chores::{Chore, Turn};
use super::follower::{Follower, Job};
use super::service::{Admission, Followed};
use super::untraced::Request;
use crate::hold::{Hold, ProcessKey, Traps};
use crate::process::Process;
use crate::store::{End, Manifest, Reason};

pub(super) enum Order {
    /// The process was running before the agent came.
    Meet,
    /// The process is the agent's child, and has yet to exec one of these.
    AwaitExec(Vec<PathBuf>),
    /// With what holds all its threads meanwhile.
    Admit(Admission, Option<Hold>),
    /// The tracer has taken the process on.
    NoteTracing,
    CheckIn,
    Do(Job),
    Chore(Chore, Turn),
    Finish(Option<End>),
    /// Finish before the held thread goes on.
    Leave(Hold),
}

pub(super) enum Report {
    /// Nothing can be missed from here on.
    Met(ProcessKey),
    CheckedIn(ProcessKey),
    Request(ProcessKey, Request),
    /// Its follower has postponed publishing.
    Postponed(ProcessKey),
    Done(ProcessKey, Chore),
    /// A process that is not traced has ended.
    Gone(ProcessKey),
    /// The last report of a process. `None` if it was gone before it could be looked at.
    Finished(ProcessKey, anyhow::Result<Option<Box<Manifest>>>),
}

enum Stage {
    /// Looking at a process can block, so even the follower is made on the pool.
    New {
        traps: Option<Box<dyn Traps>>,
        is_traced: bool,
    },
    Idle(Box<Follower>),
    Busy,
    Finished,
}

pub(super) struct Worker {
    key: ProcessKey,
    pub(super) process: Arc<Process>,
    context: Arc<Context>,
    reports: UnboundedSender<Report>,
    desk: Mutex<(Stage, VecDeque<Order>)>,
    /// Kept only for a daemon.
    description: Mutex<Option<Followed>>,
}

impl Worker {
    pub(super) fn new(
        key: ProcessKey,
        process: Arc<Process>,
        traps: Option<Box<dyn Traps>>,
        is_traced: bool,
        context: Arc<Context>,
        reports: UnboundedSender<Report>,
    ) -> Arc<Self> {
        Arc::new(Self {
            key,
            process,
            context,
            reports,
            desk: Mutex::new((Stage::New { traps, is_traced }, VecDeque::new())),
            description: Mutex::default(),
        })
    }

    fn desk(&self) -> MutexGuard<'_, (Stage, VecDeque<Order>)> {
        self.desk.lock().expect("no holder panics")
    }

    pub(super) fn description(&self) -> Option<Followed> {
        self.description.lock().expect("no holder panics").clone()
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.desk().1.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        !matches!(self.desk().0, Stage::Busy)
    }

    /// Answers, ahead of their turn, those that wait for the follower to check in.
    pub(super) fn check_in_now(&self) {
        let is_check_in = |order: &Order| matches!(order, Order::CheckIn);
        let orders = &mut self.desk().1;
        for _ in orders.iter().filter(|order| is_check_in(order)) {
            let _ = self.reports.send(Report::CheckedIn(self.key));
        }
        orders.retain(|order| !is_check_in(order));
    }

    pub(super) fn post(self: &Arc<Self>, order: Order) {
        let (stage, orders) = &mut *self.desk();
        if matches!(stage, Stage::Finished) {
            return;
        }
        orders.push_back(order);
        let stage = std::mem::replace(stage, Stage::Busy);
        if !matches!(stage, Stage::Busy) {
            let worker = self.clone();
            tokio::task::spawn_blocking(move || worker.run(stage));
        }
    }

    /// A bug that one target brings out costs that target's profile, and nothing else.
    fn run(&self, stage: Stage) {
        let result = catch_unwind(AssertUnwindSafe(|| self.drain(stage))).unwrap_or_else(|_| {
            Some(Err(anyhow!(
                "gave up on process {} after a bug in profdrain",
                self.process.pid()
            )))
        });
        if let Some(result) = result {
            *self.desk() = (Stage::Finished, VecDeque::new());
            let _ = self.reports.send(Report::Finished(self.key, result));
        }
    }

    /// Returns `None` when it runs out of orders before the last.
    fn drain(&self, stage: Stage) -> Option<anyhow::Result<Option<Box<Manifest>>>> {
        let mut follower = match stage {
            Stage::New { traps, is_traced } => {
                match Follower::new(self.context.clone(), self.process.clone(), traps, is_traced) {
                    Ok(follower) => Box::new(follower),
                    Err(_) if self.process.has_ended() => return Some(Ok(None)),
                    Err(cause) => return Some(Err(cause.into())),
                }
            }
            Stage::Idle(follower) => follower,
            Stage::Busy | Stage::Finished => unreachable!("only a resting follower is started"),
        };
        loop {
            let mut desk = self.desk();
            let Some(order) = desk.1.pop_front() else {
                desk.0 = Stage::Idle(follower);
                return None;
            };
            drop(desk);
            match order {
                Order::Meet => {
                    if let Err(cause) = follower.meet(None) {
                        return Some(Err(cause));
                    }
                    follower.work(Job::Read(Reason::Attach));
                    let _ = self.reports.send(Report::Met(self.key));
                }
                Order::AwaitExec(candidates) => {
                    follower.await_exec(candidates);
                    let _ = self.reports.send(Report::Met(self.key));
                }
                Order::Admit(admission, pause) => {
                    if let Err(cause) = follower.admit(admission, pause) {
                        return Some(Err(cause));
                    }
                    let _ = self.reports.send(Report::Met(self.key));
                }
                Order::NoteTracing => follower.is_traced = true,
                Order::CheckIn => drop(self.reports.send(Report::CheckedIn(self.key))),
                Order::Do(job) => follower.work(job),
                Order::Chore(chore, turn) => {
                    follower.work(match chore {
                        Chore::Publish => Job::Publish,
                        Chore::Read | Chore::ReadParked => Job::Read(Reason::Interval),
                    });
                    if turn.is_awaited {
                        let _ = self.reports.send(Report::Done(self.key, chore));
                    }
                }
                Order::Finish(end) => {
                    return Some(Ok(Some(Box::new(follower.finish(end, Reason::Detach)))));
                }
                Order::Leave(_hold) => {
                    return Some(Ok(Some(Box::new(follower.finish(None, Reason::Detach)))));
                }
            }
            if let Some(request) = follower.request.take() {
                let _ = self.reports.send(Report::Request(self.key, request));
            }
            if follower.asks_for_reminder() {
                let _ = self.reports.send(Report::Postponed(self.key));
            }
            if follower.is_dismissed {
                return Some(Ok(Some(Box::new(follower.finish(None, Reason::Detach)))));
            }
            if self.context.policy.get().is_some() {
                *self.description.lock().expect("no holder panics") = Some(follower.description());
            }
        }
    }
}
