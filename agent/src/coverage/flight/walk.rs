//! An imaginary call that goes straight to a region, and the counters that it increments on its way.

use std::collections::BTreeMap;

use super::outline::{Node, Outline};
use crate::coverage::function::RegionCounts;
use crate::coverage::region::Term;

/// How many ways are tried for one frame. It also bounds the depth of the search.
const MAX_TRIES: usize = 256;

pub(super) struct Walker<'a> {
    outline: &'a Outline<'a>,
    tries: usize,
}

impl<'a> Walker<'a> {
    pub(super) fn new(outline: &'a Outline<'a>) -> Self {
        Self { outline, tries: 0 }
    }

    /// The counters of a way to `node`, each of which has a home. Between them it takes the ways that
    /// are not counted: into each `else`, and past each loop.
    pub(super) fn way_to(&mut self, node: &Node) -> Option<Vec<u32>> {
        let outline = self.outline;
        let added = self.added_counters(node.term).into_iter();
        let mut last_counters: Vec<_> =
            (added.filter_map(|it| Some((*outline.homes.get(&it)?, it)))).collect();
        last_counters.sort_unstable();
        last_counters.into_iter().find_map(|(home, counter)| {
            self.tries += 1;
            (self.tries <= MAX_TRIES).then_some(())?;
            // A jump leads here, as to a label or a case. The mapping is right about the way to it.
            let mut way = match outline.before(&outline.nodes[home]) {
                Some(before) if before.term != Term::Zero => self.way_to(before)?,
                _ => Vec::new(),
            };
            way.push(counter);
            (self.counts(&way)[node.index][0] == 1).then_some(way)
        })
    }

    /// What the mapping makes of one increment of each of these.
    pub(super) fn counts(&self, way: &[u32]) -> Vec<RegionCounts> {
        let mut counters = vec![0; way.iter().max().map_or(0, |&last| last as usize + 1)];
        way.iter().for_each(|&it| counters[it as usize] += 1);
        self.outline.function.evaluate(&counters)
    }

    /// Those that `term` grows with.
    fn added_counters(&self, term: Term) -> Vec<u32> {
        let (mut counters, mut expressions) = (BTreeMap::new(), BTreeMap::new());
        let mut pending = vec![(term, 1_i64)];
        loop {
            for (term, factor) in pending.drain(..) {
                let sum: &mut i64 = match term {
                    Term::Zero => continue,
                    Term::Counter(index) => counters.entry(index).or_default(),
                    Term::Expression(index) => expressions.entry(index).or_default(),
                };
                *sum = sum.wrapping_add(factor);
            }
            // An expression needs only those before it, so the last one's factor is complete.
            let Some((index, factor)) = expressions.pop_last() else {
                return Vec::from_iter(counters.into_iter().filter(|it| it.1 > 0).map(|it| it.0));
            };
            let expression = self.outline.function.expressions[index as usize];
            let second = if expression.is_sum {
                factor
            } else {
                factor.wrapping_neg()
            };
            pending.extend(expression.operands.into_iter().zip([factor, second]));
        }
    }
}
