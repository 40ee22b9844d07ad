//! Holds at births and deaths, through ptrace. Every signal is passed on, and no system call is
//! stepped through. All of it runs on one thread, as ptrace demands.

mod ptrace;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Pid, gettid};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use self::ptrace::Change;
use super::{Hold, Waiting};
use crate::process::{AccessError, Process, Thread};

/// What happened to a process.
pub(crate) enum Traced {
    /// A followed process made this one, which has not run yet.
    Born { borrows_memory: bool, hold: Hold },
    /// It has a new image, which has not run yet.
    Exec { by_leader: bool, hold: Hold },
    /// Its first thread is ending, and others go on.
    LeaderEnding,
    /// No thread will run again, but the memory is still there.
    Ending { by_signal: bool, hold: Hold },
    /// It is gone, with this status. Children of the agent are reported even if not traced.
    Ended(i32),
}

#[derive(Default)]
struct Group {
    /// The threads that have not reached their exit stop.
    running: HashSet<Thread>,
    end_was_held: bool,
    /// Each thread is detached at its next stop.
    leaving: bool,
}

/// A stop that a [`Hold`] stands for.
struct Stop {
    thread: Thread,
    deadline: Instant,
    is_held: AtomicBool,
}

pub(crate) struct Tracer {
    hold_timeout: Duration,
    groups: HashMap<Pid, Group>,
    process_of: HashMap<Thread, Pid>,
    held: HashMap<Thread, Arc<Stop>>,
    /// Oldest first, and so in order of deadline. Released ones drop out at the front.
    deadlines: VecDeque<Arc<Stop>>,
    release: UnboundedSender<Arc<Stop>>,
    released: UnboundedReceiver<Arc<Stop>>,
}

impl Tracer {
    pub(crate) fn new(hold_timeout: Duration) -> Self {
        let (release, released) = unbounded_channel();
        Self {
            hold_timeout,
            groups: HashMap::new(),
            process_of: HashMap::new(),
            held: HashMap::new(),
            deadlines: VecDeque::new(),
            release,
            released,
        }
    }

    /// Traces every thread of `process`, and stops none.
    pub(crate) fn seize(&mut self, process: &Process) -> Result<(), AccessError> {
        let pid = process.pid();
        let seized = self.seize_threads(process);
        if seized.is_ok() && self.groups.contains_key(&pid) && !process.has_ended() {
            return Ok(());
        }
        self.let_go(pid);
        Err(seized.err().unwrap_or(AccessError::NoProcess(pid)))
    }

    fn seize_threads(&mut self, process: &Process) -> Result<(), AccessError> {
        let pid = process.pid();
        let mut tried = HashSet::new();
        // A thread that is not yet traced may start another, so look until nothing is new.
        let mut found_one = true;
        while std::mem::take(&mut found_one) {
            let threads = process
                .threads()
                .map_err(|cause| AccessError::explain(pid, cause))?;
            for thread in threads.into_iter().filter(|&thread| tried.insert(thread)) {
                match ptrace::seize(thread) {
                    Ok(()) => found_one = true,
                    Err(Errno::ESRCH) => {
                        found_one = true;
                        continue;
                    }
                    Err(cause) => match thread.status() {
                        Ok(status) if status.tracerpid == gettid().as_raw() => {}
                        Ok(status) if status.vmsize.is_some() => {
                            return Err(AccessError::explain_tracing(
                                pid,
                                thread,
                                io::Error::from(cause),
                            ));
                        }
                        _ => continue,
                    },
                }
                self.add(thread, pid);
            }
        }
        Ok(())
    }

