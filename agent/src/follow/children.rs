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
            let faults = || Some(thread.stat().ok()?.cminflt);
            let before = faults();
            let living = process.children();
            let after = (living.len() < known.living.len()).then(faults).flatten();
            known.take_in(living, [before, after])
        };
        self.known.take_if(has_news).is_some()
    }
}

impl Known {
    /// Whether a child is new. The faults of those that have ended are from before and after the
    /// look at the `living`.
    fn take_in(&mut self, living: Vec<Pid>, [before, after]: [Option<u64>; 2]) -> bool {
        if living.iter().any(|it| !self.living.contains(it)) {
            return true;
        }
        if living.len() == self.living.len() {
            return before.is_some_and(|faults| faults > self.faults_of_ended);
        }
        if let Some(faults) = after {
            (self.living, self.faults_of_ended) = (living.into_iter().collect(), faults);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_comes_and_goes_is_noticed_after_an_old_one_has_ended() {
        let [first, second] = [10, 11].map(Pid::from_raw);
        let mut known = Known {
            living: [first, second].into(),
            faults_of_ended: 0,
        };
        assert!(!known.take_in(vec![second], [Some(70); 2]));
        assert!(!known.take_in(vec![second], [Some(70); 2]));
        assert!(known.take_in(vec![second], [Some(95); 2]));
    }
}
