//! Telling a lost update from a reset. Threads that add to a counter without atomics overwrite each
//! other: one that is preempted between its load and its store puts an old value back.

use crate::format::{Counts, Layout};

/// A fall by more than this part of a counter is more likely a reset.
const SMALL_FALL: u64 = 8;

/// Which falls are taken for lost updates. None leaves a counter at zero.
#[derive(Clone, Copy)]
pub(super) enum Falls {
    Small,
    /// Where a reset would have been reported.
    Any,
}

/// What ran after `earlier`, with nothing for a counter that has lost more updates than it has had
/// since. `None` if one has fallen in another way.
pub(super) fn since_despite_losses(
    now: &Counts,
    earlier: &Counts,
    falls: Falls,
    layout: &Layout,
) -> Option<Counts> {
    (now.since(earlier, layout)).or_else(|| {
        let mut raised = now.clone();
        raised.counters = raise(&now.counters, &earlier.counters, falls)?;
        raised.since(earlier, layout)
    })
}

fn raise(now: &[u8], earlier: &[u8], falls: Falls) -> Option<Vec<u8>> {
    let mut raised = now.to_vec();
    for (counter, before) in raised
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(earlier.as_chunks().0)
    {
        let [value, before] = [*counter, *before].map(u64::from_le_bytes);
        let is_explained = match falls {
            Falls::Small => before.saturating_sub(value) <= before / SMALL_FALL,
            Falls::Any => value != 0 || before == 0,
        };
        is_explained.then_some(())?;
        *counter = value.max(before).to_le_bytes();
    }
    Some(raised)
}
