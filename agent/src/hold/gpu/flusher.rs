//! Getting a session begun by the right thread, and ended in time.
//!
//! The driver obeys only the thread that traces the process's leader. That is the main thread, or for
//! a process that is not traced a thread that seizes the leader without stopping it.

use std::sync::mpsc::{RecvTimeoutError, SyncSender, channel, sync_channel};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid, gettid};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::FlushError;
use super::session::{Driver, Session};
use crate::hold::tracer::seize_without_events;
use crate::process::{AccessError, Process, Thread};
use crate::sys::tasks;

/// A killed process loses nothing by waiting.
const LONGEST_AT_DEATH: Duration = Duration::from_secs(10);
/// For a tracer that is about to let go.
const LOOK_AGAIN: Duration = Duration::from_micros(200);

/// At which readings of code objects the GPU's cache is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GpuFlush {
    Never,
    AtDeathBySignal,
    Always,
}

impl From<Option<bool>> for GpuFlush {
    fn from(choice: Option<bool>) -> Self {
        match choice {
            Some(false) => Self::Never,
            None => Self::AtDeathBySignal,
            Some(true) => Self::Always,
        }
    }
}

struct Request {
    driver: Driver,
    process: Arc<Process>,
    reply: SyncSender<Result<Session, FlushError>>,
}

/// A worker's way to a flush.
pub(crate) struct Flusher {
    when: GpuFlush,
    /// How long the queues of a living process may be suspended.
    longest: Duration,
    main_thread: UnboundedSender<Request>,
    /// Each session shares it for as long as it lasts.
    sessions: Arc<RwLock<()>>,
}

/// The main thread's part.
pub(crate) struct FlushRequests {
    requests: UnboundedReceiver<Request>,
    sessions: Arc<RwLock<()>>,
}

impl FlushRequests {
    /// No session begins until the value is dropped. `None` while one is under way.
    pub(crate) fn keep_out(&self) -> Option<impl Sized> {
        self.sessions.try_write().ok()
    }

    /// Nothing is lost if the future is dropped.
    pub(crate) async fn serve_next(&mut self) {
        let Some(request) = self.requests.recv().await else {
            return std::future::pending().await;
        };
        // A session that nobody takes is dropped, and so ends.
        let _ = (request.reply).send(Session::begin(request.driver, request.process));
    }
}

impl Flusher {
    pub(crate) fn new(when: GpuFlush, longest: Duration) -> (Self, FlushRequests) {
        let (main_thread, requests) = unbounded_channel();
        let sessions = Arc::<RwLock<()>>::default();
        let flusher = Self {
            when,
            longest,
            main_thread,
            sessions: sessions.clone(),
        };
        (flusher, FlushRequests { requests, sessions })
    }

    pub(crate) fn is_wanted(&self, is_killed: bool) -> bool {
        self.when == GpuFlush::Always || self.when == GpuFlush::AtDeathBySignal && is_killed
    }

    /// Runs `read` in any case, and tells whether the queues were suspended all the while.
    pub(crate) fn during<T>(
        &self,
        process: &Arc<Process>,
        is_killed: bool,
        read: impl FnOnce() -> T,
    ) -> (T, Result<(), FlushError>) {
        let longest = match is_killed {
            true => self.longest.max(LONGEST_AT_DEATH),
            false => self.longest,
        };
        // A thread may be held meanwhile, and its hold must leave time for a plain reading.
        let patience = longest / 2;
        let (process, main_thread) = (process.clone(), self.main_thread.clone());
        let sessions = self.sessions.clone();
        let (tell, news) = channel();
        let (release, released) = channel::<()>();
        let (introduce, keeper) = channel();
        // On a thread of its own the session ends in time, whatever becomes of `read`. That thread's
        // end also lets go of a leader that it has seized.
        let keep = move || {
            let _ = introduce.send(gettid());
            let _under_way = sessions.read();
            let _session = match begin(process, &main_thread, Instant::now() + patience) {
                Ok(session) => session,
                Err(cause) => return drop(tell.send(Err(cause))),
            };
            let _ = tell.send(Ok(()));
            let _ = tell.send(match released.recv_timeout(longest) {
                Err(RecvTimeoutError::Timeout) => Err(FlushError::TooSlow),
                _ => Ok(()),
            });
        };
        if let Err(cause) = thread::Builder::new().spawn(keep) {
            return (read(), Err(FlushError::Agent(cause)));
        }
        let begun = (news.recv_timeout(patience)).unwrap_or(Err(FlushError::TooSlow));
        if let Err(FlushError::TooSlow) = begun {
            drop(release);
            return (read(), begun);
        }
        let result = read();
        drop(release);
        let flushed = begun.and_then(|()| news.recv().unwrap_or(Err(FlushError::TooSlow)));
        // A hung GPU can keep the driver from ending the session, and must not cost the reading.
        (keeper.try_iter()).for_each(|keeper| await_end(keeper, Instant::now() + patience / 2));
        (result, flushed)
    }
}

/// Joining a thread would return before Linux has let its tracee go, which a leak check may want next.
fn await_end(thread: Pid, deadline: Instant) {
    while tasks::is_thread_of(thread, getpid()) && Instant::now() < deadline {
        thread::sleep(LOOK_AGAIN);
    }
}

fn begin(
    process: Arc<Process>,
    main_thread: &UnboundedSender<Request>,
    deadline: Instant,
) -> Result<Session, FlushError> {
    let driver = Driver::open()?;
    if (process.leader().status()).is_ok_and(|it| it.tracerpid == getpid().as_raw()) {
        let (reply, answer) = sync_channel(1);
        let _ = main_thread.send(Request {
            driver,
            process,
            reply,
        });
        return answer.recv().unwrap_or(Err(FlushError::TooSlow));
    }
    seize_leader(&process, deadline)?;
    Session::begin(driver, process)
}

fn seize_leader(process: &Process, deadline: Instant) -> Result<(), FlushError> {
    let (pid, leader) = (process.pid(), process.leader());
    // The thread of a slow flush before this one may not have ended yet.
    let is_leaving = |tracer| {
        let status = Thread(Pid::from_raw(tracer)).status();
        !status.is_ok_and(|it| it.tgid != getpid().as_raw())
    };
    let mut has_retried = false;
    loop {
        match process.live_thread() {
            Ok(thread) if process.has_ended() || thread != leader => {
                return Err(FlushError::NoLeader);
            }
            Ok(_) => {}
            Err(cause) => return Err(FlushError::Untraceable(AccessError::explain(pid, cause))),
        }
        let Err(cause) = seize_without_events(leader) else {
            return Ok(());
        };
        match AccessError::explain_tracing(pid, leader, cause.into()) {
            AccessError::Traced { tracer, .. }
                if is_leaving(tracer) && Instant::now() < deadline =>
            {
                thread::sleep(LOOK_AGAIN);
            }
            AccessError::Traced { name, tracer, .. } => {
                return Err(FlushError::Traced { name, tracer });
            }
            // The tracer may have left just now.
            _ if !std::mem::replace(&mut has_retried, true) => {}
            cause => return Err(FlushError::Untraceable(cause)),
        }
    }
}
