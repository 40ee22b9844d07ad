//! The supervisor's parts, and what a front end may ask of them.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::job_control::JobControl;
use super::readings::{Readings, Requests};
use super::schedule::Schedule;
use super::signals::Signals;
use super::workers::Workers;
use crate::follow::{Context, Followed, Window};
use crate::hold::{FlushRequests, Flusher, GpuFlush, HoldOptions, Mechanisms, Stalls, Tracer};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) holds: HoldOptions,
    pub(crate) interval: Option<Duration>,
    pub(crate) gpu_flush: GpuFlush,
}

pub(crate) struct Supervisor {
    pub(super) context: Arc<Context>,
    pub(super) signals: Signals,
    pub(super) tracer: Tracer,
    pub(super) mechanisms: Mechanisms,
    pub(super) stalls: Stalls,
    pub(super) flushes: FlushRequests,
    pub(super) workers: Workers,
    pub(super) schedule: Schedule,
    pub(super) requests: Requests,
    pub(super) job_control: JobControl,
    /// Whether the tracer may have more to report.
    pub(super) is_tracer_ready: bool,
    pub(super) is_leaving: bool,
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
}
