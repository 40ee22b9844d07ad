//! What the daemon tells of itself. As JSON it is a stable format: fields may only be added.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::follow::Followed;
use crate::store::Health;
use crate::upload::Progress;

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) version: u32,
    pub(crate) pid: u32,
    pub(crate) started: String,
    pub(crate) folder: String,
    pub(crate) holds_at_start: bool,
    pub(crate) followed: Vec<Followed>,
    #[serde(flatten)]
    pub(crate) totals: Totals,
    #[serde(flatten)]
    pub(crate) health: Health,
    /// None if the disk has not answered in time.
    #[serde(default)]
    pub(crate) folder_bytes: Option<u64>,
    #[serde(default)]
    pub(crate) upload: Option<Progress>,
}

/// Since the daemon started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// Processes that were followed to their end or let go.
    pub(crate) finished: u64,
    /// Processes that ran an instrumented file and ended before they could be held.
    pub(crate) missed: u64,
    /// Processes that were gone before the daemon could tell whether their files are instrumented.
    #[serde(default)]
    pub(crate) perhaps_missed: u64,
    /// Failures, refused modules and incomplete profiles.
    pub(crate) errors: u64,
    pub(crate) recent_errors: VecDeque<String>,
}

impl Totals {
    pub(super) fn note_error(&mut self, message: String) {
        const KEPT: usize = 20;
        self.errors += 1;
        if self.recent_errors.len() == KEPT {
            self.recent_errors.pop_front();
        }
        self.recent_errors.push_back(message);
    }
}
