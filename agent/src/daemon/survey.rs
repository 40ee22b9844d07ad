//! Looking at every process that is running already, a few at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Pid, getpid};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tracing::warn;

use super::judge::Judge;
use crate::process::{Process, all_pids};
use crate::supervisor::spawn_at_leisure;

/// Each takes a worker while its probes are linked, and holds need the others.
const AT_ONCE: usize = 8;
/// A server that is not traced can have a new child in every listing.
const MAX_LISTINGS: u8 = 3;
/// A process whose files hang loses its turn after this.
const PATIENCE: Duration = Duration::from_secs(10);

/// The survey goes on to another process when this is dropped.
pub(super) type Turn = oneshot::Sender<()>;

pub(super) struct Surveyed {
    pub(super) pid: Pid,
    /// With its kinds of file, if it is to be followed.
    pub(super) admitted: Option<(Process, u32)>,
    pub(super) turn: Turn,
}

pub(super) struct Survey {
    listed: HashSet<Pid>,
    listings: u8,
    /// How many of those it has yet to tell of.
    pending: usize,
    /// A process has been taken on since the last listing.
    has_admitted: bool,
    sender: UnboundedSender<Surveyed>,
    results: UnboundedReceiver<Surveyed>,
}

impl Survey {
    pub(super) fn new() -> Self {
        let (sender, results) = unbounded_channel();
        Self {
            listed: HashSet::new(),
            listings: 0,
            pending: 0,
            has_admitted: false,
            sender,
            results,
        }
    }

    pub(super) fn begin(&mut self, judge: &Judge) {
        self.listed.clear();
        self.listings = 0;
        self.list(judge);
    }

    fn list(&mut self, judge: &Judge) {
        self.listings += 1;
        let turns = Arc::new(Semaphore::new(AT_ONCE));
        for pid in all_pids().filter(|&pid| pid != getpid() && self.listed.insert(pid)) {
            self.pending += 1;
            let (judge, sender, turns) = (judge.clone(), self.sender.clone(), turns.clone());
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                let look = spawn_at_leisure(move || judge.running(pid));
                let admitted = (timeout(PATIENCE, look).await)
                    .inspect_err(|_| warn!("pid {pid} is left out, since its files do not answer"));
                let admitted = admitted.ok().and_then(Result::ok).flatten();
                let (turn, is_over) = oneshot::channel();
                let _ = sender.send(Surveyed {
                    pid,
                    admitted,
                    turn,
                });
                let _ = timeout(PATIENCE, is_over).await;
            });
        }
    }

    /// [`Self::note_dealt_with`] must follow. Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self) -> Surveyed {
        self.results.recv().await.expect("this keeps a sender")
    }

    pub(super) fn note_dealt_with(&mut self, was_admitted: bool, judge: &Judge) {
        self.pending -= 1;
        self.has_admitted |= was_admitted;
        // A child that was forked while its parent awaited its turn is in no list and no sighting.
        if self.is_over() && std::mem::take(&mut self.has_admitted) && self.listings < MAX_LISTINGS
        {
            self.list(judge);
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.pending == 0
    }
}
