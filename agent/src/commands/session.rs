//! Setting up and winding down a supervisor, for the commands that follow processes.

use std::path::Path;
use std::time::Duration;

use nix::sys::signalfd::siginfo;
use nix::unistd::Pid;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::options::{Following, Naming, Output, Versions};
use super::outcome::{Outcome, who};
use super::uploading::Uploading;
use crate::events::{self, Stream};
use crate::follow::Context;
use crate::format::{HOST, Manifest, Name};
use crate::hold::Mechanism;
use crate::module::StatedVersion;
use crate::process::{AccessError, Description, budget};
use crate::store::{Access, Content, Folder, Writer};
use crate::supervisor::{
    Notification, Settings, Signals, Supervisor, make_urgent, spawn_at_leisure,
};
use crate::sys::Inherited;
use crate::upload::{self, Unfinished, Uploader, Uploads};

/// Threads that may be reading processes at once.
const MAX_WORKERS: u64 = 256;
/// Under `ulimit -v`, so that their stacks take a sixteenth of it.
const ADDRESSES_A_WORKER: u64 = 32 << 20;
/// How long the agent waits at its end for any one process. systemd waits 90 seconds.
const LAST_READING_PATIENCE: Duration = Duration::from_secs(60);

/// Runs `work` on this thread, which ptrace ties the targets to.
pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let affordable = budget::address_space().map(|bytes| bytes / ADDRESSES_A_WORKER);
    let workers = affordable.map_or(MAX_WORKERS, |it| it.clamp(8, MAX_WORKERS));
    make_urgent();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(workers as usize)
        .on_thread_start(make_urgent)
        .build()?;
    let result = runtime.block_on(work);
    // A worker may be stuck in a target's file system for good.
    runtime.shutdown_background();
    result
}

pub(super) struct Session {
    supervisor: Supervisor,
    outcome: Outcome,
    minds_survivors: bool,
    /// The processes that the user has asked for by pid.
    named: Vec<Pid>,
    signal_listener: Box<dyn Fn(&siginfo)>,
    writer: Writer,
    events: Option<Stream>,
    uploader: Option<Uploader>,
}

impl Session {
    /// For `run` and `attach`.
    pub(super) fn of_options(
        output: &Output,
        naming: &Naming,
        versions: &Versions,
        following: &Following,
        uploading: &Uploading,
    ) -> anyhow::Result<Self> {
        let upload = uploading.settings()?;
        budget::choose(following.memory_limit);
        let (stated, settings) = (versions.stated(), following.settings());
        let mut session = Self::start(
            &output.output,
            Access::Anyone,
            stated,
            naming.description(),
            settings,
            &following.events,
        )?;
        session.upload(upload)?;
        Ok(session)
    }

    /// Call this before any process is followed.
    pub(super) fn upload(&mut self, settings: Option<upload::Settings>) -> anyhow::Result<()> {
        let start = |settings| Uploader::start(settings, &self.supervisor);
        self.uploader = settings.map(start).transpose()?;
        Ok(())
    }

    pub(super) fn uploads(&self) -> Option<Uploads> {
        self.uploader.as_ref().map(Uploader::uploads)
    }

    pub(super) fn start(
        folder: &Path,
        access: Access,
        stated: StatedVersion,
        description: Description,
        settings: Settings,
        events: &events::Options,
    ) -> anyhow::Result<Self> {
        let signals = Signals::take_over()?;
        let writer = Writer::start(Folder::create(folder, access)?)?;
        let may_probe = matches!(
            settings.holds.mechanism,
            Mechanism::Auto | Mechanism::Probes
        );
        let events = Stream::start(events, access, may_probe)?;
        let context = Context::new(
            writer.store(),
            stated,
            description,
            events.as_ref().map(Stream::events),
            Some(settings.holds.hold_timeout),
        );
        Ok(Self {
            supervisor: Supervisor::new(context, signals, settings)?,
            outcome: Outcome::new(folder),
            minds_survivors: false,
            named: Vec::new(),
            signal_listener: Box::new(|_| ()),
            writer,
            events,
            uploader: None,
        })
    }

    pub(super) fn supervisor(&mut self) -> &mut Supervisor {
        &mut self.supervisor
    }

    pub(super) fn fail(&mut self, cause: anyhow::Error) {
        self.outcome.fail(cause);
    }

    /// It is a failure if one of these ends before it can be looked at. Any other process may.
    pub(super) fn insist_on(&mut self, pids: &[Pid]) {
        self.named = pids.into();
    }

    /// From now on, an instrumented process that is left running is warned of.
    pub(super) fn mind_survivors(&mut self) {
        self.minds_survivors = true;
    }

