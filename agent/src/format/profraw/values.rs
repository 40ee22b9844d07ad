//! Value profiles, and arithmetic on them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::{Frame, Layout, ValueKind, vtable_extents};

/// A file stores the length of a site's list in one byte.
pub(crate) const MAX_VALUES_PER_SITE: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seen {
    pub(crate) value: u64,
    pub(crate) count: u64,
}

/// The lists of the sites that have any, in the runtime's order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Values(BTreeMap<u32, Vec<Seen>>);

impl Values {
    pub(crate) fn set(&mut self, site: u32, mut list: Vec<Seen>) {
        if !list.is_empty() {
            keep_hottest(&mut list);
            self.0.insert(site, list);
        }
    }

    pub(crate) fn within(&self, sites: Range<u32>) -> impl Iterator<Item = (u32, &[Seen])> {
        self.0.range(sites).map(|(&site, list)| (site, &list[..]))
    }

    pub(super) fn is_zero(&self) -> bool {
        self.0.values().flatten().all(|seen| seen.count == 0)
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (&site, more) in &other.0 {
            let list = self.0.entry(site).or_default();
            more.iter().for_each(|&seen| count_in(list, seen));
            keep_hottest(list);
        }
    }

    /// A full site evicts its coldest value, so a count can fall without a reset.
    pub(super) fn since(&self, baseline: &Self) -> Self {
        let mut difference = Self::default();
        for (&site, list) in &self.0 {
            let earlier = baseline.0.get(&site).map_or(&[][..], Vec::as_slice);
            let newer = list.iter().filter_map(|&Seen { value, count }| {
                let same = earlier.iter().filter(|seen| seen.value == value);
                let count = match same.map(|seen| seen.count).reduce(u64::saturating_add) {
                    Some(before) => count.checked_sub(before).filter(|&left| left != 0)?,
                    None => count,
                };
                Some(Seen { value, count })
            });
            difference.set(site, newer.collect());
        }
        difference
    }

    pub(super) fn rebase(&mut self, from: &Frame, to: &Frame, layout: &Layout) {
        if self.0.is_empty() || from == to {
            return;
        }
        let moves = Moves::new(from, to, layout);
        let kinds = layout.value_functions().iter().flat_map(|it| it.kinds());
        for (_, sites) in kinds.filter(|(kind, _)| *kind != ValueKind::MemorySize) {
            for (_, list) in self.0.range_mut(sites) {
                for Seen { value, count } in std::mem::take(list) {
                    let value = moves.apply(value);
                    count_in(list, Seen { value, count });
                }
            }
        }
    }
}

fn count_in(list: &mut Vec<Seen>, new: Seen) {
    match list.iter_mut().find(|seen| seen.value == new.value) {
        Some(seen) => seen.count = seen.count.saturating_add(new.count),
        None => list.push(new),
    }
}

fn keep_hottest(list: &mut Vec<Seen>) {
    if list.len() > MAX_VALUES_PER_SITE {
        list.sort_by_key(|seen| Reverse(seen.count));
        list.truncate(MAX_VALUES_PER_SITE);
    }
}

/// Where the functions and vtables of one load are in another.
struct Moves<'a> {
    layout: &'a Layout,
    biases: (u64, u64),
    functions: HashMap<u64, u64>,
    /// By its start, each vtable's end and new start.
    vtables: BTreeMap<u64, (u64, u64)>,
}

impl<'a> Moves<'a> {
    fn new(from: &Frame, to: &Frame, layout: &'a Layout) -> Self {
        let shape = layout.record_shape();
        let addresses = |frame: &Frame| -> Vec<u64> {
            let records = frame.records.chunks_exact(shape.bytes);
            records.map(|record| shape.function(record)).collect()
        };
        // A frame read before relocation names nothing, and the module's span must do.
        let is_usable = |frame: &Frame| frame.is_settled || layout.span.len == 0;
        let usable = is_usable(from) && is_usable(to);
        let functions = addresses(from).into_iter().zip(addresses(to));
        let vtables = vtable_extents(&from.vtables).zip(vtable_extents(&to.vtables));
        Self {
            layout,
            biases: (from.bias, to.bias),
            functions: functions.filter(|pair| usable && pair.0 != 0).collect(),
            vtables: (vtables.filter(|_| usable))
                .map(|(old, new)| (old.start, (old.end, new.start)))
                .collect(),
        }
    }

    /// An address of another module becomes zero, which is what `llvm-profdata` makes of it. Left
    /// as it was, it could name a function of the new load.
    fn apply(&self, address: u64) -> u64 {
        if let Some(&moved) = self.functions.get(&address) {
            return moved;
        }
        if let Some((&start, &(end, moved))) = self.vtables.range(..=address).next_back()
            && address < end
        {
            return moved.wrapping_add(address - start);
        }
        let linked = address.wrapping_sub(self.biases.0);
        match self.layout.span.offset_of(linked, 1) {
            Some(_) => linked.wrapping_add(self.biases.1),
            None => 0,
        }
    }
}
