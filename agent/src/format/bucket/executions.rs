//! What has run in one build, in a form that can be added and subtracted without the build at hand.

use std::sync::Arc;

use super::sparse::Sparse;
use crate::format::profraw::{Counts, Frame, Layout, Seen, word_at};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Executions {
    counters: Sparse,
    uniform: Sparse,
    /// Call targets and vtables have the addresses of the build's blank profile.
    values: Sparse<(u32, u64)>,
    /// One for each single-byte counter that has run.
    covered: Sparse,
    /// By the byte.
    bitmap: Sparse,
    /// By the offset in the counters.
    timestamps: Sparse,
    /// By the record.
    wave_sizes: Sparse,
}

fn earliest(one: u64, other: u64) -> u64 {
    match (one, other) {
        (0, only) | (only, 0) => only,
        _ => one.min(other),
    }
}

impl Executions {
    /// The values of `counts` must be those of the blank profile already. `frame` is the load's.
    pub(super) fn of(counts: &Counts, frame: &Frame, layout: &Layout) -> Self {
        let stamps: Vec<_> = counts.timestamps(layout).collect();
        let mut own: Vec<_> = counts.counter_values(layout).collect();
        let unit = layout.version.counter_bytes();
        for (offset, _) in &stamps {
            own[offset / unit..(offset + 8) / unit].fill(0);
        }
        let own = (0..).zip(own).collect();
        let (covered, counters) = match layout.version.has_byte_counters() {
            true => (own, Sparse::default()),
            false => (Sparse::default(), own),
        };
        let sites = counts.values.within(0..u32::MAX);
        let values = sites.flat_map(|(site, list)| {
            (list.iter()).map(move |seen| ((site, seen.value), seen.count))
        });
        let mut stamps: Vec<_> = (stamps.into_iter().filter(|it| it.1 != u64::MAX))
            .map(|(offset, stamp)| (offset as u32, stamp))
            .collect();
        // The copies of a weak function share their counters.
        stamps.sort_unstable();
        stamps.dedup();
        let shape = layout.record_shape();
        let wave_size = |record: &[u8]| match shape.wave_size {
            Some(field) => u16::from_le_bytes([record[field], record[field + 1]]).into(),
            None => 0,
        };
        let uniform = counts.uniform.chunks_exact(8).map(|it| word_at(it, 0));
        let wave_sizes = frame.records.chunks_exact(shape.bytes).map(wave_size);
        Self {
            counters,
            uniform: (0..).zip(uniform).collect(),
            values: values.collect(),
            covered,
            bitmap: (0..)
                .zip(counts.bitmap.iter().map(|&it| it.into()))
                .collect(),
            timestamps: stamps.into_iter().collect(),
            wave_sizes: (0..).zip(wave_sizes).collect(),
        }
    }

    /// None if they are not of this build. `frame` is that of its blank profile.
    pub(super) fn to_counts(&self, frame: &Frame, layout: &Layout) -> Option<(Frame, Counts)> {
        fn fill(bytes: &mut [u8], table: &Sparse, step: usize, width: usize) -> Option<()> {
            for &(place, number) in table.numbers() {
                let field = bytes.get_mut(place as usize * step..)?.get_mut(..width)?;
                field.copy_from_slice(&number.to_le_bytes()[..width]);
            }
            Some(())
        }
        let foreign = match layout.version.has_byte_counters() {
            true => &self.counters,
            false => &self.covered,
        };
        foreign.numbers().is_empty().then_some(())?;
        let (mut frame, mut counts) = (frame.clone(), Counts::idle(layout));
        fill(&mut counts.counters, &self.counters, 8, 8)?;
        for &(place, _) in self.covered.numbers() {
            *counts.counters.get_mut(place as usize)? = 0;
        }
        fill(&mut counts.counters, &self.timestamps, 1, 8)?;
        fill(&mut counts.uniform, &self.uniform, 8, 8)?;
        fill(&mut counts.bitmap, &self.bitmap, 1, 1)?;
        if !self.wave_sizes.numbers().is_empty() {
            let shape = layout.record_shape();
            let fields = Arc::make_mut(&mut frame.records).get_mut(shape.wave_size?..)?;
            fill(fields, &self.wave_sizes, shape.bytes, 2)?;
        }
        let sites = (layout.value_functions().last()).map_or(0, |it| it.sites().end);
        for list in self.values.numbers().chunk_by(|a, b| a.0.0 == b.0.0) {
            let site = Some(list[0].0.0).filter(|&site| site < sites)?;
            let seen = list
                .iter()
                .map(|&((_, value), count)| Seen { value, count });
            counts.values.set(site, seen.collect());
        }
        Some((frame, counts))
    }

