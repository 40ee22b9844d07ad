//! Several processes publish readings of the counters that they share (`%c`), and the latest must win.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::format::{Identity, Name};

/// No reading waits this long to be published.
const FORGET_AFTER: Duration = Duration::from_secs(600);

enum Standing {
    Published {
        /// When the reading in the file began.
        began: Instant,
        /// The process's id, as long as no other has had a reading for the file.
        only_by: Option<String>,
    },
    /// No reading can be right.
    Withdrawn,
}

/// Each change runs a closure that queues the file's content, so that the queue has the same order.
#[derive(Default)]
pub(super) struct SharedProfiles(Mutex<HashMap<Name, Standing>>);

impl SharedProfiles {
    /// Publishes a reading unless another process has published a later one.
    pub(super) fn offer(&self, name: &Name, by: &Identity, began: Instant, publish: impl FnOnce()) {
        let mut all = self.all();
        if all.len() == all.capacity() {
            all.retain(|_, standing| match standing {
                Standing::Published { began, .. } => began.elapsed() < FORGET_AFTER,
                Standing::Withdrawn => true,
            });
        }
        match all.get_mut(name) {
            None => {
                let only_by = Some(by.id.clone());
                all.insert(name.clone(), Standing::Published { began, only_by });
                publish();
            }
            Some(Standing::Published {
                began: latest,
                only_by,
            }) => {
                only_by.take_if(|id| *id != by.id);
                if *latest < began {
                    *latest = began;
                    publish();
                }
            }
            Some(Standing::Withdrawn) => {}
        }
    }

    /// A process lists the profile no more. The file stays if another's manifest may list it.
    pub(super) fn leave(&self, name: &Name, process: &Identity, remove: impl FnOnce()) {
        let mut all = self.all();
        if let Some(Standing::Published { only_by, .. }) = all.get(name)
            && only_by.as_ref() == Some(&process.id)
        {
            all.remove(name);
            remove();
        }
    }

    /// For good, and for every process.
    pub(super) fn withdraw(&self, name: &Name, remove: impl FnOnce()) {
        let mut all = self.all();
        all.insert(name.clone(), Standing::Withdrawn);
        remove();
    }

    pub(super) fn unless_withdrawn(&self, name: &Name, publish: impl FnOnce()) {
        let all = self.all();
        if !matches!(all.get(name), Some(Standing::Withdrawn)) {
            publish();
        }
    }

    pub(super) fn is_withdrawn(&self, name: &Name) -> bool {
        matches!(self.all().get(name), Some(Standing::Withdrawn))
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Name, Standing>> {
        self.0.lock().expect("no holder panics")
    }
}
