//! Which threads of a process the tracer keeps.
//!
//! A traced thread stops for each signal and each thread that it makes, and one is enough to keep a
//! dying process's memory. So a process that has had many such idle stops may keep only its leader.
//! No thread is interrupted for that: each is detached at one of its idle stops.

use std::collections::HashMap;

use crate::process::Thread;

/// After this many idle stops the follower is asked. They have then cost about what the answer does.
const FIRST_QUESTION: u64 = 256;
/// It is asked again after twice as many each time, from the first of these to the second.
const BETWEEN_QUESTIONS: (u64, u64) = (64, 1024);
/// A thread may have been on its way into a fork before the probes came, so it stays for this many
/// idle stops. Should that not be enough, the kernel tells of the child that was missed.
const STOPS_TO_STAY: u8 = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kept {
    #[default]
    All,
    /// The same, but the follower has been asked about this image.
    AllForNow,
    Leader,
    AllForGood,
}

#[derive(Clone, Copy)]
enum Stay {
    /// It is about to make a process, call exec or exit.
    ForItsCall,
    Stops(u8),
}

#[derive(Default)]
pub(super) struct Reach {
    kept: Kept,
    idle_stops: u64,
    /// The threads that are not to be detached yet.
    staying: HashMap<Thread, Stay>,
    has_untraced: bool,
}

/// What to do at an idle stop, besides letting the thread go on.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum AtIdleStop {
    Nothing,
    Ask,
    Detach,
}

impl Reach {
    /// Whether the process has had a thread that the tracer did not see to its end.
    pub(super) fn has_untraced(&self) -> bool {
        self.has_untraced
    }

    pub(super) fn is_leader_alone(&self) -> bool {
        self.kept == Kept::Leader
    }

    /// The answer to [`AtIdleStop::Ask`]. One that was meant for an earlier image changes nothing.
    pub(super) fn keep_leader_alone(&mut self, traced: impl Iterator<Item = Thread>) {
        if self.kept == Kept::AllForNow {
            for thread in traced {
                (self.staying.entry(thread)).or_insert(Stay::Stops(STOPS_TO_STAY));
            }
            self.kept = Kept::Leader;
        }
    }

    /// The caller seizes those that were detached.
    pub(super) fn keep_all(&mut self) {
        if self.kept != Kept::AllForGood {
            (self.kept, self.idle_stops) = (Kept::All, 0);
        }
    }

    /// The same, for as long as this image lasts.
    pub(super) fn keep_all_for_good(&mut self) {
        self.kept = Kept::AllForGood;
    }

    /// Whether a thread may be untraced now, or before its call is over.
    pub(super) fn may_have_untraced(&self) -> bool {
        self.has_untraced || matches!(self.kept, Kept::AllForNow | Kept::Leader)
    }

    pub(super) fn keep_for_call(&mut self, thread: Thread) {
        self.staying.insert(thread, Stay::ForItsCall);
    }

    pub(super) fn note_fork(&mut self, thread: Thread) {
        if let Some(stay) = self.staying.get_mut(&thread) {
            *stay = Stay::Stops(STOPS_TO_STAY);
        }
    }

    pub(super) fn forget(&mut self, thread: Thread) {
        self.staying.remove(&thread);
    }

    /// For a thread that is not the leader.
    pub(super) fn note_idle_stop(&mut self, thread: Thread) -> AtIdleStop {
        if self.kept != Kept::Leader {
            self.idle_stops += 1;
            let (least, most) = BETWEEN_QUESTIONS;
            let is_due = (self.idle_stops.checked_sub(FIRST_QUESTION))
                .is_some_and(|it| it >= least && it.is_power_of_two() || it.is_multiple_of(most));
            if !is_due || self.kept == Kept::AllForGood {
                return AtIdleStop::Nothing;
            }
            self.kept = Kept::AllForNow;
            return AtIdleStop::Ask;
        }
        match self.staying.get_mut(&thread) {
            Some(Stay::ForItsCall) => AtIdleStop::Nothing,
            Some(Stay::Stops(left @ 1..)) => {
                *left -= 1;
                AtIdleStop::Nothing
            }
            Some(Stay::Stops(0)) | None => {
                self.has_untraced = true;
                AtIdleStop::Detach
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::*;

    const THREAD: Thread = Thread(Pid::from_raw(7));

    fn stops_until(reach: &mut Reach, wanted: AtIdleStop) -> Option<usize> {
        (1..5000).find(|_| reach.note_idle_stop(THREAD) == wanted)
    }

    #[test]
    fn a_thread_on_its_way_into_a_call_is_kept_however_many_signals_come() {
        let mut reach = Reach::default();
        assert_eq!(stops_until(&mut reach, AtIdleStop::Ask), Some(256));
        reach.keep_leader_alone([].into_iter());
        reach.keep_for_call(THREAD);
        assert_eq!(stops_until(&mut reach, AtIdleStop::Detach), None);
        reach.note_fork(THREAD);
        assert_eq!(stops_until(&mut reach, AtIdleStop::Detach), Some(9));
    }

    #[test]
    fn an_answer_to_no_question_lets_no_thread_go() {
        let mut reach = Reach::default();
        assert_eq!(stops_until(&mut reach, AtIdleStop::Ask), Some(256));
        reach.keep_all();
        reach.keep_leader_alone([].into_iter());
        assert_eq!(stops_until(&mut reach, AtIdleStop::Detach), None);
    }
}