    /// Whether each table ends within its section.
    pub(super) fn fit(&self, layout: &Layout) -> bool {
        let is_within = |table: &Sparse, places: u64| {
            (table.numbers().last()).is_none_or(|it| u64::from(it.0) < places)
        };
        let (sections, shape) = (layout.sections(), layout.record_shape());
        let (words, bytes) = match layout.version.has_byte_counters() {
            true => (0, sections.counters.len),
            false => (sections.counters.len / 8, 0),
        };
        let waves = shape.wave_size.map_or(0, |_| layout.functions());
        let sites = (layout.value_functions().last()).map_or(0, |it| it.sites().end);
        is_within(&self.counters, words)
            && is_within(&self.covered, bytes)
            && is_within(&self.timestamps, sections.counters.len.saturating_sub(7))
            && is_within(&self.uniform, sections.uniform.len / 8)
            && is_within(&self.bitmap, sections.bitmap.len)
            && is_within(&self.wave_sizes, waves as u64)
            && (self.values.numbers().last()).is_none_or(|it| it.0.0 < sites)
    }

    /// Whether nothing has run.
    pub(crate) fn is_empty(&self) -> bool {
        let tables = [&self.counters, &self.uniform];
        tables.iter().all(|it| it.numbers().is_empty())
            && self.values.numbers().is_empty()
            && !self.has_flags()
    }

    /// Whether they have anything that says only that code has run, and not how often.
    pub(crate) fn has_flags(&self) -> bool {
        let tables = [&self.covered, &self.bitmap, &self.timestamps];
        tables.iter().any(|it| !it.numbers().is_empty())
    }

    pub(crate) fn add(&mut self, other: &Self) {
        *self = self.joined(other, u64::saturating_add);
    }

    /// For two readings of the same counters: each keeps the highest value that it has had.
    pub(crate) fn raise_to(&mut self, reading: &Self) {
        *self = self.joined(reading, u64::max);
    }

    fn joined(&self, other: &Self, count: impl Fn(u64, u64) -> u64 + Copy) -> Self {
        Self {
            counters: self.counters.combined(&other.counters, count),
            uniform: self.uniform.combined(&other.uniform, count),
            values: self.values.combined(&other.values, count),
            covered: self.covered.combined(&other.covered, u64::max),
            bitmap: self.bitmap.combined(&other.bitmap, |a, b| a | b),
            timestamps: self.timestamps.combined(&other.timestamps, earliest),
            wave_sizes: self.wave_sizes.combined(&other.wave_sizes, u64::max),
        }
    }

    /// What this reading has above an earlier one. A counter that fell gives nothing, and so does
    /// a flag that was set already.
    pub(crate) fn beyond(&self, earlier: &Self) -> Self {
        let above = u64::saturating_sub;
        let if_new = |now, before| if before == 0 { now } else { 0 };
        Self {
            counters: self.counters.combined(&earlier.counters, above),
            uniform: self.uniform.combined(&earlier.uniform, above),
            values: self.values.combined(&earlier.values, above),
            covered: self.covered.combined(&earlier.covered, if_new),
            bitmap: self.bitmap.combined(&earlier.bitmap, |a, b| a & !b),
            timestamps: self.timestamps.combined(&earlier.timestamps, if_new),
            wave_sizes: self.wave_sizes.clone(),
        }
    }

    /// Whether a counter has less than half of what it had. Lost updates seldom take as much.
    pub(crate) fn has_fallen_from(&self, earlier: &Self) -> bool {
        let has_fallen = |now, before: u64| u64::from(now < before.div_ceil(2));
        let fallen = self.counters.combined(&earlier.counters, has_fallen);
        !fallen.numbers().is_empty()
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.counters.write(out);
        self.uniform.write(out);
        self.values.write(out);
        self.covered.write(out);
        self.bitmap.write(out);
        self.timestamps.write(out);
        self.wave_sizes.write(out);
    }

    pub(crate) fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            counters: Sparse::read(bytes)?,
            uniform: Sparse::read(bytes)?,
            values: Sparse::read(bytes)?,
            covered: Sparse::read(bytes)?,
            bitmap: Sparse::read(bytes)?,
            timestamps: Sparse::read(bytes)?,
            wave_sizes: Sparse::read(bytes)?,
        })
    }
}
