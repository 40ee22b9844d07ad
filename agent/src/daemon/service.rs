//! The daemon's loop: its settings, its watch on the machine, and its answers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow, ensure};
use nix::unistd::Pid;
use sd_notify::NotifyState;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tracing::{debug, info, warn};

use super::config::Config;
use super::control::{self, Answer, DEFAULT_SOCKET, Reply, Request, Requests};
use super::endpoints;
use super::filter::Filter;
use super::folder_size::folder_bytes;
use super::judge::{Judge, Judgement};
use super::roster::{Found, Roster};
use super::status::{self, Status};
use super::survey::{Survey, Surveyed};
use crate::format::timestamp;
use crate::hold::{Holding, Probes, ProbesError, Sighted, StartHold, Watch};
use crate::logging;
use crate::process::{Process, budget};
use crate::store::Room;
use crate::supervisor::{Notification, Supervisor, spawn_at_leisure};
use crate::sys::{buffers, pages};
use crate::text::Text;
use crate::upload::Uploads;

/// How often the daemon checks on its watch, unless systemd's watchdog wants it more often.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Where the daemon's settings come from.
pub(crate) struct Sources {
    pub(crate) flags: Config,
    pub(crate) file: Option<PathBuf>,
    /// `None` for the usual place, which a second daemon does without.
    pub(crate) socket: Option<PathBuf>,
}

struct Daemon<'a> {
    supervisor: &'a mut Supervisor,
    watch: Watch,
    config: Config,
    /// The followers read it too, at each exec.
    filter: Arc<RwLock<Arc<Filter>>>,
    judgements: UnboundedSender<Judgement>,
    survey: Survey,
    roster: Roster,
    /// Those that the last reload's filters may keep out.
    before_reload: HashSet<Pid>,
    is_ready: bool,
    started: SystemTime,
    uploads: Option<Uploads>,
}

