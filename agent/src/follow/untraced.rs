//! Deciding whether a process's threads can do without the tracer, and making up for it at the end.
//!
//! A thread that is not traced is held by probes alone. One at a function that makes a process or
//! calls exec is traced again, so those functions must be the only ways to that.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::sites;
use crate::counts::LoadKey;
use crate::hold::{Traps, UntracedThreads};
use crate::image::{HostModule, HostModules};
use crate::module::Spawning;
use crate::process::{Process, Standstill, Thread, shortage};

/// Each attempt may pause the process.
const MOST_ATTEMPTS: u8 = 8;
/// For threads that have been killed to be gone.
const LONGEST_END: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_micros(50);

/// For one image.
#[derive(Default)]
pub(super) struct Untraced {
    /// From when the probes were first armed for it.
    watch: Option<Box<dyn UntracedThreads>>,
    /// The C library that has the probes, while the tracer may let threads go.
    libc: Option<LoadKey>,
    search: Option<JoinHandle<()>>,
    failed_attempts: u8,
    has_missed_child: bool,
}

/// What has become of the other threads, once the last traced one is at its end.
#[derive(PartialEq, Eq)]
pub(super) enum Others {
    Gone,
    /// One has called exec, which waits for the held thread.
    InExec,
    StillThere,
}

impl Untraced {
    /// Returns whether the tracer may let threads go from now on.
    pub(super) fn prepare(
        &mut self,
        collector: &Collector,
        thread: Thread,
        traps: &mut dyn Traps,
    ) -> bool {
        let Some(image) = collector.image().filter(|it| !it.is_under_valgrind()) else {
            return false;
        };
        let host = image.host();
        if self.failed_attempts >= MOST_ATTEMPTS
            || self.has_missed_child
            || !self.is_searched(host, thread)
        {
            return false;
        }
        let libc = host
            .iter()
            .find(|it| matches!(it.file.spawning(), Some(Spawning::Glibc(_))));
        let Some(libc) = libc.filter(|libc| needs_no_tracer(host, libc.key)) else {
            return false;
        };
        let wanted = sites::wanted_without_tracer(image, thread, collector.ledger(), libc);
        let files = sites::Files(host, thread);
        if !traps.can_hold_untraced_threads(&wanted, &files) {
            self.failed_attempts += 1;
            return false;
        }
        let is_watched = self.watch.is_some();
        let Some(watch) = self.watch.take().or_else(|| traps.watch_untraced_threads()) else {
            return false;
        };
        let is_armed = traps.arm_for_untraced_threads(&wanted, &files);
        self.failed_attempts += u8::from(!is_armed);
        self.watch = (is_armed || is_watched).then_some(watch);
        self.libc = is_armed.then_some(libc.key);
        is_armed
    }

    /// Whether probes have been armed for threads that are not traced.
    pub(super) fn has_probes(&self) -> bool {
        self.watch.is_some()
    }

    /// Otherwise the search is under way, on a thread that nothing waits for.
    fn is_searched(&mut self, host: &HostModules, thread: Thread) -> bool {
        let unknown: Vec<_> = (host
            .iter()
            .filter(|it| it.file.spawning().is_none())
            .cloned())
        .collect();
        if unknown.is_empty() {
            return true;
        }
        let search = move || {
            for module in unknown {
                if let Ok(opened) = thread.open_mapped(&module.mapping) {
                    module.file.find_spawning(&opened);
                }
            }
        };
        if self.search.as_ref().is_none_or(JoinHandle::is_finished) {
            self.search = thread::Builder::new()
                .name("search".into())
                .spawn(search)
                .ok();
        }
        false
    }

    /// Whether the tracer must take every thread again, for what has been loaded or missed. It says so
    /// once.
    pub(super) fn take_need_of_tracer(&mut self, host: &HostModules) -> bool {
        let has_missed_child = self.has_missed_child;
        (self.libc)
            .take_if(|&mut libc| has_missed_child || !needs_no_tracer(host, libc))
            .is_some()
    }

    /// Whether a thread has made a process past the probes. It says so once.
    pub(super) fn take_missed_child(&mut self) -> bool {
        let is_news =
            !self.has_missed_child && self.watch.as_ref().is_some_and(|it| it.has_unseen_child());
        self.has_missed_child |= is_news;
        is_news
    }

    /// Adds where the untraced threads were, to where the traced ones are.
    pub(super) fn complete(&self, standstill: &mut Standstill) {
        if let Some(cut_short) = self.watch.as_ref().map(|it| it.take_cut_short()) {
            standstill.is_partial |= cut_short.is_partial;
            (cut_short.threads.into_iter()).for_each(|thread| standstill.add(Some(thread)));
        }
    }
}

fn needs_no_tracer(host: &HostModules, libc: LoadKey) -> bool {
    // A dynamic linker calls exec only when it is run as a command, before there are threads.
    let is_linker = |it: &HostModule| it.file.host_list.is_some() && !it.file.is_static_executable;
    let is_covered = |it: &HostModule| {
        it.key == libc
            || is_linker(it)
            || matches!(it.file.spawning(), Some(Spawning::ThroughGlibc))
    };
    host.iter().all(is_covered) && !sites::checks_for_leaks(host)
}

/// The tracer's last stop can come while threads that it does not see still count.
pub(super) fn await_others(process: &Process, held: Thread, may_be_exec: bool) -> Others {
    let began = Instant::now();
    let is_in_exec = |thread: &Thread| thread.system_call().is_some_and(|it| it.is_exec());
    while began.elapsed() < LONGEST_END {
        if let Ok(Ok(mut others)) = shortage::or_fail(|| process.threads()) {
            others.retain(|&it| it != held && it != process.leader());
            if others.is_empty() {
                return Others::Gone;
            }
            if may_be_exec && others.iter().any(is_in_exec) {
                return Others::InExec;
            }
        } else if process.has_ended() {
            return Others::Gone;
        }
        thread::sleep(LOOK_AGAIN);
    }
    Others::StillThere
}
