//! Forks whose children have yet to be read.
//!
//! A child's counters must be copied before it runs, within its hold. A parent can fork faster than
//! that is done, so one that is far ahead of the agent waits at its next fork.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use crate::hold::Hold;
use crate::process::Thread;

/// How many children of one process may be unread before it waits.
const MOST_AHEAD: usize = 4;

#[derive(Default)]
struct Family {
    unread: usize,
    waiting: Vec<Hold>,
}

#[derive(Default)]
pub(super) struct Births {
    /// The children that have yet to be reported.
    unborn: HashSet<Thread>,
    /// For each child that is unborn or in its first hold.
    parent_of: HashMap<Thread, Pid>,
    families: HashMap<Pid, Family>,
}

impl Births {
    pub(super) fn are_expected(&self) -> bool {
        !self.unborn.is_empty()
    }

    pub(super) fn expect(&mut self, child: Thread, parent: Pid) {
        self.unborn.insert(child);
        self.note_unread(child, parent);
    }

    pub(super) fn note_unread(&mut self, child: Thread, parent: Pid) {
        if self.parent_of.insert(child, parent).is_none() {
            self.families.entry(parent).or_default().unread += 1;
        }
    }

    pub(super) fn note_reported(&mut self, thread: Thread) {
        self.unborn.remove(&thread);
    }

    /// The thread is in no hold now. If it is a new child, its parent may go on.
    pub(super) fn note_free(&mut self, thread: Thread) {
        let Some(parent) = self.parent_of.remove(&thread) else {
            return;
        };
        let family = self.families.get_mut(&parent).expect("it has this child");
        family.unread -= 1;
        family.waiting.pop();
        if family.unread == 0 {
            self.families.remove(&parent);
        }
    }

    /// Makes a parent wait if it is too far ahead, and returns whether it does.
    pub(super) fn hold_back(&mut self, parent: Pid, hold: impl FnOnce() -> Hold) -> bool {
        let family = self.families.get_mut(&parent);
        let family = family.filter(|it| it.unread >= MOST_AHEAD);
        family.map(|it| it.waiting.push(hold())).is_some()
    }
}