    /// Stops tracing a process. Each thread is interrupted, since only a stopped one can be detached.
    pub(crate) fn let_go(&mut self, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&pid) {
            group.leaving = true;
            group.running.iter().copied().for_each(ptrace::interrupt);
        }
    }

    /// Deals with one change, if there is one, and tells what the collector must know of it.
    pub(crate) fn poll(&mut self) -> Option<Option<(Pid, Traced)>> {
        let (thread, change) = ptrace::next_change()?;
        Some(self.handle(thread, change))
    }

    /// Resumes threads as their holds are released or run out. It never returns.
    pub(crate) async fn resume_in_time(&mut self) -> std::convert::Infallible {
        loop {
            self.resume_due();
            let deadline = self.deadlines.front().map(|stop| stop.deadline);
            tokio::select! {
                Some(stop) = self.released.recv() => self.end_hold(&stop),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    fn resume_due(&mut self) {
        while let Ok(stop) = self.released.try_recv() {
            self.end_hold(&stop);
        }
        let is_over = |stop: &mut Arc<Stop>| {
            !stop.is_held.load(Ordering::SeqCst) || stop.deadline <= Instant::now()
        };
        while let Some(stop) = self.deadlines.pop_front_if(is_over) {
            self.end_hold(&stop);
        }
    }

    fn handle(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        // Only SIGKILL moves a held thread.
        if let Some(stop) = self.held.remove(&thread) {
            stop.is_held.store(false, Ordering::SeqCst);
        }
        if let Change::Gone(status) = change {
            return self.bury(thread, status);
        }
        let Some(&pid) = self.process_of.get(&thread) else {
            return self.welcome(thread, change);
        };
        match change {
            Change::Signal(signal) => self.resume(thread, signal),
            Change::GroupStop if !self.groups[&pid].leaving => ptrace::listen(thread),
            Change::Cloned => {
                // Known before its parent goes on, a new thread keeps the process from seeming to end.
                if let Some(child) =
                    ptrace::event_message(thread).map(|tid| Thread(Pid::from_raw(tid)))
                    && !self.process_of.contains_key(&child)
                    && Thread(pid).path(&format!("task/{}", child.0)).exists()
                    && !self.groups[&pid].leaving
                {
                    self.add(child, pid);
                }
                self.resume(thread, 0);
            }
            Change::Exec => return self.exec(thread, pid),
            Change::Exiting => return self.exiting(thread, pid),
            _ => self.resume(thread, 0),
        }
        None
    }

    /// The first sight of a thread or a process, which may come before its parent's report of it.
    fn welcome(&mut self, thread: Thread, change: Change) -> Option<(Pid, Traced)> {
        let status = thread
            .status()
            .ok()
            .filter(|status| status.tracerpid != 0)?;
        let pid = Pid::from_raw(status.tgid);
        let is_new_process = pid == thread.0 && !self.groups.contains_key(&pid);
        let is_orphaned = !is_new_process && !self.groups.contains_key(&pid);
        self.add(thread, pid).leaving |= is_orphaned;
        match ptrace::borrows_memory(thread) {
            Ok(borrows_memory)
                if is_new_process && matches!(change, Change::Trap | Change::GroupStop) =>
            {
                let hold = self.hold(thread);
                if change == Change::GroupStop {
                    // When it is resumed, it reports the stop again.
                    ptrace::interrupt(thread);
                }
                Some((
                    pid,
                    Traced::Born {
                        borrows_memory,
                        hold,
                    },
                ))
            }
            _ => {
                self.group(pid).leaving |= is_new_process;
                self.handle(thread, change)
            }
        }
    }

    fn exec(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let former = ptrace::event_message(thread).map_or(thread, |tid| Thread(Pid::from_raw(tid)));
        if former != thread {
            self.process_of.remove(&former);
        }
        let group = self.group(pid);
        group.running = HashSet::from([thread]);
        group.end_was_held = false;
        if group.leaving {
            self.resume(thread, 0);
            return None;
        }
        let hold = self.hold(thread);
        Some((
            pid,
            Traced::Exec {
                by_leader: former == thread,
                hold,
            },
        ))
    }

    /// When a process ends as a whole, its other threads have been stopped from running before any
    /// reaches this stop. So the first is held: a later one may be killed without stopping at all.
    fn exiting(&mut self, thread: Thread, pid: Pid) -> Option<(Pid, Traced)> {
        let group = self.group(pid);
        group.running.remove(&thread);
        if group.leaving || group.end_was_held {
            self.resume(thread, 0);
            return None;
        }
        let by_signal = ptrace::is_killed(thread);
        if by_signal || group.running.is_empty() || ptrace::ends_process(thread) {
            group.end_was_held = true;
            let hold = self.hold(thread);
            return Some((pid, Traced::Ending { by_signal, hold }));
        }
        self.resume(thread, 0);
        (thread.0 == pid).then_some((pid, Traced::LeaderEnding))
    }

    fn bury(&mut self, thread: Thread, status: i32) -> Option<(Pid, Traced)> {
        let pid = self.process_of.remove(&thread).unwrap_or(thread.0);
        if let Some(group) = self.groups.get_mut(&pid) {
            group.running.remove(&thread);
            // A leader is reported last, unless it had ended before the agent came.
            let is_last = group.running.is_empty() && !self.process_of.contains_key(&Thread(pid));
            if thread.0 != pid && !is_last {
                return None;
            }
            self.groups.remove(&pid);
        } else if thread.0 != pid {
            return None;
        }
        Some((pid, Traced::Ended(status)))
    }

    fn add(&mut self, thread: Thread, pid: Pid) -> &mut Group {
        self.process_of.insert(thread, pid);
        let group = self.groups.entry(pid).or_default();
        group.running.insert(thread);
        group
    }

    fn group(&mut self, pid: Pid) -> &mut Group {
        self.groups.entry(pid).or_default()
    }

    fn resume(&mut self, thread: Thread, signal: i32) {
        let pid = self.process_of.get(&thread).copied().unwrap_or(thread.0);
        let Some(group) = self.groups.get_mut(&pid).filter(|group| group.leaving) else {
            return ptrace::resume(thread, signal);
        };
        ptrace::detach(thread, signal);
        self.process_of.remove(&thread);
        group.running.remove(&thread);
        if group.running.is_empty() {
            self.groups.remove(&pid);
        }
    }

    fn hold(&mut self, thread: Thread) -> Hold {
        let stop = Arc::new(Stop {
            thread,
            deadline: Instant::now() + self.hold_timeout,
            is_held: AtomicBool::new(true),
        });
        self.held.insert(thread, stop.clone());
        self.deadlines.push_back(stop.clone());
        Hold(Box::new(Stopped {
            stop,
            release: self.release.clone(),
        }))
    }

    fn end_hold(&mut self, stop: &Stop) {
        if stop.is_held.swap(false, Ordering::SeqCst) {
            self.held.remove(&stop.thread);
            self.resume(stop.thread, 0);
        }
    }
}

struct Stopped {
    stop: Arc<Stop>,
    release: UnboundedSender<Arc<Stop>>,
}

impl Waiting for Stopped {
    fn is_waiting(&self) -> bool {
        self.stop.is_held.load(Ordering::SeqCst)
    }

    fn thread(&self) -> Option<Thread> {
        Some(self.stop.thread)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // Without a tracer the agent is about to end, which sets every thread free.
        let _ = self.release.send(self.stop.clone());
    }
}
