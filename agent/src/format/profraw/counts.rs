//! What a module has counted, and arithmetic on it.

use super::{Frame, Layout, Values, word_at};
use crate::sys::buffers;

/// A single-byte counter that has not run. Running stores zero.
const UNCOVERED: u8 = 0xff;

/// Sections are kept as the bytes that go into the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) counters: Vec<u8>,
    pub(crate) bitmap: Vec<u8>,
    pub(crate) uniform: Vec<u8>,
    pub(crate) values: Values,
    /// The records at this reading, if they have changed since the frame was read.
    pub(crate) later_frame: Option<Frame>,
}

impl Drop for Counts {
    fn drop(&mut self) {
        buffers::give_back(std::mem::take(&mut self.counters));
    }
}

impl Counts {
    /// Those of a module that has not run.
    pub(crate) fn idle(layout: &Layout) -> Self {
        let sections = layout.sections();
        Self {
            counters: vec![idle_byte(layout); sections.counters.len as usize],
            bitmap: vec![0; sections.bitmap.len as usize],
            uniform: vec![0; sections.uniform.len as usize],
            values: Values::default(),
            later_frame: None,
        }
    }

    pub(crate) fn is_zero(&self, layout: &Layout) -> bool {
        let counters_are_idle =
            if layout.version.is_temporal() && layout.version.has_byte_counters() {
                // Timestamps are aligned, and the gaps before them are zero.
                layout.records().iter().all(|record| {
                    let own = self.counters.iter().skip(record.first_counter as usize);
                    own.take(record.counters as usize)
                        .all(|&it| it == UNCOVERED)
                }) && !layout.is_correlated()
            } else {
                is_filled(&self.counters, idle_byte(layout))
            };
        counters_are_idle
            && is_filled(&self.bitmap, 0)
            && is_filled(&self.uniform, 0)
            && self.values.is_zero()
    }

    /// Each counter's value. A single-byte counter is 1 if it has run.
    pub(crate) fn counter_values(&self, layout: &Layout) -> impl Iterator<Item = u64> {
        let counters = self.counters.chunks_exact(layout.version.counter_bytes());
        counters.map(|counter| match counter {
            [byte] => u64::from(*byte == 0),
            word => word_at(word, 0),
        })
    }

    /// Whether these counts have the sizes of this layout, which stored ones may not.
    pub(crate) fn fits(&self, layout: &Layout) -> bool {
        let sections = layout.sections();
        [&self.counters, &self.bitmap, &self.uniform].map(|bytes| bytes.len() as u64)
            == [sections.counters, sections.bitmap, sections.uniform].map(|region| region.len)
    }

    /// Combines two sets of executions, as a merge of their profiles would.
    pub(crate) fn add(&mut self, other: &Self, layout: &Layout) {
        let is_set = |stamp: &u64| !matches!(*stamp, 0 | u64::MAX);
        let earliest: Vec<_> = (self.timestamps(layout).zip(other.timestamps(layout)))
            .map(|((offset, own), (_, others))| {
                let earliest = [own, others].into_iter().filter(is_set).min();
                (offset, earliest.unwrap_or(own))
            })
            .collect();
        if layout.version.has_byte_counters() {
            combine_bytes(&mut self.counters, &other.counters, |own, more| own & more);
        } else {
            combine_words(&mut self.counters, &other.counters, u64::wrapping_add);
        }
        self.set_timestamps(earliest);
        combine_bytes(&mut self.bitmap, &other.bitmap, |own, more| own | more);
        combine_words(&mut self.uniform, &other.uniform, u64::wrapping_add);
        self.values.add(&other.values);
        if other.later_frame.is_some() {
            self.later_frame.clone_from(&other.later_frame);
        }
    }

