//! Counting the processes that were gone before the daemon could look at them.
//!
//! The watch names a file by its inode, which only a living process can turn into its content. So
//! whether a process was missed may come out later, when another runs the same file, or never.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use collector_common::watch::FileKey;
use nix::unistd::Pid;
use tracing::{debug, warn};

/// Past this many processes in doubt, they stay so for good.
const MAX_IN_DOUBT: usize = 4096;
/// A process is sighted once for each of its files, and those sightings are judged side by side.
const SAME_PROCESS_WITHIN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Misses {
    certain: u64,
    recent: VecDeque<(Pid, Instant)>,
    /// With their files that have yet to be judged.
    in_doubt: HashMap<Pid, HashSet<FileKey>>,
    in_doubt_for_good: u64,
}

impl Misses {
    pub(super) fn certain(&self) -> u64 {
        self.certain
    }

    pub(super) fn in_doubt(&self) -> u64 {
        self.in_doubt_for_good + self.in_doubt.len() as u64
    }

    fn is_counted(&mut self, pid: Pid) -> bool {
        let is_stale = |(_, at): &mut (Pid, Instant)| at.elapsed() > SAME_PROCESS_WITHIN;
        while self.recent.pop_front_if(is_stale).is_some() {}
        self.recent.iter().any(|&(counted, _)| counted == pid)
    }

    /// It has run an instrumented file.
    pub(super) fn note(&mut self, pid: Pid) {
        self.in_doubt.remove(&pid);
        if !self.is_counted(pid) {
            self.recent.push_back((pid, Instant::now()));
            self.certain += 1;
            warn!(
                "missed pid {pid}, which ended before it could be held ({} so far)",
                self.certain
            );
        }
    }

    /// It has run a file of which nothing is known.
    pub(super) fn note_doubt(&mut self, pid: Pid, file: FileKey) {
        if self.is_counted(pid) {
            return;
        }
        if self.in_doubt.len() == MAX_IN_DOUBT && !self.in_doubt.contains_key(&pid) {
            self.in_doubt_for_good += self.in_doubt.drain().len() as u64;
        }
        let files = self.in_doubt.entry(pid).or_default();
        if files.is_empty() {
            debug!("perhaps missed pid {pid}, which was gone before its files could be read");
        }
        files.insert(file);
    }

    /// A file has been judged for the first time. If it `is_wanted`, its earlier runs were missed.
    pub(super) fn note_judged(&mut self, file: FileKey, is_wanted: bool) {
        let is_settled = |_: &Pid, files: &mut HashSet<_>| {
            files.remove(&file) && (is_wanted || files.is_empty())
        };
        let settled: Vec<_> = self.in_doubt.extract_if(is_settled).collect();
        if is_wanted {
            settled.into_iter().for_each(|(pid, _)| self.note(pid));
        }
    }
}
