//! Taking processes on.

use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::{Pid, getpid};
use tokio::time::Instant;
use tracing::warn;

use super::schedule::Queue;
use super::state::Supervisor;
use super::worker::{Report, Worker};
use crate::follow::{Admission, Job, Tracing};
use crate::hold::{Hold, Mechanism, SyscallTracing, tracing_drops_privileges};
use crate::process::{AccessError, Process, Thread};

/// Setting a probe makes the kernel visit every process that maps the file. From this many followed
/// processes on, a further one gets patches, and a daemon reads it only once its turn has come.
const CROWD: usize = 16;

impl Supervisor {
    /// Follows a running process, and what it starts from now on. [`Notification::Attached`](super::Notification::Attached) follows.
    pub(crate) fn attach(&mut self, process: Process) -> Result<(), AccessError> {
        self.follow(process, self.mechanisms.options().trace, Job::Attach)
    }

    /// Follows a child of the agent from its exec of one of `candidates` on. It may start once
    /// [`Notification::Attached`](super::Notification::Attached) has come.
    pub(crate) fn adopt(
        &mut self,
        child: Process,
        candidates: Vec<PathBuf>,
    ) -> Result<(), AccessError> {
        let pid = child.pid();
        self.follow(
            child,
            self.mechanisms.options().trace,
            Job::AwaitExec(candidates),
        )?;
        self.job_control.set_command(pid);
        self.guard_exec(pid);
        Ok(())
    }

    pub(super) fn follow(
        &mut self,
        process: Process,
        trace: bool,
        first: Job,
    ) -> Result<(), AccessError> {
        if trace {
            self.tracer.seize(&process)?;
        }
        let tracing = if trace { Tracing::On } else { Tracing::Off };
        (self.start_worker(process, tracing, false)).give_and_report(first, Some(Report::Attached));
        Ok(())
    }

    /// Like [`Self::attach`], for the daemon. A process that a debugger holds is followed with
    /// probes alone.
    pub(crate) fn admit(
        &mut self,
        process: Process,
        wanted: Tracing,
        mut admission: Admission,
    ) -> Result<(), AccessError> {
        // Probes that are slow to link would hold up every other process meanwhile.
        let traces_now = match wanted {
            Tracing::OnceInstrumented => self.mechanisms.main() != Mechanism::Probes,
            wanted => wanted == Tracing::On,
        };
        let tracing = match wanted {
            _ if traces_now => self.try_tracing(&process)?,
            wanted => wanted,
        };
        let is_young = admission.inode.is_some();
        let mut pause = None;
        // No patch can be written while a thread waits in the kernel, so the tracer takes over.
        if tracing == Tracing::On && is_young && self.mechanisms.has_patches() {
            let deadline = Instant::now() + self.mechanisms.options().hold_timeout;
            pause = Some(self.tracer.hold_all(process.pid(), deadline));
            let has_waited = admission.hold.take().is_some_and(Hold::release);
            admission.hold = pause.clone().filter(|_| has_waited);
            admission.is_starting &= has_waited;
        }
        let is_read_later = tracing == Tracing::On && !is_young && self.is_crowded();
        admission.is_read_later = is_read_later;
        let worker = self.start_worker(process, tracing, is_young);
        if is_read_later {
            self.schedule.add(Queue::ReadingToEvict, worker.key());
        }
        if let Some(hold) = &admission.hold {
            self.stalls.watch(hold, worker.process());
        }
        worker.give_and_report(Job::Admit(admission, pause), Some(Report::Attached));
        Ok(())
    }

    pub(super) fn try_tracing(&mut self, process: &Process) -> Result<Tracing, AccessError> {
        let is_own_thread = |tid| Thread(getpid()).path(&format!("task/{tid}")).exists();
        match self.tracer.seize(process) {
            // A stalled thread of it is held for a moment, so its follower is to ask again.
            Err(AccessError::Traced { tracer, .. }) if is_own_thread(tracer) => {
                Ok(Tracing::OnceInstrumented)
            }
            Err(AccessError::Traced { pid, name, .. }) => {
                let consequence = match self.mechanisms.has_probes() {
                    true => "it is followed with probes alone",
                    false => "it is read only at intervals, and its end is lost",
                };
                warn!("{name} traces pid {pid}, so {consequence}");
                Ok(Tracing::Off)
            }
            seized => seized.map(|()| Tracing::On),
        }
    }

    pub(super) fn on_birth(&mut self, pid: Pid, borrows_memory: bool, hold: Hold) {
        let process = match Process::open(pid) {
            Ok(process) => process,
            Err(cause) => {
                let message = format!("cannot follow a new process: {cause}");
                warn!("{message}");
                self.context.note_gap(|| message);
                self.tracer.let_go(pid);
                return;
            }
        };
        if self.is_leaving && (borrows_memory || !self.may_have_inherited_patches(&process)) {
            return;
        }
        let worker = self.start_worker(process, Tracing::On, true);
        match borrows_memory {
            true => worker.give_with_next(Job::Borrow),
            false => worker.give(Job::Born(hold.clone())),
        }
        // `status` must come to show one that never calls exec.
        if borrows_memory && self.context.is_daemon() {
            self.schedule.add(Queue::Publishing, worker.key());
        }
        if self.is_leaving {
            worker.finish_during(hold);
        } else if borrows_memory || self.mechanisms.main() == Mechanism::Tracer {
            self.guard_exec(pid);
        }
    }

    fn may_have_inherited_patches(&self, child: &Process) -> bool {
        let parent = child.leader().stat().map(|stat| Pid::from_raw(stat.ppid));
        self.mechanisms.has_patches() && parent.is_ok_and(|parent| self.is_following(parent))
    }

    /// A process that `is_young` has just started, and may well be about to end.
    fn start_worker(&mut self, process: Process, tracing: Tracing, is_young: bool) -> Arc<Worker> {
        // Linking a probe takes the kernel longer than a young process may live.
        let prefers_patches = is_young || self.is_crowded();
        let tracer = (tracing == Tracing::On).then_some(&mut self.tracer);
        let worker = self.workers.start(process, tracing, |key, process| {
            (self.mechanisms).traps(key, process, prefers_patches, tracer, self.context.files())
        });
        if tracing != Tracing::On {
            self.workers.await_end(&worker);
        }
        worker
    }

    fn is_crowded(&self) -> bool {
        self.workers.count() >= CROWD
    }

    /// For a process in which no site is armed.
    fn guard_exec(&mut self, pid: Pid) {
        if tracing_drops_privileges() {
            self.tracer.trace_system_calls(pid, SyscallTracing::Briefly);
        }
    }
}
