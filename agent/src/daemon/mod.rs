//! The service that follows every matching process on the machine.

mod admission;
mod config;
mod control;
mod filter;
mod judge;
mod metrics;
mod status;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow, ensure};
use collector_common::watch::FileKey;
use nix::unistd::Pid;
use sd_notify::NotifyState;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

pub(crate) use self::config::Config;
use self::control::{Answer, Desk, Reply};
pub(crate) use self::control::{DEFAULT_SOCKET, Request, ask};
use self::filter::Filter;
use self::judge::Judgement;
pub(crate) use self::status::Status;
use self::status::Totals;
use crate::collector::{Collector, Context, Happening};
use crate::hold::{Holding, Lookout, Probes, ProbesError, Sighted, StartHold, remedy_for};
use crate::logging;
use crate::process::Process;
use crate::reading;
use crate::store::timestamp;
use crate::text::Text;

/// How often the daemon checks on its watch, unless systemd's watchdog wants it more often.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Where the daemon's settings come from.
pub(crate) struct Sources {
    pub(crate) flags: Config,
    pub(crate) file: Option<PathBuf>,
    /// `None` for the usual place, which a second daemon does without.
    pub(crate) socket: Option<PathBuf>,
}

/// The survey goes on to another process when this is dropped.
type SurveyTurn = oneshot::Sender<()>;

/// How the daemon came to know a process that it has admitted and not yet met.
enum Unmet {
    Sighted,
    Surveyed { _turn: SurveyTurn },
}

enum Finding {
    Judged(Judgement),
    Surveyed(Pid, Option<(Process, u32)>, SurveyTurn),
}

struct Daemon<'a> {
    collector: &'a mut Collector,
    context: Arc<Context>,
    lookout: Lookout,
    sources: Sources,
    config: Config,
    /// The followers read it too, at each exec.
    filter: Arc<RwLock<Arc<Filter>>>,
    findings: UnboundedSender<Finding>,
    /// Processes that a survey has yet to look at.
    surveys: usize,
    /// Those that the survey under way has listed.
    listed: HashSet<Pid>,
    /// It has taken a process on since it last listed them.
    has_admitted: bool,
    listings: u8,
    /// Those that the last reload's filters may keep out.
    before_reload: HashSet<Pid>,
    /// Admitted processes of which something can still be missed.
    unmet: HashMap<Pid, Unmet>,
    /// Sightings of followed processes, held until their followers have answered.
    awaiting: HashMap<Pid, VecDeque<Sighted>>,
    released: HashMap<Pid, Process>,
    releasing: HashMap<Pid, Vec<Reply>>,
    /// How many processes have run each such file.
    unjudged: HashMap<FileKey, u64>,
    last_missed: Option<Pid>,
    started: SystemTime,
    totals: Totals,
}

