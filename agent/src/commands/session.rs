//! Setting up and winding down a collector, for the commands that follow processes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::outcome::{Outcome, who};
use crate::collector::{Collector, Context, Happening, Settings, Signals};
use crate::events::{self, Stream};
use crate::hold::Mechanism;
use crate::module::StatedVersion;
use crate::process::Inherited;
use crate::store::{Access, Content, Folder, HOST, Manifest, Name, Writer};

/// Threads that may be reading processes at once.
const MAX_WORKERS: usize = 256;
/// How long the agent waits at its end for any one process. systemd waits 90 seconds.
const LAST_READING_PATIENCE: Duration = Duration::from_secs(60);

/// Runs `work` on this thread, which ptrace ties the targets to.
pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_WORKERS)
        .build()?;
    let result = runtime.block_on(work);
    // A worker may be stuck in a target's file system for good.
    runtime.shutdown_background();
    result
}

pub(super) struct Session {
    pub(super) collector: Collector,
    pub(super) context: Arc<Context>,
    pub(super) outcome: Outcome,
    /// Whether to warn of instrumented processes that are left running.
    pub(super) minds_survivors: bool,
    writer: Writer,
    events: Option<Stream>,
}

impl Session {
    pub(super) fn start(
        folder: &Path,
        access: Access,
        stated: StatedVersion,
        settings: Settings,
        events: &events::Options,
    ) -> anyhow::Result<Self> {
        let signals = Signals::take_over()?;
        let writer = Writer::start(Folder::create(folder, access)?)?;
        let context = Context::new(writer.store(), stated);
        let may_probe = matches!(
            settings.holds.mechanism,
            Mechanism::Auto | Mechanism::Probes
        );
        let events = Stream::start(events, access, may_probe)?;
        if let Some(stream) = &events {
            context.report_to(stream.events());
        }
        Ok(Self {
            collector: Collector::new(context.clone(), signals, settings)?,
            context,
            outcome: Outcome::new(folder),
            minds_survivors: false,
            writer,
            events,
        })
    }

    /// The collector's next happening, with each finished process entered in the outcome.
    pub(super) async fn next(&mut self) -> Happening {
        match self.collector.next().await {
            Happening::Finished(pid, result) => {
                match result {
                    Ok(Some(mut manifest)) => {
                        if self.minds_survivors && manifest.end.is_none() && !manifest.is_empty() {
                            self.note_survivor(&mut manifest);
                        }
                        self.outcome.add(*manifest);
                    }
                    Ok(None) => {}
                    Err(cause) => self.outcome.fail(cause),
                }
                Happening::Finished(pid, Ok(None))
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
            (self.context.store()).put(Name::manifest(&manifest.process), content);
        }
    }

    /// Takes a last reading of what still runs, and waits for the files. Until the agent ends, the
    /// loop must go on passing the targets' signals.
    pub(super) async fn finish(mut self) -> Outcome {
        self.collector.leave_all();
        // One more request to stop may be an echo of the first, as from `timeout` or a shell.
        let mut requests = 0;
        let mut is_urged = |happening| {
            requests += usize::from(
                matches!(happening, Happening::Signal(signal) if asks_to_stop(signal.ssi_signo)),
            );
            requests > 1
        };
        let cut_short = || anyhow::anyhow!("stopped before every file was written");
        let mut deadline = Instant::now() + LAST_READING_PATIENCE;
        while !self.collector.is_idle() {
            let Ok(happening) = tokio::time::timeout_at(deadline, self.next()).await else {
                self.outcome.fail(anyhow::anyhow!(
                    "gave up on a process whose files or memory do not answer"
                ));
                break;
            };
            if let Happening::Finished(..) = happening {
                deadline = Instant::now() + LAST_READING_PATIENCE;
            }
            if is_urged(happening) {
                self.outcome.fail(cut_short());
                return self.outcome;
            }
        }
        if let Some(cause) = self.context.first_gap() {
            self.outcome.note_gap(cause);
        }
        let mut written = tokio::task::spawn_blocking(move || {
            let unwritten = self.writer.finish();
            self.events.into_iter().for_each(Stream::finish);
            unwritten
        });
        loop {
            tokio::select! {
                unwritten = &mut written => break self.outcome.note_unwritten(unwritten.expect("the writer does not panic")),
                happening = self.collector.next() => if is_urged(happening) {
                    break self.outcome.fail(cut_short());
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
