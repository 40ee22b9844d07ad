//! Noticing children that the tracer did not see born: any under `--no-trace`, and those that were
//! cloned with CLONE_UNTRACED.
//!
//! A living child is in its parent's list. One that has been waited for has left its page faults in
//! its parent's statistics, and no process runs without any.

use std::collections::HashSet;

use nix::unistd::Pid;

use crate::process::{Process, Thread};

#[derive(Default)]
pub(super) struct Children {
    /// `None` if nothing more can be told, or is to be.
    known: Option<Known>,
}

#[derive(Default)]
struct Known {
    living: HashSet<Pid>,
    faults_of_ended: u64,
}

impl Children {
    pub(super) fn watch_from_birth(&mut self) {
        self.known = Some(Known::default());
    }

    pub(super) fn watch_from_now(&mut self, process: &Process) {
        // In this order, a child that is waited for meanwhile is not taken for a new one.
        let living = process.children().into_iter().collect();
        self.known = (process.leader().stat().ok()).map(|stat| Known {
            living,
            faults_of_ended: stat.cminflt,
        });
    }

    pub(super) fn stop_watching(&mut self) {
        self.known = None;
    }

    /// Whether there has been a new child. It says so once.
    pub(super) fn take_news(&mut self, process: &Process, thread: Thread) -> bool {
        let has_news = |known: &mut Known| {
            let has_waited = thread
                .stat()
                .is_ok_and(|it| it.cminflt > known.faults_of_ended);
            let living = process.children();
            let stayed = living.iter().filter(|it| known.living.contains(it)).count();
            living.len() > stayed || has_waited && stayed == known.living.len()
        };
        self.known.take_if(has_news).is_some()
    }
}
