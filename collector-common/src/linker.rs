//! The steps of the dynamic linker at which a thread need not wait. A probe and the tracer each decide
//! that by themselves, with no word from the agent's workers.
//!
//! The linker calls its notifier before and after each change, and `r_state` tells which call it is.
//! Only two steps need a hold: the end of an addition, and the `munmap` of each library that goes.

/// The values of `r_state`.
const CONSISTENT: u32 = 0;
const ADD: u32 = 1;
const DELETE: u32 = 2;

/// What the linker has done since it was last consistent.
const NOTHING: u32 = 0;
const HAS_BEGUN_REMOVAL: u32 = 1;
const HAS_UNMAPPED: u32 = 2;
const SOMETHING_ELSE: u32 = 3;

/// Probes know the linkers of this many processes. In any other, each step is held.
pub const MAX_LINKERS: u32 = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Hold,
    /// The thread goes on, and nobody hears of it.
    Pass,
    /// The thread goes on, and the agent hears that what it was held for at `munmap` is gone.
    EndOfRemoval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct LinkerSteps {
    /// The address of the linker's notifier.
    pub notifier: u64,
    /// That of `r_state`, for the first namespace. A change in any other is held at each step.
    pub state: u64,
    sees_unmaps: u32,
    done: u32,
}

impl LinkerSteps {
    /// `sees_unmaps` if each library that goes is sure to pass [`Self::note_unmap`].
    pub const fn new(notifier: u64, state: u64, sees_unmaps: bool) -> Self {
        Self {
            notifier,
            state,
            sees_unmaps: sees_unmaps as u32,
            done: NOTHING,
        }
    }

    /// For a thread that has called the notifier with this `r_state`.
    #[inline(always)]
    pub fn take(&mut self, state: u32) -> Step {
        let step;
        (step, self.done) = match (state, self.done) {
            (ADD, _) => (Step::Pass, SOMETHING_ELSE),
            (DELETE, NOTHING) if self.sees_unmaps != 0 => (Step::Pass, HAS_BEGUN_REMOVAL),
            (CONSISTENT, HAS_UNMAPPED) => (Step::EndOfRemoval, NOTHING),
            (CONSISTENT, _) => (Step::Hold, NOTHING),
            _ => (Step::Hold, SOMETHING_ELSE),
        };
        step
    }

    /// For a thread at the linker's `munmap`, where it is always held.
    #[inline(always)]
    pub fn note_unmap(&mut self) {
        if self.done == HAS_BEGUN_REMOVAL {
            self.done = HAS_UNMAPPED;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{EndOfRemoval, Hold, Pass};
    use super::*;

    #[test]
    fn only_a_plain_removal_ends_without_a_hold() {
        let mut steps = LinkerSteps::new(0, 0, true);
        assert_eq!([ADD, CONSISTENT].map(|it| steps.take(it)), [Pass, Hold]);
        assert_eq!(steps.take(DELETE), Pass);
        steps.note_unmap();
        assert_eq!(steps.take(CONSISTENT), EndOfRemoval);

        // The linker also unmaps its cache, and then a library has come.
        steps.note_unmap();
        assert_eq!(steps.take(CONSISTENT), Hold);
        // Nothing was unmapped where the agent looks.
        assert_eq!([DELETE, CONSISTENT].map(|it| steps.take(it)), [Pass, Hold]);
        // An addition that fails may leave a library behind.
        assert_eq!([ADD, DELETE].map(|it| steps.take(it)), [Pass, Hold]);
        steps.note_unmap();
        assert_eq!(steps.take(CONSISTENT), Hold);
    }

    #[test]
    fn a_removal_is_held_unless_its_unmapping_is_seen() {
        let mut steps = LinkerSteps::new(0, 0, false);
        assert_eq!(steps.take(DELETE), Hold);
        steps.note_unmap();
        assert_eq!(steps.take(CONSISTENT), Hold);
    }
}