    /// `listener` also hears of the signals that come during [`Self::finish`].
    pub(super) fn on_signal(&mut self, listener: impl Fn(&siginfo) + 'static) {
        self.signal_listener = Box::new(listener);
    }

    /// The supervisor's next notification, with each finished process entered in the outcome.
    pub(super) async fn next(&mut self) -> Notification {
        match self.supervisor.next().await {
            Notification::Finished(pid, result) => {
                match result {
                    Ok(Some(mut manifest)) => {
                        if self.minds_survivors && manifest.end.is_none() && !manifest.is_empty() {
                            self.note_survivor(&mut manifest);
                        }
                        self.outcome.add(*manifest);
                    }
                    Ok(None) => {}
                    Err(cause)
                        if cause.downcast_ref().is_some_and(AccessError::has_vanished)
                            && !self.named.contains(&pid) =>
                    {
                        debug!("pid {pid} ended before it could be looked at");
                    }
                    Err(cause) => self.outcome.fail(cause),
                }
                Notification::Finished(pid, Ok(None))
            }
            Notification::Signal(signal) => {
                (self.signal_listener)(&signal);
                Notification::Signal(signal)
            }
            other => other,
        }
    }

    fn note_survivor(&mut self, manifest: &mut Manifest) {
        const OUTLIVES: &str = "outlives the command, and what it runs from now on is not collected; --wait follows it";
        let message = format!("{} {OUTLIVES}", who(manifest));
        warn!("{message}");
        self.outcome.note_gap(&message);
        if manifest.profiles.iter().any(|it| it.module.target != HOST) {
            (manifest.device_loss).get_or_insert_with(|| format!("it {OUTLIVES}"));
            let content = Content::Manifest(Box::new(manifest.clone()));
            (self.supervisor.context().store()).put(Name::manifest(&manifest.process), content);
        }
    }

    /// Takes a last reading of what still runs, and waits for the files. Until the agent ends, the
    /// loop must go on passing the targets' signals.
    pub(super) async fn finish(mut self) -> Outcome {
        self.supervisor.leave_all();
        // One more request to stop may be an echo of the first, as from `timeout` or a shell.
        let mut requests = 0;
        let mut is_urged = |notification| {
            requests += usize::from(
                matches!(notification, Notification::Signal(signal) if asks_to_stop(signal.ssi_signo)),
            );
            requests > 1
        };
        let cut_short = match self.uploader {
            Some(_) => {
                "stopped before everything was written and uploaded; a window that is in the \
                        folder stays for the next --upload from there"
            }
            None => "stopped before every file was written",
        };
        let cut_short = || anyhow::anyhow!(cut_short);
        let mut deadline = Instant::now() + LAST_READING_PATIENCE;
        while !self.supervisor.is_idle() {
            let Ok(notification) = tokio::time::timeout_at(deadline, self.next()).await else {
                self.outcome.fail(anyhow::anyhow!(
                    "gave up on a process whose files or memory do not answer"
                ));
                break;
            };
            if let Notification::Finished(..) = notification {
                deadline = Instant::now() + LAST_READING_PATIENCE;
            }
            if is_urged(notification) {
                self.outcome.fail(cut_short());
                return self.outcome;
            }
        }
        if let Some(cause) = self.supervisor.context().first_gap() {
            self.outcome.note_gap(cause);
        }
        let finish = move || {
            let unwritten = self.writer.finish();
            self.events.into_iter().for_each(Stream::finish);
            (unwritten, self.uploader.map_or(Ok(()), Uploader::finish))
        };
        let mut written = spawn_at_leisure(finish);
        let is_daemon = self.supervisor.context().is_daemon();
        loop {
            tokio::select! {
                finished = &mut written => {
                    let (unwritten, uploaded) = finished.expect("the writer does not panic");
                    self.outcome.note_unwritten(unwritten);
                    break match uploaded {
                        Ok(()) => {}
                        // Its next start sends them.
                        Err(cause @ Unfinished::Unsent { .. }) if is_daemon => warn!("{cause}"),
                        Err(cause) => self.outcome.fail(cause),
                    };
                }
                notification = self.supervisor.next() => {
                    if let Notification::Signal(signal) = &notification {
                        (self.signal_listener)(signal);
                    }
                    if is_urged(notification) {
                        break self.outcome.fail(cut_short());
                    }
                }
            }
        }
        self.outcome
    }
}

/// Under `nohup` a hang-up is no such request.
pub(super) fn asks_to_stop(signal: u32) -> bool {
    match signal as i32 {
        libc::SIGINT | libc::SIGTERM | libc::SIGQUIT => true,
        libc::SIGHUP => !Inherited::get().ignores(libc::SIGHUP),
        _ => false,
    }
}
