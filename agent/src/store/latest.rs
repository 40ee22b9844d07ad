//! Several processes publish readings of the counters that they share (`%c`), and the latest must win.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::format::Name;

/// No reading waits this long to be published.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// Later than any reading.
const NEVER: Duration = Duration::from_secs(1 << 32);

/// When the reading in each shared profile began.
#[derive(Default)]
pub(super) struct LatestReadings(Mutex<HashMap<Name, Instant>>);

impl LatestReadings {
    /// Publishes a reading unless another process has published a later one.
    pub(super) fn if_latest(&self, name: &Name, began: Instant, publish: impl FnOnce()) {
        let mut latest = self.0.lock().expect("no holder panics");
        if latest.len() == latest.capacity() {
            latest.retain(|_, began| began.elapsed() < FORGET_AFTER);
        }
        if latest.get(name).is_none_or(|&other| other < began) {
            latest.insert(name.clone(), began);
            publish();
        }
    }

    /// Publishes something that no reading replaces.
    pub(super) fn for_good(&self, name: &Name, publish: impl FnOnce()) {
        self.if_latest(name, Instant::now() + NEVER, publish);
    }

    pub(super) fn is_final(&self, name: &Name) -> bool {
        let latest = self.0.lock().expect("no holder panics");
        latest.get(name).is_some_and(|&it| it > Instant::now())
    }
}
