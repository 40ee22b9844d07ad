//! From regions that lie within each other to one count for each stretch of a file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::region::{Kind, Position, Span};

/// A region other than a branch, with its count.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counted {
    pub(super) span: Span,
    pub(super) kind: Kind,
    pub(super) count: u64,
}

/// A stretch of a file, which lasts until the next one starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) start: Position,
    /// None where there is no code.
    pub(crate) count: Option<u64>,
    /// Whether a region starts here. Otherwise an outer one goes on.
    pub(crate) is_entry: bool,
    /// Whether it is only the space between two statements.
    pub(crate) is_gap: bool,
}

/// Gives what `llvm-cov` gives, also for regions that are empty or overlap.
pub(super) fn segments(regions: Vec<Counted>) -> Vec<Segment> {
    let regions = one_for_each_span(regions);
    let mut sweep = Sweep {
        regions: &regions,
        segments: Vec::new(),
        by_start: Vec::new(),
        by_end: BinaryHeap::new(),
    };
    for (index, region) in regions.iter().enumerate() {
        let (start, next) = (region.span.start, regions.get(index + 1));
        sweep.close_until(Some(start));
        let is_entry = !matches!(region.kind, Kind::Gap | Kind::Rest);
        if start != region.span.end {
            if next.is_none_or(|next| next.span.start != start) {
                sweep.begin(start, region, is_entry);
            }
            sweep.by_start.push(region);
            sweep.by_end.push(Reverse((region.span.end, index)));
            continue;
        }
        let around = sweep.by_start.last().copied();
        if next.is_some() && region.kind != Kind::Skipped {
            sweep.begin(start, around.unwrap_or(region), is_entry);
        } else {
            sweep.begin_blank(start, is_entry);
            if let Some(around) = around {
                sweep.begin(start, around, false);
            }
        }
    }
    sweep.close_until(None);
    sweep.segments
}

/// Sorted with the outer ones first. The instantiations of a template, and the uses of a macro,
/// have the same spans and are added up.
fn one_for_each_span(mut regions: Vec<Counted>) -> Vec<Counted> {
    for region in &mut regions {
        if let Kind::Expansion(file) = &mut region.kind {
            *file = 0;
        }
    }
    regions.sort_unstable_by_key(|it| (it.span.start, Reverse(it.span.end), it.kind));
    regions.dedup_by(|later, kept| {
        if (later.span, later.kind) == (kept.span, kept.kind) {
            kept.count = kept.count.saturating_add(later.count);
        }
        later.span == kept.span
    });
    regions
}

struct Sweep<'a> {
    regions: &'a [Counted],
    segments: Vec<Segment>,
    /// The last is the innermost open region. Some before it may have ended.
    by_start: Vec<&'a Counted>,
    /// The open regions.
    by_end: BinaryHeap<Reverse<(Position, usize)>>,
}

impl<'a> Sweep<'a> {
    /// Ends the regions that end by `limit`, where the next one starts.
    fn close_until(&mut self, limit: Option<Position>) {
        let has_ended = |end| limit.is_none_or(|limit| end <= limit);
        let mut previous_end = None;
        while let Some(region) = self.take_ending(has_ended) {
            if let Some(start) = previous_end.replace(region.span.end) {
                self.begin(start, region, false);
            }
        }
        while self.by_start.pop_if(|it| has_ended(it.span.end)).is_some() {}
        match (
            previous_end.filter(|&end| Some(end) != limit),
            self.by_start.last(),
        ) {
            (Some(end), Some(&around)) => self.begin(end, around, false),
            (Some(end), None) => self.begin_blank(end, false),
            (None, _) => {}
        }
    }

    /// Takes all the open regions that end first, and returns the innermost.
    fn take_ending(&mut self, has_ended: impl Fn(Position) -> bool) -> Option<&'a Counted> {
        let Reverse((end, mut index)) = *self.by_end.peek().filter(|it| has_ended(it.0.0))?;
        while let Some(&Reverse((_, inner))) = self.by_end.peek().filter(|it| it.0.0 == end) {
            index = inner;
            self.by_end.pop();
        }
        Some(&self.regions[index])
    }

    fn begin(&mut self, start: Position, region: &Counted, is_entry: bool) {
        let count = (region.kind != Kind::Skipped).then_some(region.count);
        let goes_on = |last: &Segment| !is_entry && !last.is_entry && last.count == count;
        if !self.segments.last().is_some_and(goes_on) {
            self.segments.push(Segment {
                start,
                count,
                is_entry,
                is_gap: region.kind == Kind::Gap,
            });
        }
    }

    fn begin_blank(&mut self, start: Position, is_entry: bool) {
        self.segments.push(Segment {
            start,
            count: None,
            is_entry,
            is_gap: false,
        });
    }
}
