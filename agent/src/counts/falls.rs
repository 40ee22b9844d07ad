//! Telling a lost update from a reset. Threads that add to a counter without atomics overwrite each
//! other: one that is preempted between its load and its store puts an old value back.

use crate::format::{Counts, Layout};

/// What ran after `earlier`, with nothing for a counter that has lost more updates than it has had
/// since. That is only for a load whose resets are reported. `None` if a counter is back at zero.
pub(super) fn since_despite_losses(
    now: &Counts,
    earlier: &Counts,
    layout: &Layout,
) -> Option<Counts> {
    (now.since(earlier, layout)).or_else(|| {
        let mut raised = now.clone();
        raised.counters = raise(&now.counters, &earlier.counters)?;
        raised.since(earlier, layout)
    })
}

fn raise(now: &[u8], earlier: &[u8]) -> Option<Vec<u8>> {
    let mut raised = now.to_vec();
    for (counter, before) in raised
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(earlier.as_chunks().0)
    {
        let [value, before] = [*counter, *before].map(u64::from_le_bytes);
        (value != 0 || before == 0).then_some(())?;
        *counter = value.max(before).to_le_bytes();
    }
    Some(raised)
}
