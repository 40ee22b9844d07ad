//! The jobs that no hold asks for: readings at intervals, and publishing that was postponed.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::turns::{AT_ONCE, Turn, Turns};
use crate::follow::Job;
use crate::format::Reason;
use crate::hold::ProcessKey;

/// How long the file of an unloaded module may wait for those of others.
const PUBLISH_WITHIN: Duration = Duration::from_millis(100);
/// How long the files of a birth or an exit may wait for the end, which would replace them.
const PUBLISH_SOON: Duration = Duration::from_millis(10);
/// This many readings at once keep the one writer busy. More would only wait in memory.
const FOR_THE_WRITER: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Publishing,
    PublishingSoon,
    Reading,
    /// These readings leave the memory once they are written. They would pile up if they came
    /// faster than that.
    ReadingToEvict,
}

impl Queue {
    pub(super) fn job(self) -> Job {
        match self {
            Self::Publishing | Self::PublishingSoon => Job::Publish,
            Self::Reading | Self::ReadingToEvict => Job::Read(Reason::Interval),
        }
    }
}

pub(super) enum Due {
    /// Every process is to be read.
    Interval,
    Turn(Queue, Turn),
}

pub(super) struct Schedule {
    ticks: Option<Interval>,
    /// By [`Queue`].
    queues: [Turns; 4],
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            ticks: None,
            queues: [AT_ONCE, AT_ONCE, AT_ONCE, FOR_THE_WRITER].map(Turns::new),
        }
    }
}

impl Schedule {
    pub(super) fn set_interval(&mut self, period: Option<Duration>) {
        self.ticks = period.map(|period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
    }

    pub(super) fn add(&mut self, queue: Queue, key: ProcessKey) {
        let delay = match queue {
            Queue::Publishing => PUBLISH_WITHIN,
            Queue::PublishingSoon => PUBLISH_SOON,
            Queue::Reading | Queue::ReadingToEvict => Duration::ZERO,
        };
        self.queues[queue as usize].add(key, delay);
    }

    pub(super) fn end_turn(&mut self, queue: Queue, key: ProcessKey) {
        self.queues[queue as usize].end(key);
    }

    pub(super) fn end_all_turns(&mut self, key: ProcessKey) {
        self.queues.iter_mut().for_each(|turns| turns.end(key));
    }

    /// Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self, store_keeps_up: impl Fn() -> bool) -> Due {
        let [publishing, publishing_soon, reading, reading_to_evict] = &mut self.queues;
        let tick = async {
            match &mut self.ticks {
                Some(ticks) => ticks.tick().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = tick => Due::Interval,
            turn = publishing.next(|| true) => Due::Turn(Queue::Publishing, turn),
            turn = publishing_soon.next(|| true) => Due::Turn(Queue::PublishingSoon, turn),
            turn = reading.next(|| true) => Due::Turn(Queue::Reading, turn),
            turn = reading_to_evict.next(store_keeps_up) => Due::Turn(Queue::ReadingToEvict, turn),
        }
    }
}
