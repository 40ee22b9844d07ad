//! The calls that one load's own counts have only a part of.

use crate::format::{Flight, StackFrame};

#[derive(Default)]
pub(super) struct Flights {
    /// Those whose start is in the foreign counts.
    pub(super) born: Flight,
    /// Those that were under way at the last good reading. None before the first.
    pub(super) stopped: Option<Flight>,
}

impl Flights {
    /// A load that has not been read has no counts that could be short of anything.
    pub(super) fn add_to(&self, sum: &mut Flight) {
        if let Some(stopped) = &self.stopped {
            sum.add(&self.born);
            sum.add(stopped);
        }
    }

    pub(super) fn frames_mut(&mut self) -> impl Iterator<Item = &mut StackFrame> {
        let stopped = self.stopped.iter_mut().flat_map(|it| &mut it.frames);
        self.born.frames.iter_mut().chain(stopped)
    }
}
