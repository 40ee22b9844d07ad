//! A followed process, as `status` shows it.

use serde::{Deserialize, Serialize};

use super::collector::Collector;
use crate::format::{Manifest, Reason, timestamp};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub(crate) traced: bool,
    /// Also one that changed no file, which the manifest does not record.
    pub(crate) last_reading: Option<LastReading>,
    #[serde(flatten)]
    pub(crate) manifest: Manifest,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastReading {
    pub(crate) at: String,
    pub(crate) reason: Reason,
}

impl Followed {
    pub(super) fn of(collector: &Collector, is_traced: bool) -> Self {
        let histories = collector.ledger().accounts().map(|(_, it)| it.history());
        let readings = histories.filter_map(|history| Some((history.last_read?, history.reason)));
        let last = readings.max_by_key(|&((began, _), _)| began);
        Self {
            traced: is_traced,
            last_reading: last.map(|((_, time), reason)| LastReading {
                at: timestamp(time),
                reason,
            }),
            manifest: collector.profiles().manifest().to_manifest(),
        }
    }
}