    /// What ran after `baseline`, or None if a counter fell. Single-byte counters, bitmaps and
    /// timestamps stay as they are.
    pub(crate) fn since(&self, baseline: &Self, layout: &Layout) -> Option<Self> {
        if !self.fits(layout) || !baseline.fits(layout) {
            return None;
        }
        let mut fell = false;
        let mut subtract = |now: u64, before: u64| {
            fell |= now < before;
            now.wrapping_sub(before)
        };
        let mut difference = Self {
            counters: self.counters.clone(),
            bitmap: self.bitmap.clone(),
            uniform: self.uniform.clone(),
            values: self.values.since(&baseline.values),
            later_frame: self.later_frame.clone(),
        };
        if !layout.version.has_byte_counters() {
            difference.set_timestamps(baseline.timestamps(layout));
            combine_words(&mut difference.counters, &baseline.counters, &mut subtract);
            difference.set_timestamps(self.timestamps(layout));
        }
        combine_words(&mut difference.uniform, &baseline.uniform, &mut subtract);
        (!fell).then_some(difference)
    }

    /// Turns the call targets and vtable addresses of the load `from` into those of `to`.
    pub(crate) fn rebase(&mut self, from: &Frame, to: &Frame, layout: &Layout) {
        if from == to {
            return;
        }
        let later = self.later_frame.take().filter(|it| it.bias == from.bias);
        let from = later.as_ref().unwrap_or(from);
        if from.bias == to.bias && !to.is_settled {
            self.later_frame = later;
        } else {
            self.values.rebase(from, to, layout);
        }
    }

    /// These counts without the bitmap bits and covered bytes that `earlier` already has.
    pub(crate) fn new_flags(&self, earlier: &Self, layout: &Layout) -> Self {
        let mut new = self.clone();
        new.without_flags(earlier, layout);
        new
    }

    /// Clears the bitmap bits and covered bytes that `other` has.
    pub(crate) fn without_flags(&mut self, other: &Self, layout: &Layout) {
        combine_bytes(&mut self.bitmap, &other.bitmap, |own, gone| own & !gone);
        if layout.version.has_byte_counters() {
            let timestamps: Vec<_> = self.timestamps(layout).collect();
            combine_bytes(&mut self.counters, &other.counters, |own, gone| own | !gone);
            self.set_timestamps(timestamps);
        }
    }

    /// The newest records of the load that `frame` describes.
    pub(crate) fn latest_frame<'a>(&'a self, frame: &'a Frame) -> &'a Frame {
        let later = self.later_frame.as_ref();
        later
            .filter(|later| later.bias == frame.bias && !frame.is_settled)
            .unwrap_or(frame)
    }

    /// In a temporal profile each function's counters begin with the order of its first call.
    pub(crate) fn timestamps(&self, layout: &Layout) -> impl Iterator<Item = (usize, u64)> {
        let records = match layout.version.is_temporal() {
            true => layout.records(),
            false => &[],
        };
        records.iter().filter_map(|record| {
            let offset = record.first_counter as usize * layout.version.counter_bytes();
            Some((offset, word_at(self.counters.get(offset..offset + 8)?, 0)))
        })
    }

    fn set_timestamps(&mut self, timestamps: impl IntoIterator<Item = (usize, u64)>) {
        for (offset, stamp) in timestamps {
            self.counters[offset..offset + 8].copy_from_slice(&stamp.to_le_bytes());
        }
    }
}

fn idle_byte(layout: &Layout) -> u8 {
    match layout.version.has_byte_counters() {
        true => UNCOVERED,
        false => 0,
    }
}

fn is_filled(bytes: &[u8], filler: u8) -> bool {
    let block = [filler; 512];
    (bytes.chunks(block.len())).all(|chunk| chunk == &block[..chunk.len()])
}

fn combine_bytes(own: &mut [u8], other: &[u8], combine: impl Fn(u8, u8) -> u8) {
    for (own, &other) in own.iter_mut().zip(other) {
        *own = combine(*own, other);
    }
}

fn combine_words(own: &mut [u8], other: &[u8], mut combine: impl FnMut(u64, u64) -> u64) {
    for (own, other) in own.as_chunks_mut().0.iter_mut().zip(other.as_chunks().0) {
        *own = combine(u64::from_le_bytes(*own), u64::from_le_bytes(*other)).to_le_bytes();
    }
}