/// Works until a signal asks it to stop. The caller then takes the last readings.
pub(crate) async fn serve(
    supervisor: &mut Supervisor,
    sources: Sources,
    config: Config,
    uploads: Option<Uploads>,
) -> anyhow::Result<()> {
    let watch = start_watch(&config, supervisor)?;
    let (sender, mut requests) = unbounded_channel();
    let sender = Requests(sender);
    let _socket = open_socket(sources.socket.as_deref(), sender.clone())?;
    if let Some(address) = config.metrics {
        let bound = endpoints::serve(address, sender).await?;
        info!("serving metrics at http://{bound}/metrics");
    }
    let filter = Arc::<RwLock<Arc<Filter>>>::default();
    let shared = filter.clone();
    (supervisor.context()).follow_only(move |thread, kinds| current(&shared).admits(thread, kinds));
    let (judgements, mut judged) = unbounded_channel();
    let mut daemon = Daemon {
        supervisor,
        watch,
        config,
        filter,
        judgements,
        survey: Survey::new(),
        roster: Roster::default(),
        before_reload: HashSet::new(),
        is_ready: false,
        started: SystemTime::now(),
        uploads,
    };
    daemon.apply_config()?;

    let mut heartbeat = tokio::time::interval(
        sd_notify::watchdog_enabled().map_or(HEARTBEAT, |limit| HEARTBEAT.min(limit / 3)),
    );
    let mut announcement = Some("ready");
    loop {
        tokio::select! {
            notification = daemon.supervisor.next() => match notification {
                Notification::Signal(signal) => match signal.ssi_signo as i32 {
                    libc::SIGHUP if daemon.reload(&sources) => drop(announcement.get_or_insert("reloaded")),
                    libc::SIGINT | libc::SIGTERM | libc::SIGQUIT => break,
                    _ => {}
                },
                Notification::Attached(pid) => daemon.roster.on_attached(pid),
                Notification::CheckedIn(pid) => daemon.roster.on_checked_in(pid),
                Notification::Finished(pid, outcome) => {
                    let waiting = daemon.roster.on_finished(pid, outcome);
                    waiting.into_iter().for_each(|sighted| daemon.on_sighted(sighted));
                }
                Notification::Ended(..) => {}
            },
            sighted = daemon.watch.next() => daemon.on_sighted(sighted),
            Some(judgement) = judged.recv() => daemon.on_judged(judgement),
            surveyed = daemon.survey.next() => daemon.on_surveyed(surveyed),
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

fn start_watch(config: &Config, supervisor: &Supervisor) -> anyhow::Result<Watch> {
    let holding = config.hold_at_start.unwrap_or(true).then_some(Holding {
        patience: supervisor.mechanisms().options().hold_timeout,
        may_probe: config.start_probes.unwrap_or(false),
    });
    let watch = Watch::start(holding).map_err(with_remedy)?;
    check_tracing(config, supervisor)?;
    debug!("starting processes wait at: {:?}", watch.start_hold());
    if let Some(cause) = watch.obstacle() {
        warn!(
            "cannot hold a starting process, so a short one may be missed, which `status` counts: {cause}; {}",
            cause.remedy()
        );
    }
    Ok(watch)
}

fn with_remedy(cause: ProbesError) -> anyhow::Error {
    anyhow!("{cause}; {}", cause.remedy())
}

/// With neither the tracer nor probes, no process's end would be read.
fn check_tracing(config: &Config, supervisor: &Supervisor) -> anyhow::Result<()> {
    if config.may_trace() || supervisor.mechanisms().has_probes() {
        return Ok(());
    }
    const REFUSAL: &str = "`trace = false` and --no-trace need probes";
    // The supervisor has gone on without them, and kept no cause.
    Err(match Probes::load(Duration::ZERO) {
        Err(cause) => with_remedy(cause).context(REFUSAL),
        Ok(_) => anyhow!("{REFUSAL}, which did not load at the start; start the daemon again"),
    })
}

fn current(filter: &RwLock<Arc<Filter>>) -> Arc<Filter> {
    filter.read().expect("no holder panics").clone()
}

fn open_socket(
    given: Option<&Path>,
    requests: Requests,
) -> anyhow::Result<Option<control::Listening>> {
    let path = given.unwrap_or(Path::new(DEFAULT_SOCKET));
    match control::listen(path, requests)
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
    fn judge(&self) -> Judge {
        let context = self.supervisor.context().clone();
        Judge::new(context, current(&self.filter), self.watch.start_probes())
    }

    /// The watch is set before the survey, so each process is either sighted or found.
    fn apply_config(&mut self) -> anyhow::Result<()> {
        let filter = self.config.filter();
        let users: Vec<_> = filter.users.iter().map(|user| user.0).collect();
        let wanted = filter.wanted();
        *self.filter.write().expect("no holder panics") = Arc::new(filter);
        self.watch.look_for(wanted, &users)?;
        self.supervisor.set_interval(self.config.interval);
        (self.supervisor.context().store()).set_size_limit(self.config.size_limit);
        if self.uploads.is_none() {
            let room = self.config.retention.map_or(Room::Summing, Room::Dropping);
            self.supervisor.context().store().make_room_by(room);
        }
        budget::choose(self.config.memory_limit);
        self.before_reload = self.supervisor.followed().map(|(pid, _)| pid).collect();
        self.survey.begin(&self.judge());
        Ok(())
    }

    /// Returns whether there are new settings.
    fn reload(&mut self, sources: &Sources) -> bool {
        let reloaded = (sources.flags.over(sources.file.as_deref())).and_then(|config| {
            check_tracing(&config, self.supervisor)?;
            notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
            if self.config.needs_restart_for(&config) {
                warn!(
                    "output, metrics, upload, window, service, upload_timeout, patch, hold_timeout, hold_at_start, start_probes, gpu_flush, host_name, runtime_folder and command_lines change only with a restart"
                );
            }
            self.config = config;
            self.apply_config()
        });
        (reloaded.map_err(|cause| self.roster.fail(cause.context("the old settings stay")))).is_ok()
    }

    /// Whether every process that was running when the settings came has been dealt with.
    fn is_settled(&self) -> bool {
        self.survey.is_over() && !self.roster.is_attaching_surveyed()
    }

    fn announce(&mut self, word: &str) {
        self.is_ready = true;
        self.uploads.iter().for_each(Uploads::note_ready);
        let count = self.supervisor.followed().count();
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

    fn admit(&mut self, process: Process, kinds: u32, found: Found) {
        (self.roster).admit(
            self.supervisor,
            process,
            kinds,
            self.config.may_trace(),
            found,
        );
    }

    fn on_surveyed(
        &mut self,
        Surveyed {
            pid,
            admitted,
            turn,
        }: Surveyed,
    ) {
        let was_following = self.supervisor.is_following(pid);
        match admitted {
            Some((process, kinds)) if !was_following => {
                self.admit(process, kinds, Found::Surveyed(turn));
            }
            None if self.before_reload.remove(&pid) => self.supervisor.let_go(pid),
            _ => {}
        }
        let was_admitted = !was_following && self.supervisor.is_following(pid);
        self.survey.note_dealt_with(was_admitted, &self.judge());
    }

    fn on_sighted(&self, sighted: Sighted) {
        let (judge, judgements) = (self.judge(), self.judgements.clone());
        tokio::task::spawn_blocking(move || {
            judge.sighted(sighted, |judgement| drop(judgements.send(judgement)));
        });
    }

    fn on_judged(&mut self, judgement: Judgement) {
        let Judgement {
            sighted,
            process,
            kind,
            has_moved_on,
            objections,
            lasting,
        } = judgement;
        // Another process may have shown what the file is since this one was sighted.
        let kind = kind.or_else(|| self.watch.kind_of(sighted.file));
        let wanted =
            kind.filter(|it| it & current(&self.filter).wanted() != 0 && !objections.any());
        let is_followed = self.supervisor.is_following(sighted.pid);
        let misses = self.roster.misses();
        match (sighted.kind, kind) {
            (None, Some(kind)) => {
                self.watch.remember_file(sighted.file, kind);
                misses.note_judged(sighted.file, wanted.is_some());
            }
            (_, None) if !is_followed && !objections.any() => {
                misses.note_doubt(sighted.pid, sighted.file);
            }
            _ => {}
        }
        if wanted.is_some() && !is_followed && (process.is_none() || has_moved_on) {
            misses.note(sighted.pid);
        }
        if lasting.executable {
            self.watch.pass_over_program(sighted.program);
        }
        if lasting.cgroup {
            self.watch.pass_over_cgroup(sighted.cgroup);
        }
        let Some(kind) = wanted else {
            return;
        };
        match process {
            // Its follower may be about to leave it, and is asked.
            Some(_) if self.supervisor.check_in(sighted.pid, sighted.hold.as_ref()) => {
                self.roster.await_check_in(sighted);
            }
            Some(process) => self.admit(process, kind, Found::Sighted(sighted)),
            None => {}
        }
    }

    /// Those that do not come to the loop by themselves.
    fn gather_errors(&mut self) {
        let failures = self.supervisor.context().store().take_failures();
        self.roster.note_failures(failures);
        if self.watch.was_skipped() {
            self.roster.fail(anyhow!(
                "the kernel has skipped the watch for a moment, so a short process may have been missed; looking for those that still run"
            ));
            self.survey.begin(&self.judge());
        }
        if self.watch.has_overflowed() {
            self.roster.fail(anyhow!(
                "processes started faster than they could be reported; looking for those that still run"
            ));
            self.survey.begin(&self.judge());
        }
    }

    fn check_health(&mut self) -> anyhow::Result<()> {
        ensure!(
            !self.watch.is_blind() && !self.supervisor.mechanisms().has_lost_its_probes(),
            "the process that keeps the daemon's probes was killed; start the daemon again"
        );
        self.gather_errors();
        if let Some(probes) = self.watch.start_probes() {
            spawn_at_leisure(move || probes.sweep());
        }
        notify(&[NotifyState::Watchdog]);
        // glibc would keep what a burst of work has needed.
        spawn_at_leisure(|| {
            buffers::thin_out();
            pages::give_back_free();
        });
        Ok(())
    }

    fn answer(&mut self, request: Request, reply: Reply) {
        self.gather_errors();
        let store = self.supervisor.context().store();
        let folder = std::path::absolute(store.folder().path()).unwrap_or_default();
        let answer = match request {
            Request::Release(pid) => {
                return self
                    .roster
                    .release(self.supervisor, Pid::from_raw(pid), reply);
            }
            Request::IsReady => Answer::IsReady(self.is_ready),
            Request::Folder => Answer::Folder(folder),
            Request::Status => {
                let mut followed: Vec<_> =
                    self.supervisor.followed().filter_map(|it| it.1).collect();
                followed.sort_by_key(|followed| followed.manifest.process.pid);
                let mut status = Box::new(Status {
                    version: status::VERSION,
                    pid: std::process::id(),
                    started: timestamp(self.started),
                    folder: folder.to_string_lossy().into_owned(),
                    holds_at_start: self.watch.start_hold() != StartHold::None,
                    followed,
                    totals: self.roster.totals(),
                    health: store.health(),
                    folder_bytes: None,
                    upload: self.uploads.as_ref().map(Uploads::progress),
                });
                let folder = store.folder();
                return drop(tokio::spawn(async move {
                    status.folder_bytes = folder_bytes(folder).await;
                    let _ = reply.send(Ok(Answer::Status(status)));
                }));
            }
        };
        let _ = reply.send(Ok(answer));
    }
}