/// Works until a signal asks it to stop. The caller then takes the last readings.
pub(crate) async fn serve(
    collector: &mut Collector,
    context: Arc<Context>,
    sources: Sources,
    config: Config,
    hold_timeout: Duration,
) -> anyhow::Result<()> {
    let holding = config.hold_at_start.unwrap_or(true).then_some(Holding {
        patience: hold_timeout,
        may_probe: config.start_probes.unwrap_or(false),
    });
    let lookout = Lookout::start(holding).map_err(with_remedy)?;
    check_tracing(&config, collector)?;
    debug!("starting processes wait at: {:?}", lookout.start_hold());
    if let Some(cause) = lookout.obstacle() {
        warn!(
            "cannot hold a starting process, so a short one may be missed, which `status` counts: {cause}; {}",
            cause.remedy()
        );
    }
    let (desk, mut requests) = unbounded_channel();
    let _socket = open_socket(sources.socket.as_deref(), Desk(desk.clone()))?;
    if let Some(address) = config.metrics {
        info!(
            "serving metrics at http://{}/metrics",
            metrics::serve(address, Desk(desk.clone())).await?
        );
    }
    let filter = Arc::<RwLock<Arc<Filter>>>::default();
    let shared = filter.clone();
    context.follow_only(move |thread, kinds| current(&shared).admits(thread, kinds));
    let (findings, mut found) = unbounded_channel();
    let mut daemon = Daemon {
        collector,
        context,
        lookout,
        sources,
        config,
        filter,
        findings,
        surveys: 0,
        listed: HashSet::new(),
        has_admitted: false,
        listings: 0,
        before_reload: HashSet::new(),
        unmet: HashMap::new(),
        awaiting: HashMap::new(),
        released: HashMap::new(),
        releasing: HashMap::new(),
        unjudged: HashMap::new(),
        last_missed: None,
        started: SystemTime::now(),
        totals: Totals::default(),
    };
    daemon.apply_config()?;

    let mut heartbeat = tokio::time::interval(
        sd_notify::watchdog_enabled().map_or(HEARTBEAT, |limit| HEARTBEAT.min(limit / 3)),
    );
    let mut announcement = Some("ready");
    loop {
        tokio::select! {
            happening = daemon.collector.next() => match happening {
                Happening::Signal(signal) => match signal.ssi_signo as i32 {
                    libc::SIGHUP if daemon.reload() => drop(announcement.get_or_insert("reloaded")),
                    libc::SIGINT | libc::SIGTERM | libc::SIGQUIT => break,
                    _ => {}
                },
                Happening::Met(pid) => drop(daemon.unmet.remove(&pid)),
                Happening::CheckedIn(pid) => daemon.on_checked_in(pid),
                Happening::Finished(pid, result) => daemon.on_finished(pid, result),
                _ => {}
            },
            sighted = daemon.lookout.next() => daemon.on_sighted(sighted),
            Some(finding) = found.recv() => match finding {
                Finding::Judged(judgement) => daemon.on_judged(judgement),
                Finding::Surveyed(pid, admitted, turn) => daemon.on_surveyed(pid, admitted, turn),
            },
            Some((request, reply)) = requests.recv() => daemon.answer(request, reply),
            _ = heartbeat.tick() => daemon.check_health()?,
        }
        if let Some(word) = announcement.take_if(|_| daemon.is_settled()) {
            daemon.announce(word);
        }
    }
    notify(&[NotifyState::Stopping]);
    Ok(())
}

fn with_remedy(cause: ProbesError) -> anyhow::Error {
    anyhow!("{cause}; {}", remedy_for(&cause))
}

/// With neither the tracer nor probes, no process's end would be read.
fn check_tracing(config: &Config, collector: &Collector) -> anyhow::Result<()> {
    if config.trace.unwrap_or(true) || collector.has_probes() {
        return Ok(());
    }
    const REFUSAL: &str = "`trace = false` and --no-trace need probes";
    // The collector has gone on without them, and kept no cause.
    Err(match Probes::load(Duration::ZERO) {
        Err(cause) => with_remedy(cause).context(REFUSAL),
        Ok(_) => anyhow!("{REFUSAL}, which did not load at the start; start the daemon again"),
    })
}

fn current(filter: &RwLock<Arc<Filter>>) -> Arc<Filter> {
    filter.read().expect("no holder panics").clone()
}

fn open_socket(given: Option<&Path>, desk: Desk) -> anyhow::Result<Option<control::Listening>> {
    let path = given.unwrap_or(Path::new(DEFAULT_SOCKET));
    match control::listen(path, desk)
        .with_context(|| format!("cannot listen at {}", Text::of(path)))
    {
        Err(cause) if given.is_none() => {
            warn!(
                "{cause:#}; `profdrain status` will not reach this daemon unless it gets a --socket of its own"
            );
            Ok(None)
        }
        listening => listening.map(Some),
    }
}

/// Does nothing unless systemd started the daemon.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(cause) = sd_notify::notify(states) {
        warn!("cannot notify systemd: {cause}");
    }
}

