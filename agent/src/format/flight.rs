//! The calls that were under way when a profile's counts began and when they were read.
//! docs/output.md describes the format, which is a part of the manifest.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// With more different ones, a profile only says that it does not know them.
const MAX_FRAMES: usize = 1024;

/// A line and a column, as the line table has them.
pub(crate) type LineAndColumn = (u32, u32);

/// The default says that every call in the profile both began and ended in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Flight {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) frames: Vec<StackFrame>,
    /// Calls that are not listed may have been under way when the counts began.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unseen_start: bool,
    /// The same when they were read.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unseen_end: bool,
}

/// All the frames that were at one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StackFrame {
    /// That of link time, of a byte of the instruction.
    pub(crate) address: u64,
    /// The instruction is neither a call nor a fault, so it may be next to a counter's increment.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) interrupted: bool,
    /// How many of them a process was forked with.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) born: u32,
    /// How many of them were there at the reading.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) stopped: u32,
    /// Empty if it has not been looked up, or the module does not tell.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) source: Arc<[SourcePlace]>,
}

/// Where one function is in its text. An instruction has several if calls were inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SourcePlace {
    /// Mangled.
    pub(crate) function: String,
    /// The file name of its translation unit, if the function is local.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unit: String,
    /// Without its folder.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) file: String,
    /// None without a line table.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) at: Option<LineAndColumn>,
    /// The first text past `at` whose code all comes after the instruction. The arguments of a call
    /// lie between the two.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) next: Option<LineAndColumn>,
    /// The first text past `next` that has code before the instruction.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) passed: Option<LineAndColumn>,
    /// Its code need not be in the order of its text.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) optimized: bool,
    /// It deals with an exception, and `at` does not tell where that came from.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unwinding: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Flight {
    pub(crate) const UNSEEN_START: Self = Self::unseen(true, false);
    pub(crate) const UNSEEN_END: Self = Self::unseen(false, true);
    pub(crate) const UNSEEN: Self = Self::unseen(true, true);

    const fn unseen(unseen_start: bool, unseen_end: bool) -> Self {
        Self {
            frames: Vec::new(),
            unseen_start,
            unseen_end,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// For the sum of two sets of counts.
    pub(crate) fn add(&mut self, other: &Self) {
        self.unseen_start |= other.unseen_start;
        self.unseen_end |= other.unseen_end;
        let mut frames = IndexMap::<_, StackFrame>::new();
        for frame in self.frames.iter().chain(&other.frames) {
            let key = (frame.address, frame.interrupted, &frame.source);
            let add = |known: &mut StackFrame| {
                known.born = known.born.saturating_add(frame.born);
                known.stopped = known.stopped.saturating_add(frame.stopped);
            };
            (frames.entry(key).and_modify(add)).or_insert_with(|| frame.clone());
        }
        self.frames = frames.into_values().collect();
        if self.frames.len() > MAX_FRAMES {
            *self = self.without_frames();
        }
    }

    /// For counts that its frames may not be true of.
    pub(crate) fn without_frames(&self) -> Self {
        Self::unseen(
            self.unseen_start || self.frames.iter().any(|it| it.born != 0),
            self.unseen_end || self.frames.iter().any(|it| it.stopped != 0),
        )
    }

    /// What stays true when the counters are read again.
    pub(crate) fn births(&self) -> Self {
        let born = self.frames.iter().filter(|it| it.born != 0);
        let born = born.map(|frame| StackFrame {
            stopped: 0,
            ..frame.clone()
        });
        Self {
            frames: born.collect(),
            ..Self::unseen(self.unseen_start, false)
        }
    }

    /// Whether code is known to have run, which it can without passing a counter.
    pub(crate) fn has_moved(&self) -> bool {
        !self.unseen_start && !self.unseen_end && self.frames.iter().any(|it| it.born != it.stopped)
    }
}
