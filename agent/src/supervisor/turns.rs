//! Handing jobs out a few at a time. All at once, those of a thousand processes would take every
//! thread of the pool, and holds would queue behind them.

use std::collections::{HashSet, VecDeque};
use std::future::pending;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::hold::ProcessKey;

pub(super) const AT_ONCE: usize = 8;
/// A process whose files hang gives up its turn after this.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(1);

/// Starts the last reading of a process on the pool, once its turn has come. It is dead, so it can
/// wait, and the holds of the living should find both a thread and a core.
pub(super) fn in_turn_of_ends(work: impl FnOnce() + Send + 'static) {
    static ENDS: Semaphore = Semaphore::const_new(AT_ONCE / 2);
    tokio::spawn(async move {
        let _turn = ENDS.acquire().await;
        let _ = timeout(LONGEST_TURN, tokio::task::spawn_blocking(work)).await;
    });
}

/// The processes that are to do one kind of job.
pub(super) struct Turns {
    at_once: usize,
    /// With when each is due, soonest first.
    waiting: VecDeque<(Instant, ProcessKey)>,
    is_waiting: HashSet<ProcessKey>,
    /// With when each turn is over, soonest first.
    under_way: VecDeque<(Instant, ProcessKey)>,
}

pub(super) struct Turn {
    pub(super) key: ProcessKey,
    /// Others wait, so [`Turns::end`] must be called.
    pub(super) is_awaited: bool,
}

impl Turns {
    pub(super) fn new(at_once: usize) -> Self {
        Self {
            at_once,
            waiting: VecDeque::new(),
            is_waiting: HashSet::new(),
            under_way: VecDeque::new(),
        }
    }

    /// The delay must be the same each time.
    pub(super) fn add(&mut self, key: ProcessKey, delay: Duration) {
        if self.is_waiting.insert(key) {
            self.waiting.push_back((Instant::now() + delay, key));
        }
    }

    pub(super) fn end(&mut self, key: ProcessKey) {
        self.under_way.retain(|&(_, other)| other != key);
    }

    /// Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self, may_begin: impl Fn() -> bool) -> Turn {
        loop {
            let Some(&(due, key)) = self.waiting.front() else {
                return pending().await;
            };
            let now = Instant::now();
            self.under_way.retain(|&(over, _)| over > now);
            let has_room = self.under_way.len() < self.at_once;
            if due > now || !has_room {
                sleep_until(if has_room { due } else { self.under_way[0].0 }).await;
            } else if may_begin() {
                self.waiting.pop_front();
                self.is_waiting.remove(&key);
                let is_awaited = !self.waiting.is_empty();
                (self.under_way).extend(is_awaited.then_some((now + LONGEST_TURN, key)));
                return Turn { key, is_awaited };
            } else {
                sleep(ASK_AGAIN_AFTER).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn try_next(turns: &mut Turns, may_begin: bool) -> Option<u64> {
        let next = pin!(turns.next(|| may_begin));
        match next.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(turn) => Some(turn.key.0),
            Poll::Pending => None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_process_has_one_turn_and_a_few_have_theirs_at_once() {
        let mut turns = Turns::new(AT_ONCE);
        for key in (0..10).chain(0..10) {
            turns.add(ProcessKey(key), Duration::ZERO);
        }
        assert_eq!(try_next(&mut turns, false), None);
        let begun: Vec<_> = std::iter::from_fn(|| try_next(&mut turns, true)).collect();
        assert_eq!(begun, [0, 1, 2, 3, 4, 5, 6, 7]);
        turns.end(ProcessKey(3));
        assert_eq!(try_next(&mut turns, true), Some(8));
        assert_eq!(try_next(&mut turns, true), None);
        tokio::time::advance(LONGEST_TURN).await;
        assert_eq!(try_next(&mut turns, true), Some(9));
        assert_eq!(try_next(&mut turns, true), None);
    }
}