impl Daemon<'_> {
    fn filter(&self) -> Arc<Filter> {
        current(&self.filter)
    }

    /// The watch is set before the survey, so each process is either sighted or found.
    fn apply_config(&mut self) -> anyhow::Result<()> {
        let filter = self.config.filter();
        let users: Vec<_> = filter.users.iter().map(|user| user.0).collect();
        let wanted = filter.wanted();
        *self.filter.write().expect("no holder panics") = Arc::new(filter);
        self.lookout.look_for(wanted, &users)?;
        self.collector.set_interval(self.config.interval);
        self.context.store().set_size_limit(self.config.size_limit);
        self.before_reload = self.collector.followed().map(|(pid, _)| pid).collect();
        self.survey();
        Ok(())
    }

    /// Returns whether there are new settings.
    fn reload(&mut self) -> bool {
        let reloaded = self
            .sources
            .flags
            .over(self.sources.file.as_deref())
            .and_then(|config| {
                check_tracing(&config, self.collector)?;
                notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
                if self.config.needs_restart_for(&config) {
                    warn!(
                        "output, metrics, patch, hold_timeout, hold_at_start and start_probes change only with a restart"
                    );
                }
                self.config = config;
                self.apply_config()
            });
        reloaded
            .map_err(|cause| self.fail(cause.context("the old settings stay")))
            .is_ok()
    }

    /// Whether every process that was running when the settings came has been dealt with.
    fn is_settled(&self) -> bool {
        self.surveys == 0 && self.unmet.values().all(|it| matches!(it, Unmet::Sighted))
    }

    fn announce(&self, word: &str) {
        let count = self.collector.followed().count();
        let detail = format!(
            "following {count} process{}",
            if count == 1 { "" } else { "es" }
        );
        match word {
            "ready" => logging::say_ready(format_args!("{detail}")),
            _ => info!("{word}, {detail}"),
        }
        notify(&[NotifyState::Ready]);
    }

    fn on_checked_in(&mut self, pid: Pid) {
        if let Some(sightings) = self.awaiting.get_mut(&pid) {
            sightings.pop_front();
            if sightings.is_empty() {
                self.awaiting.remove(&pid);
            }
        }
    }

    fn check_health(&mut self) -> anyhow::Result<()> {
        ensure!(
            !self.lookout.is_blind() && !self.collector.has_lost_its_probes(),
            "the process that keeps the daemon's probes was killed; start the daemon again"
        );
        if self.lookout.has_overflowed() {
            self.fail(anyhow!("processes started faster than they could be reported; looking for those that still run"));
            self.survey();
        }
        if let Some(probes) = self.lookout.start_probes() {
            tokio::task::spawn_blocking(move || probes.sweep());
        }
        notify(&[NotifyState::Watchdog]);
        give_memory_back();
        Ok(())
    }

    fn answer(&mut self, request: Request, reply: Reply) {
        let folder = self.context.store().folder();
        let folder = std::path::absolute(folder.path()).unwrap_or_default();
        let answer = match request {
            Request::Release(pid) => return self.release(Pid::from_raw(pid), reply),
            Request::Folder => Answer::Folder(folder),
            Request::Status => {
                let mut followed: Vec<_> = self
                    .collector
                    .followed()
                    .filter_map(|(_, followed)| followed)
                    .collect();
                followed.sort_by_key(|followed| followed.manifest.process.pid);
                Answer::Status(Box::new(Status {
                    version: status::VERSION,
                    pid: std::process::id(),
                    started: timestamp(self.started),
                    folder: folder.to_string_lossy().into_owned(),
                    holds_at_start: self.lookout.start_hold() != StartHold::None,
                    followed,
                    totals: self.totals.clone(),
                    health: self.context.store().health(),
                }))
            }
        };
        let _ = reply.send(Ok(answer));
    }
}

/// glibc would keep what a burst of work has needed.
fn give_memory_back() {
    tokio::task::spawn_blocking(|| {
        reading::thin_out_buffers();
        // SAFETY: the call only gives free memory back.
        unsafe { libc::malloc_trim(0) }
    });
}
