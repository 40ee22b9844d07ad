//! Runs one follower's jobs in order, on whichever thread of a pool is free.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::anyhow;
use tokio::sync::mpsc::UnboundedSender;

use super::readings::Token;
use super::schedule::Queue;
use super::turns::in_turn_of_ends;
use super::urgency::at_leisure;
use crate::follow::{Context, Followed, Follower, Job, Postponed, Request, Tracing};
use crate::format::{End, Manifest, Reason};
use crate::hold::{Hold, ProcessKey, Traps};
use crate::process::Process;

/// `None` if the process was gone before it could be looked at.
pub(super) type Outcome = anyhow::Result<Option<Box<Manifest>>>;

/// What a worker tells the loop.
pub(super) enum Report {
    /// Nothing can be missed from here on.
    Attached,
    CheckedIn,
    TurnOver(Queue, Option<Token>),
    Request(Request),
    /// Its follower has postponed publishing.
    Postponed(Queue),
    /// A process that is not traced has ended.
    Gone,
    /// The last report of a process.
    Finished(Outcome),
}

/// What the loop tells a worker.
enum Message {
    /// With what to report when it is done.
    Do(Job, Option<Report>),
    CheckIn,
    /// With a thread that is to wait for that.
    Finish(Option<End>, Option<Hold>),
}

enum Stage {
    /// Looking at a process can block, so even the follower is made on the pool.
    New(Option<Box<dyn Traps>>, Tracing),
    Idle(Box<Follower>),
    Busy,
    Finished,
}

struct Mailbox {
    stage: Stage,
    messages: VecDeque<Message>,
    /// [`Report::Postponed`] has been sent, and its [`Job::Publish`] has yet to come.
    awaits_publishing: Option<Queue>,
}

pub(super) struct Worker {
    key: ProcessKey,
    process: Arc<Process>,
    context: Arc<Context>,
    reports: UnboundedSender<(ProcessKey, Report)>,
    mailbox: Mutex<Mailbox>,
    /// Kept only for a daemon.
    description: Mutex<Option<Followed>>,
}

impl Worker {
    pub(super) fn new(
        key: ProcessKey,
        process: Arc<Process>,
        traps: Option<Box<dyn Traps>>,
        tracing: Tracing,
        context: Arc<Context>,
        reports: UnboundedSender<(ProcessKey, Report)>,
    ) -> Arc<Self> {
        let mailbox = Mailbox {
            stage: Stage::New(traps, tracing),
            messages: VecDeque::new(),
            awaits_publishing: None,
        };
        Arc::new(Self {
            key,
            process,
            context,
            reports,
            mailbox: mailbox.into(),
            description: Mutex::default(),
        })
    }

    pub(super) fn key(&self) -> ProcessKey {
        self.key
    }

    pub(super) fn process(&self) -> &Arc<Process> {
        &self.process
    }

    fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox.lock().expect("no holder panics")
    }

    /// `None` until its follower has looked at the process.
    pub(super) fn description(&self) -> Option<Followed> {
        self.description.lock().expect("no holder panics").clone()
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.mailbox().messages.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        !matches!(self.mailbox().stage, Stage::Busy)
    }

    /// Without a loop to hear it, the agent is about to end.
    fn report(&self, report: Report) {
        let _ = self.reports.send((self.key, report));
    }

    pub(super) fn give(self: &Arc<Self>, job: Job) {
        self.give_and_report(job, None);
    }

    pub(super) fn give_and_report(self: &Arc<Self>, job: Job, when_done: Option<Report>) {
        self.post(Message::Do(job, when_done));
    }

    /// For a first job that is not worth waking a thread.
    pub(super) fn give_with_next(&self, job: Job) {
        self.mailbox().messages.push_back(Message::Do(job, None));
    }

    /// [`Report::CheckedIn`] follows the jobs that it has now.
    pub(super) fn check_in(self: &Arc<Self>) {
        self.post(Message::CheckIn);
    }

    /// Answers those that wait for it to check in, ahead of their turn.
    pub(super) fn check_in_now(&self) {
        self.mailbox().messages.retain(|message| {
            let is_check_in = matches!(message, Message::CheckIn);
            if is_check_in {
                self.report(Report::CheckedIn);
            }
            !is_check_in
        });
    }

    /// With no `end`, the process is read once more and left running.
    pub(super) fn finish(self: &Arc<Self>, end: Option<End>) {
        self.post(Message::Finish(end, None));
    }

    /// Leaves the process before the held thread goes on.
    pub(super) fn finish_during(self: &Arc<Self>, hold: Hold) {
        self.post(Message::Finish(None, Some(hold)));
    }

    fn post(self: &Arc<Self>, message: Message) {
        let mut mailbox = self.mailbox();
        if matches!(mailbox.stage, Stage::Finished) {
            return;
        }
        let is_end = matches!(message, Message::Do(Job::Ending(_), _));
        mailbox.messages.push_back(message);
        let stage = std::mem::replace(&mut mailbox.stage, Stage::Busy);
        if matches!(stage, Stage::Busy) {
            return;
        }
        let worker = self.clone();
        match is_end {
            true => in_turn_of_ends(move || worker.run(stage)),
            false => drop(tokio::task::spawn_blocking(move || worker.run(stage))),
        }
    }

    /// A bug that one target brings out costs that target's profile, and nothing else.
    fn run(&self, stage: Stage) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.drain(stage))).unwrap_or_else(|_| {
            let pid = self.process.pid();
            Some(Err(anyhow!(
                "gave up on process {pid} after a bug in profdrain"
            )))
        });
        if let Some(outcome) = outcome {
            let mut mailbox = self.mailbox();
            (mailbox.stage, mailbox.messages) = (Stage::Finished, VecDeque::new());
            drop(mailbox);
            self.report(Report::Finished(outcome));
        }
    }

    /// Returns `None` when it runs out of messages before the last.
    fn drain(&self, stage: Stage) -> Option<Outcome> {
        let mut follower = match stage {
            Stage::New(traps, tracing) => {
                match Follower::new(self.context.clone(), self.process.clone(), traps, tracing) {
                    Ok(follower) => Box::new(follower),
                    Err(_) if self.process.has_ended() => return Some(Ok(None)),
                    Err(cause) => return Some(Err(cause.into())),
                }
            }
            Stage::Idle(follower) => follower,
            Stage::Busy | Stage::Finished => unreachable!("only a resting follower is started"),
        };
        let (end, _hold) = loop {
            let mut mailbox = self.mailbox();
            let Some(message) = mailbox.messages.pop_front() else {
                mailbox.stage = Stage::Idle(follower);
                return None;
            };
            (mailbox.awaits_publishing)
                .take_if(|_| matches!(message, Message::Do(Job::Publish, _)));
            drop(mailbox);
            match message {
                Message::Do(job, when_done) => {
                    let outcome = match job.is_awaited() {
                        true => job.run(&mut follower),
                        false => at_leisure(|| job.run(&mut follower)),
                    };
                    if let Err(cause) = outcome {
                        return Some(Err(cause));
                    }
                    when_done.into_iter().for_each(|report| self.report(report));
                    self.pass_on_news(&mut follower);
                }
                Message::CheckIn => self.report(Report::CheckedIn),
                Message::Finish(end, hold) => break (end, hold),
            }
            if follower.is_dismissed() {
                break (None, None);
            }
        };
        let finish = || follower.finish(end, Reason::Detach);
        Some(Ok(Some(Box::new(match end {
            Some(_) => at_leisure(finish),
            None => finish(),
        }))))
    }

    fn pass_on_news(&self, follower: &mut Follower) {
        if let Some(request) = follower.take_request() {
            self.report(Report::Request(request));
        }
        if let Some(postponed) = follower.postponed() {
            let queue = match postponed {
                Postponed::ForMore => Queue::Publishing,
                Postponed::ForEnd => Queue::PublishingSoon,
            };
            if self.mailbox().awaits_publishing.replace(queue) != Some(queue) {
                self.report(Report::Postponed(queue));
            }
        }
        if self.context.is_daemon() && !follower.is_dismissed() {
            *self.description.lock().expect("no holder panics") = Some(follower.describe());
        }
    }
}
