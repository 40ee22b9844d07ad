//! When what a job has changed goes to the store.

use super::collector::Collector;
use crate::counts::Ledger;
use crate::process::budget;
use crate::store::Publishing;
use crate::sys::buffers;

#[derive(Clone, Copy)]
pub(super) enum When {
    Now,
    /// The process may be about to end, which would replace or remove the files. If it is sure to,
    /// a later agent needs no state.
    Soon {
        is_near_end: bool,
    },
    /// More loads or unloads may follow.
    MayWait,
    /// What was postponed has waited long enough.
    Overdue,
}

/// What publishing waits for.
#[derive(Clone, Copy)]
pub(crate) enum Postponed {
    /// More loads and unloads, or a search.
    ForMore,
    ForEnd,
}

#[derive(Default)]
pub(super) struct Publication {
    /// While it waits for an end, whether that is near.
    awaited_end: Option<bool>,
}

impl Publication {
    pub(super) fn publish(&mut self, collector: &mut Collector, when: When, is_traced: bool) {
        let is_near_end = match when {
            When::MayWait if awaits_more(collector) => return,
            // Others may need the memory of a large reading.
            When::Soon { is_near_end }
                if collector.ledger().has_changed() && collector.reads_little() =>
            {
                return self.awaited_end = Some(is_near_end);
            }
            When::Soon { is_near_end } => is_near_end,
            When::Overdue => self.awaited_end == Some(true),
            When::Now | When::MayWait => false,
        };
        self.awaited_end = None;
        publish_now(collector, is_near_end, is_traced);
    }

    pub(super) fn postponed(&self, collector: &Collector) -> Option<Postponed> {
        let awaits_more = collector.profiles().has_postponed() || collector.awaits_searches();
        (self.awaited_end.map(|_| Postponed::ForEnd)).or(awaits_more.then_some(Postponed::ForMore))
    }
}

/// After a load or an unload.
fn awaits_more(collector: &mut Collector) -> bool {
    // The next hold of a removal is only microseconds away.
    collector.profiles_mut().postpone_publishing()
        || (collector.image()).is_some_and(|image| image.linker().is_removing())
}

fn publish_now(collector: &mut Collector, is_near_end: bool, is_traced: bool) {
    collector.hear_searches();
    if collector.awaits_searches() {
        return;
    }
    let may_evict = collector.context().evicts_readings(is_traced);
    let is_tight = budget::is_tight();
    if is_tight && !is_near_end {
        collector.profiles_mut().update(Ledger::pack);
    }
    (collector.profiles_mut()).publish(Publishing {
        is_near_end,
        may_evict,
    });
    if may_evict {
        collector.free_unused_frames();
    }
    if let Some(image) = collector.image().filter(|_| !is_near_end && !is_tight) {
        buffers::prepare((image.loads().layouts()).map(|it| it.counter_region().len as usize));
    }
}
